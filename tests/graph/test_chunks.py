"""However rows are chunked, the forest and its predictions are the same."""

import itertools

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from daskforest import (
    RandomForestClassifier,
    RandomForestRegressor,
    oob_importance,
    partial_dependence,
)
from daskforest.graph.blocks import Blocks
from daskforest.graph.dataset import Dataset
from daskforest.graph.fingerprint import hash_rows
from daskforest.graph.runner import Runner


def classifier(**parameters):
    return RandomForestClassifier(12, random_state=0, **parameters)


def trees(model):
    return list(model.forest_.trees)


def test_every_tree_draws_from_all_chunks(plan):
    x = da.linspace(0, 1, 4000, chunks=1000)
    model = RandomForestRegressor(4, random_state=0).fit(x[:, None], x)
    assert model.plan_.kind == plan
    np.testing.assert_allclose(model.predict(np.array([[0.0], [1.0]])), [0, 1], atol=0.01)


def test_classes_are_collected_from_all_chunks():
    y = da.from_array(np.array([0, 1, 1, 2, 7, 7]), chunks=2)
    X = y[:, None].astype(float)
    model = classifier().fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2, 7]
    assert model.predict_proba(X).compute().shape == (6, 4)


@pytest.mark.parametrize("columns", [6, 2])
def test_tables_chunked_differently_are_paired_by_row(table, plan, columns):
    X, y = table
    weights = np.random.default_rng(1).uniform(size=len(y))
    chunked = classifier().fit(
        da.from_array(X, ((500, 1000), columns)),
        da.from_array(y, ((1000, 500),)),
        sample_weight=da.from_array(weights, 750),
    )
    assert trees(chunked) == trees(classifier().fit(X, y, sample_weight=weights))


def test_local_and_dask_tables_can_be_mixed(table, on_threads):
    X, y = table
    assert trees(classifier().fit(da.from_array(X, (400, 6)), y)) == trees(on_threads)
    assert trees(classifier().fit(X, da.from_array(y, 400))) == trees(on_threads)


def test_unequal_row_counts_are_both_named(table):
    X, y = table
    with pytest.raises(ValueError, match=r"1500.*1400"):
        classifier().fit(da.from_array(X, (400, 6)), da.from_array(y[:1400], 400))


def test_a_block_of_the_wrong_length_is_refused(table):
    X, y = table
    reads = itertools.count()
    shrinking = da.from_array(X, -1).map_blocks(lambda block: block[next(reads) :], meta=X[:0])
    with pytest.raises(ValueError, match="X changed between two reads"):
        classifier().fit(shrinking, y)

    reads, frame = iter(range(99)), pd.DataFrame({"x": X[:, 0], "y": y})
    rows = dd.from_pandas(frame, 1).map_partitions(lambda part: part[next(reads) :], meta=frame)
    with pytest.raises(ValueError, match="1499 rows where 1500"):
        classifier().fit(rows[["x"]], rows.y)


def test_sparse_chunks(table):
    X, y = np.where(table[0] > 0, table[0], 0), table[1]
    lazy = da.from_array(X, (400, 6)).map_blocks(scipy.sparse.csr_matrix)
    model = classifier().fit(lazy, y)
    assert trees(model) == trees(classifier().fit(scipy.sparse.csr_matrix(X), y))
    np.testing.assert_array_equal(model.predict_proba(lazy).compute(), model.predict_proba(X))


def test_columns_of_one_parquet_frame(table, on_threads, tmp_path, plan):
    X, y = table
    frame = pd.DataFrame(X, columns=list("abcdef")).assign(t=y)
    dd.from_pandas(frame, npartitions=16).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    model = classifier().fit(lazy.drop(columns="t"), lazy["t"])
    assert trees(model) == trees(on_threads)
    predicted = lazy.assign(p=model.predict(lazy.drop(columns="t"))).compute()["p"]
    np.testing.assert_array_equal(predicted, on_threads.predict(X))


def test_empty_chunks_of_unknown_size(table, on_threads, no_compute, plan):
    X, y = table
    wanted = da.from_array(np.pad(np.ones(len(y), bool), 300), 300)
    lazy_X = da.from_array(np.pad(X, ((300, 300), (0, 0))), (300, 6))[wanted]
    model = classifier().fit(lazy_X, da.from_array(np.pad(y, 300), 300)[wanted])
    assert trees(model) == trees(on_threads)
    with no_compute():
        lazy = model.predict_proba(lazy_X)
    np.testing.assert_array_equal(lazy.compute(), on_threads.predict_proba(X))


def test_lazy_results_are_as_declared(table, no_compute):
    X, y = table
    model = classifier().fit(X, np.array(["no", "certainly"])[y])
    for method in (model.predict, model.predict_proba, model.apply):
        with no_compute():
            lazy = method(da.from_array(X, (400, 2)))
        computed = lazy.compute()
        assert (lazy.shape, lazy.dtype) == (computed.shape, computed.dtype)
        np.testing.assert_array_equal(computed, method(X))


def test_a_forest_applied_in_batches_gives_the_same_bits(table):
    X, y = table
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = RandomForestRegressor(9, random_state=0).fit(frame, y + X[:, 3])
    for lazy in (da.from_array(X, (400, 6)), dd.from_pandas(frame, npartitions=3)):
        at_once = model.predict(lazy)
        with dask.config.set({"daskforest.task-memory": "20kB"}):
            batched, leaves = model.predict(lazy), model.apply(lazy)
        assert len(batched.dask) > len(at_once.dask)
        np.testing.assert_array_equal(batched.compute(), model.predict(frame))
        np.testing.assert_array_equal(leaves.compute(), model.apply(frame))


def test_more_threads_than_blocks_change_no_bit_of_what_is_learnt_from_the_trees():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(5000, 3)), rng.integers(0, 3, 5000)
    y = X[:, 0] + rng.normal(size=len(X))

    def results(n_jobs):
        model = RandomForestRegressor(oob_score=True, quantiles=True, random_state=0, n_jobs=n_jobs)
        model.fit(X, y, weights)
        return [
            model.oob_prediction_,
            model.predict_interval(X[:20]),
            oob_importance(model, X, y, sample_weight=weights).importances,
            partial_dependence(model, X, 0)["average"],
        ]

    for ours, expected in zip(results(14), results(1), strict=True):
        np.testing.assert_array_equal(ours, expected)


def test_threads_predict_the_same_bits(table, on_threads):
    X = np.tile(table[0], (10, 1))
    for n_jobs in (1, 3):
        with dask.config.set({"daskforest.trees-per-task": 2}):  # or one thread would do
            model = classifier(n_jobs=n_jobs).fit(*table)
        assert trees(model) == trees(on_threads)
        np.testing.assert_array_equal(
            model.predict_proba(X), np.tile(on_threads.predict_proba(table[0]), (10, 1))
        )


@pytest.mark.filterwarnings("ignore:.*out.of.bag")
def test_out_of_bag_results_do_not_depend_on_chunks(table, plan):
    X, y = table
    weights = np.random.default_rng(1).uniform(size=len(y))
    with dask.config.set({"daskforest.task-memory": None}):
        local = classifier(oob_score=True).fit(X, y, sample_weight=weights)
    lazy = classifier(oob_score=True).fit(da.from_array(X, (333, 6)), y, sample_weight=weights)
    assert lazy.oob_score_ == pytest.approx(local.oob_score_, abs=1e-12)
    np.testing.assert_array_equal(lazy.oob_decision_function_, local.oob_decision_function_)


def fingerprint(X):
    with Runner() as runner:
        y = Blocks.of(np.zeros((X.shape[0], 1)))
        return Dataset(runner, Blocks.of(X), y, n_features=X.shape[1]).fingerprint["X"]


def test_the_fingerprint_sees_values_and_order_but_not_storage(table):
    X = np.where(table[0] > 0, table[0], 0)
    X[3, 2] = np.nan
    same = [X.astype(float), np.asfortranarray(X), scipy.sparse.csc_array(X), da.from_array(X, 7)]
    assert {fingerprint(one) for one in same} == {fingerprint(X)}
    nudged = X.copy()
    nudged[-1, -1] = np.nextafter(nudged[-1, -1], np.float32(9))
    different = [X, nudged, X[::-1], X[:, ::-1], -X, X[[1, 0, *range(2, len(X))]]]
    assert len({fingerprint(one) for one in different}) == len(different)


def test_the_fingerprint_is_the_one_in_saved_models():
    X = np.array([[1.5, np.nan], [-0.0, 3], [2, -1e30]], np.float32)
    assert fingerprint(X) == "5d972cd43ed3962d"


def test_threads_share_the_hashing_of_a_long_table(monkeypatch):
    X = np.random.default_rng(0).normal(size=(1000, 3))
    monkeypatch.setattr("daskforest.graph.fingerprint.THREAD_CELLS", 100)
    assert hash_rows(X, 5, n_jobs=7) == hash_rows(X, 5) != hash_rows(X, 4)
