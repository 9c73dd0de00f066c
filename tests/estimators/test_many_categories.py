import numpy as np
import pandas as pd
import pytest

from daskforest import RandomForestClassifier


def accuracy(X, y, n_rows):
    model = RandomForestClassifier(60, random_state=0).fit(X[:n_rows], y[:n_rows])
    return model.score(X[n_rows:], y[n_rows:])


@pytest.mark.parametrize(("n_rows", "n_categories"), [(2000, 100), (4000, 300)])
def test_categories_that_decide_25_classes_do_as_well_as_dummies(n_rows, n_categories):
    rng, n = np.random.default_rng(0), n_rows + 3000
    codes = rng.integers(n_categories, size=n)
    y = np.where(rng.random(n) < 0.1, rng.integers(25, size=n), codes % 25)
    names = pd.Categorical([f"c{code}" for code in rng.permutation(n_categories)[codes]])
    X = pd.DataFrame(rng.normal(size=(n, 8))).add_prefix("noise").assign(name=names)
    assert accuracy(X, y, n_rows) > accuracy(pd.get_dummies(X, dtype=float), y, n_rows) - 0.015
