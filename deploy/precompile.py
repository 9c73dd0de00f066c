"""Fill Numba's cache, so that no worker compiles for a fit with the default criteria."""

import dask
import numpy as np

import daskforest

rng = np.random.default_rng(0)
X = rng.random((2000, 4))
X[::10, 0] = np.nan

for dtype in (np.float32, np.float64):
    rows = X.astype(dtype)
    for name, y in [
        ("RandomForestClassifier", X[:, 1] > 0.5),
        ("RandomForestClassifier", (3 * X[:, 1]).astype(int)),
        ("RandomForestRegressor", X[:, 1]),
    ]:
        for task_memory in (None, "16kB"):  # the replicated plan, then the sharded one
            with dask.config.set({"daskforest.task-memory": task_memory}):
                model = getattr(daskforest, name)(n_estimators=30, oob_score=True, random_state=0)
                model.fit(rows, y).predict(rows)
                model.predict(rows[:1])  # a few rows have a kernel of their own

# Stopping early has a kernel too, which only many rows in many deep trees reach.
noise = rng.integers(2, size=len(X))
daskforest.RandomForestClassifier(random_state=0).fit(X, noise).predict(X.repeat(10, axis=0))
