import dask
import numpy as np
import pytest


@pytest.fixture(params=["replicated", "sharded"])
def plan(request):
    """Runs a test under each plan, for tables of about the size of `table`."""
    limit = "24kB" if request.param == "sharded" else None
    with dask.config.set({"daskforest.task-memory": limit}):
        yield request.param


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(1500, 6)).astype(np.float32)
    return X, (X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * rng.normal(size=len(X)) > 0).astype(int)


@pytest.fixture(scope="session")
def on_threads(table):
    """The forest that every cluster and chunking must reproduce."""
    from daskforest import RandomForestClassifier

    with dask.config.set({"daskforest.task-memory": None, "scheduler": "threads"}):
        return RandomForestClassifier(12, random_state=0, oob_score=False).fit(*table)
