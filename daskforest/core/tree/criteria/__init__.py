"""What a split maximises. `recipe.CRITERIA` registers them by name."""
