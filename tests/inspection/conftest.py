import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1


@pytest.fixture(scope="session")
def friedman():
    return make_friedman1(1200, 6, noise=1.0, random_state=0)


@pytest.fixture(scope="session")
def shops():
    """A table with text and missing values, a number that depends on it, and three classes."""
    rng = np.random.default_rng(0)
    town, size = rng.integers(6, size=1200), rng.random(1200)
    sales = np.array([3, 0, 4, 1, 5, 2])[town] + 3 * size + 0.3 * rng.normal(size=1200)
    X = pd.DataFrame(
        {
            "town": np.array(["ash", "elm", "fir", "oak", "pine", "yew"])[town],
            "size": np.where(rng.random(1200) < 0.1, np.nan, size),
            "noise": rng.random(1200),
        }
    )
    return X, sales, np.array(["low", "mid", "high"])[np.digitize(sales, [3, 5])]
