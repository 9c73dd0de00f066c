"""A forest on a cluster: sent once, in batches that can be spilled, and freed with its model."""

import copy
import gc
import pickle
import sys
import time

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import daskforest
from daskforest import RandomForestClassifier
from daskforest.graph import sending
from daskforest.graph.workers import Capacity, room_for_results


@pytest.fixture
def model(on_threads):
    return copy.deepcopy(on_threads)


@pytest.fixture(params=["whole", "batches"])
def n_batches(request, on_threads):
    size = sys.getsizeof(on_threads.forest_)
    with dask.config.set(
        {"daskforest.task-memory": size if request.param == "whole" else size // 3}
    ):
        yield len(sending.split_forest(sending.for_walking(on_threads.forest_), Capacity(1)))


@pytest.fixture
def rows(table):
    return da.from_array(table[0], (500, 6))


def batch_keys(client):
    keys = client.cluster.scheduler.tasks.copy()
    return {key for key in keys if isinstance(key, tuple) and key[0].startswith("forest-")}


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def test_a_forest_is_sent_once_and_freed_with_its_model(client, on_threads, table, rows, n_batches):
    model, frame = copy.deepcopy(on_threads), dd.from_pandas(pd.DataFrame(table[0]), 3)
    expected = model.predict_proba(table[0])
    np.testing.assert_array_equal(model.predict_proba(rows).compute(), expected)
    keys = batch_keys(client)
    assert len(keys) == n_batches
    for X in (rows, frame):
        np.testing.assert_array_equal(model.predict_proba(X).compute(), expected)
    assert eventually(lambda: batch_keys(client) == keys)
    one_row = model.predict(da.from_array(table[0][:1]))
    assert len(pickle.dumps(one_row)) < sys.getsizeof(model.forest_) / 4

    pending = client.compute(one_row)  # outlives both the model and the lazy result
    del model, one_row
    gc.collect()
    assert pending.result() == on_threads.predict(table[0][:1])
    del pending
    assert eventually(lambda: not client.cluster.scheduler.tasks)


def test_quantiles_stay_on_the_cluster_too(client, table, rows):
    model = daskforest.RandomForestRegressor(4, quantiles=True).fit(*table)
    expected = model.predict_quantiles(table[0])
    np.testing.assert_array_equal(model.predict_quantiles(rows).compute(), expected)
    assert len(pickle.dumps(model.predict_quantiles(da.ones((1, 6))))) < table[0].nbytes / 4
    del model
    gc.collect()
    assert eventually(lambda: not client.cluster.scheduler.tasks)


def test_workers_hold_batches_only_where_they_can_spill_them(client, model, rows, n_batches):
    def trees_in_specifications(dask_worker):
        tasks = dask_worker.state.tasks.values()
        specs = [
            task.run_spec for task in tasks if task.key[0].startswith("forest-") and task.run_spec
        ]
        return [len(pickle.dumps(spec)) for spec in specs]

    model.predict(rows).compute()
    sizes = [size for held in client.run(trees_in_specifications).values() for size in held]
    assert len(sizes) >= n_batches
    assert max(sizes) < sys.getsizeof(model.forest_.trees[0])


def test_a_forest_outlasts_its_workers_and_its_client(make_client, model, table, rows, n_batches):
    expected = model.predict_proba(table[0])
    client = make_client(processes=False)
    lazy = model.predict_proba(rows)
    lazy.compute()
    keys, cluster = batch_keys(client), client.cluster
    for worker in list(cluster.workers.values()):
        client.sync(worker.close)
    cluster.scale(3)
    np.testing.assert_array_equal(model.predict_proba(rows).compute(), expected)
    assert batch_keys(client) == keys

    pickled = pickle.dumps(model)
    np.testing.assert_array_equal(lazy.compute(scheduler="sync"), expected)
    client.close()
    make_client(processes=False)
    for again in (lazy, model.predict_proba(rows), pickle.loads(pickled).predict_proba(rows)):
        np.testing.assert_array_equal(again.compute(), expected)


def test_an_optimiser_may_rename_a_batch(client, model, table):
    lazy = model.predict_proba(da.from_array(table[0]))
    (key,) = (key for key in dict(lazy.dask) if key[0].startswith("forest-"))
    renamed = dict(lazy.dask)[key].substitute({}, key="renamed")
    trees = client.get({"renamed": renamed}, "renamed")
    np.testing.assert_array_equal(trees.predict(table[0]), model.forest_.predict(table[0]))


@pytest.mark.filterwarnings("ignore:.*out.of.bag")
def test_passes_over_the_training_rows_take_batches(client, table, on_threads):
    def results():
        model = RandomForestClassifier(12, random_state=0, oob_score=True).fit(*table)
        importances = daskforest.oob_importance(model, *table).importances
        return model.oob_decision_function_, importances, daskforest.diagnose(model, *table).rho

    with dask.config.set(scheduler="threads"):
        expected = results()
    with pytest.MonkeyPatch.context() as patch:
        memory = min(w["memory_limit"] for w in client.scheduler_info()["workers"].values())
        for name in ("WHOLE_SHARE", "BATCH_SHARE"):
            patch.setattr(sending, name, sys.getsizeof(on_threads.forest_) / 3 / memory)
        np.testing.assert_equal(results(), expected)
    assert eventually(lambda: not client.cluster.scheduler.tasks)


def test_a_tree_too_large_for_a_worker_is_refused(model):
    memory = sys.getsizeof(model.forest_.trees[0])
    with pytest.raises(MemoryError, match=r"A tree takes .* Give each worker .* min_samples_leaf"):
        sending.split_forest(model.forest_, Capacity(1, memory))


def test_a_forest_with_nowhere_to_spill_is_refused(make_client, model, rows, monkeypatch):
    size = sys.getsizeof(sending.for_walking(model.forest_))
    client = make_client(processes=False, memory_limit="100GB")
    monkeypatch.setattr("daskforest.graph.workers.RESULT_SHARE", 0.0)
    assert room_for_results(client) > 2 * size
    limits = {"daskforest.task-memory": size // 3, "distributed.worker.memory.max-spill": size // 2}
    with (
        dask.config.set(limits),
        pytest.raises(MemoryError, match=r"enough for [56] of its 12 trees"),
    ):
        model.predict(rows)
    monkeypatch.setattr(client, "run_on_scheduler", lambda _: size // 2)
    with dask.config.set(limits), pytest.raises(MemoryError, match="scheduler keeps a copy"):
        model.predict(rows)
    assert not batch_keys(client)
