"""Splitting nodes that are too large for one task, from sums over blocks of rows."""
