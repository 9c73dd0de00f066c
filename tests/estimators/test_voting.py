"""`predict` stops walking a row once its class is sure, which must never change a label."""

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_classification

from daskforest import ExtraTreesClassifier, RandomForestClassifier
from daskforest.core.tree import batch_predictor, voting
from daskforest.core.tree.forest import Forest


def noisy_table(n_classes, seed):
    return make_classification(
        3000, 8, n_informative=5, n_classes=n_classes, flip_y=0.3, random_state=seed
    )


def likeliest(model, X):
    return model.classes_[model.predict_proba(X).argmax(axis=1)]


@pytest.fixture(params=[1, 3])
def rows_drop_out(request, monkeypatch):
    """Votes are counted between tiles, of which a few trees then make several."""
    monkeypatch.setattr(batch_predictor, "_TILE_TREES", request.param)
    monkeypatch.setattr(batch_predictor, "_TILE_BYTES", 0)


@pytest.mark.parametrize("n_trees", [1, 2, 3, 4, 10, 31])
@pytest.mark.parametrize("n_classes", [2, 5])
@pytest.mark.parametrize("leaf", [1, 7])  # whole votes, which often tie, and shared ones
def test_labels_are_those_of_all_the_trees(n_trees, n_classes, leaf, rows_drop_out):
    X, y = noisy_table(n_classes, n_trees)
    model = RandomForestClassifier(n_trees, min_samples_leaf=leaf, random_state=0)
    model.fit(X[:500], y[:500])
    for rows in X, np.asfortranarray(X), X[:1]:
        np.testing.assert_array_equal(model.predict(rows), likeliest(model, rows))


def test_later_trees_keep_their_own_orders_of_categories(rows_drop_out):
    X, y = noisy_table(3, 0)
    frame = pd.DataFrame(X).add_prefix("x")
    frame["x0"] = "kind " + (4 * frame["x0"]).round().astype(str)
    model = ExtraTreesClassifier(20, random_state=0).fit(frame, y)
    frame["x1"] = frame["x1"].to_numpy()[::-1]
    np.testing.assert_array_equal(model.predict(frame), likeliest(model, frame))


def test_a_forest_that_comes_in_batches_counts_the_votes_of_later_ones(rows_drop_out):
    X, y = noisy_table(2, 1)
    model = RandomForestClassifier(40, random_state=0).fit(X[:500], y[:500])
    with dask.config.set({"daskforest.task-memory": "30kB"}):
        labels = model.predict(da.from_array(X, chunks=(1000, -1))).compute()
    np.testing.assert_array_equal(labels, likeliest(model, X))


def test_clear_rows_skip_many_trees_by_default(monkeypatch):
    X, y = make_classification(20_000, 8, class_sep=2, random_state=0)
    model = RandomForestClassifier(100, random_state=0).fit(X[:2000], y[:2000])
    expected, walks, add_votes = likeliest(model, X), [], Forest.add_votes

    def counted(forest, rows, out, n_votes):
        add_votes(forest, rows, out, n_votes)
        walks.append(out.sum())  # each walk casts one vote

    monkeypatch.setattr(Forest, "add_votes", counted)
    np.testing.assert_array_equal(model.predict(X), expected)
    assert 0.5 < sum(walks) / (100 * len(X)) < 0.75


def test_close_rows_are_not_moved_again_and_again():
    rng = np.random.default_rng(0)
    X, y = rng.random((22_000, 8)), rng.integers(30, size=2000)
    model = RandomForestClassifier(100, random_state=0).fit(X[:2000], y)
    np.testing.assert_array_equal(model.predict(X[2000:]), likeliest(model, X[2000:]))
    votes = np.zeros((20_000, 30))
    model.forest_.add_votes(X[2000:], votes, 100)
    assert len(set(votes.sum(axis=1).round())) <= 2  # rows drop out at one count at most


def test_rows_that_stay_keep_their_missing_values_and_their_own_sums(rows_drop_out):
    X, y = make_classification(3000, 8, class_sep=1.5, random_state=0)
    X[np.random.default_rng(0).random(X.shape) < 0.2] = np.nan
    forest = RandomForestClassifier(45, random_state=0).fit(X[:500], y[:500]).forest_
    votes = np.zeros((len(X), 2))
    forest.add_votes(X, votes, 45)
    n_cast = votes.sum(axis=1).round().astype(int)
    assert len(set(n_cast)) > 2
    for n in set(n_cast):
        expected = np.zeros_like(votes)
        forest[:n].add_values(X, expected)
        np.testing.assert_array_equal(votes[n_cast == n], expected[n_cast == n])


@pytest.mark.parametrize("width", [1, 2, 13])
def test_winners_are_those_of_argmax(width):
    votes = np.random.default_rng(0).integers(3, size=(1000, width + 1)) / 2
    votes[::9] = np.nan
    for some in votes, votes[:, 1:], votes[:5]:
        np.testing.assert_array_equal(voting.winners(some), some.argmax(axis=1))
