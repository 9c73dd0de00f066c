import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def numbers():
    """float32 features with missing values, and a quantity that depends on them."""
    rng = np.random.default_rng(0)
    X = rng.integers(0, 40, (300, 4)).astype(np.float32) / 4
    y = X[:, 0] + X[:, 1] + rng.normal(size=300)
    X[rng.random(X.shape) < 0.1] = np.nan
    return X, y


@pytest.fixture(scope="session")
def table(numbers):
    """The same with a category that matters, in an order that is not the alphabet's."""
    X, y = numbers
    codes = np.random.default_rng(1).integers(0, 6, len(y))
    wood = np.array(["ash", "elm", "fir", "oak", "yew", None], object)[codes]
    return pd.DataFrame(X, columns=list("abcd")).assign(wood=wood), y + 10 * (codes % 2)
