"""The exact CART grower."""
