"""Dask graphs: row blocks, the plan, training and mapping. No tree mathematics."""
