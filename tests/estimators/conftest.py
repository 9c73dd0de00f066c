import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def numbers(rng):
    """Features, a noisy quantity and its sign."""
    X = rng.normal(size=(300, 4))
    y = 2 * X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=300)
    return X, y, (y > 0).astype(int)


@pytest.fixture
def frame(rng):
    """A raw table whose last column, t, follows from the others."""
    n = 320
    table = pd.DataFrame(
        {
            "tree": rng.choice(["ash", "elm", "oak", None], n),
            "height": np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n)),
            "rings": pd.array(rng.choice([1, 2, 3, None], n), "Int64"),
            "felled": rng.random(n) < 0.5,
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 99, n), "D"),
        }
    )
    return table.assign(t=np.where((table.tree == "elm") ^ (table.height > 0), "yes", "no"))
