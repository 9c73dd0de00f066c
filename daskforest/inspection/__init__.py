"""Tools that answer questions about a forest: how many trees, which k, which features."""
