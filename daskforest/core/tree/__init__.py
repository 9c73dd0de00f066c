"""CART, a stage to a file."""
