"""How work and data grow with the job, judged by structure and never by time."""

import sys
import warnings
from collections import Counter

import dask
import dask.array as da
import numpy as np
import pytest
from dask.utils import key_split
from distributed import Scheduler, get_client, get_task_stream

from daskforest import RandomForestClassifier
from daskforest.core.tree.recipe import make_recipe
from daskforest.core.tree.sampling import Sampling
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.table import TableShape
from daskforest.graph import plan, training, workers
from tests.graph.test_clusters import chunked, classifier, eventually


@pytest.fixture
def sent(monkeypatch):
    """The sizes of the graphs that reach schedulers started from now on."""
    sizes, update_graph = [], Scheduler.update_graph

    async def record(self, client, expr_ser, **options):
        sizes.append(sum(memoryview(frame).nbytes for frame in expr_ser.frames))
        return await update_graph(self, client, expr_ser, **options)

    monkeypatch.setattr(Scheduler, "update_graph", record)
    return sizes


@pytest.mark.filterwarnings("error:Sending large graph")
def test_a_large_table_travels_once(sent, make_client):
    client = make_client(processes=False)
    X = np.random.default_rng(0).integers(0, 4, (125_000, 50)).astype(float)
    classifier(200, max_samples=200, oob_score=False).fit(X, X[:, 0] > 1)
    assert X.nbytes / 2 <= sum(sent) < 1.05 * X.nbytes
    for worker in client.cluster.workers.values():
        fetched = Counter(key for entry in worker.transfer_incoming_log for key in entry["keys"])
        assert max(fetched.values(), default=1) == 1


def test_graphs_do_not_grow_as_trees_times_data(sent, make_client, plan):
    make_client(processes=False)
    X = np.random.default_rng(0).normal(size=(1000, 200))
    with dask.config.set({"daskforest.task-memory": "400kB" if plan == "sharded" else None}):
        assert classifier(20).fit(X, X[:, 0] > 0).plan_.kind == plan
    assert sum(sent) < 2 * X.nbytes


def test_a_model_travels_once_to_many_blocks(sent, make_client, table):
    model = classifier(300).fit(*table)
    client = make_client(processes=False)
    lazy = model.predict_proba(da.from_array(table[0], (15, 6)))
    np.testing.assert_array_equal(lazy.compute(), model.predict_proba(table[0]))
    assert sum(sent) < 2 * sys.getsizeof(model.forest_)
    workers = client.cluster.workers.values()
    fetched = [key for w in workers for entry in w.transfer_incoming_log for key in entry["keys"]]
    assert Counter(map(key_split, fetched))["forest"] <= 1


def test_worker_memory_returns_and_tasks_have_names(make_client, table, plan):
    client = make_client(processes=False)
    with get_task_stream() as stream, warnings.catch_warnings(action="ignore"):
        model = classifier(oob_score=True).fit(*chunked(table))
    assert model.plan_.kind == plan
    assert eventually(lambda: not any(worker.data for worker in client.cluster.workers.values()))
    names = {key_split(record["key"]) for record in stream.data}
    assert {
        "rows",
        "apply-trees",
        "grow-trees" if plan == "replicated" else "grow-subtrees",
    } <= names


def test_the_source_is_read_a_fixed_number_of_times(table, plan):
    reads = []

    def read(block):
        reads.append(len(block))
        return block

    X = da.from_array(table[0], (500, 6)).map_blocks(read, meta=table[0][:0])
    classifier(30, oob_score=True).fit(X, table[1])
    assert sum(reads) <= 2 * len(table[0])


def test_the_plan_follows_the_workers_memory(make_client, table, monkeypatch):

    make_client(n_workers=1, processes=False, memory_limit="8GB")
    small = classifier(2).fit(*table).plan_
    monkeypatch.setattr(plan, "USABLE_SHARE", 5e-6)
    large = classifier(2).fit(*table).plan_
    assert (small.kind, large.kind) == ("replicated", "sharded")
    assert "within" in str(small) and "over" in str(large) and "7.45 GiB" in str(large)


def test_a_bad_task_memory_is_named(table):
    with (
        dask.config.set({"daskforest.task-memory": "plenty"}),
        pytest.raises(ValueError, match=r"task-memory.*plenty"),
    ):
        classifier().fit(*table)


def test_a_forest_too_large_for_the_client_stops_early(table, plan, monkeypatch):
    monkeypatch.setattr(training, "local_memory", lambda: 10**8)
    with pytest.raises(MemoryError, match=r"n_estimators=\d+, max_leaf_nodes=\d+"):
        RandomForestClassifier(100_000).fit(*table)


def test_progress_shows_only_when_asked_or_watched(table, capsys, monkeypatch):
    monkeypatch.setattr("daskforest.graph.progress.QUIET_SECONDS", 0)
    classifier().fit(*table)
    assert capsys.readouterr() == ("", "")
    classifier(verbose=1).fit(*table)
    assert "12/12" in capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    classifier().fit(*table)
    assert "Growing" in capsys.readouterr().err
    monkeypatch.setattr("daskforest.graph.progress.QUIET_SECONDS", 3600)
    classifier().fit(*table)
    assert capsys.readouterr().err == ""


def test_more_rows_than_one_task_can_number_are_sharded():
    unlimited = workers.Capacity(2)
    assert plan.choose_plan(2**31, 2**33, unlimited, on_cluster=True).kind == "sharded"
    shape = TableShape(2**31, 1, 1, is_sparse=False)
    recipe = make_recipe(Sampling(0, True, 2**31, 1.0), TreeSettings("squared_error", 1), shape)
    assert plan.shard_sizes(recipe, 2**33, unlimited, False).subtree_rows <= 2**30


@pytest.mark.parametrize(("memory", "threads"), [(15 * 10**8, 1), (4 * 10**9, 4), (16 * 10**9, 2)])
def test_a_table_of_a_third_of_a_worker_is_replicated(memory, threads):
    size, worker = int(0.35 * memory), workers.Capacity(2 * threads, memory, threads)
    assert plan.choose_plan(size // (4 * 28), size, worker, on_cluster=True).kind == "replicated"


def test_what_cannot_fit_is_refused_with_what_would(monkeypatch):
    with pytest.raises(MemoryError, match=r"Ranking one column.*at most 21,000,000 rows"):
        plan.count_column_groups(10**9, 10, workers.Capacity(2, 10**9))
    with pytest.raises(MemoryError, match="25% of the rows"):
        plan.check_disk_room(10**9, 10**9)
    monkeypatch.setattr(plan, "local_memory", lambda: 3 * 10**9)
    with pytest.raises(MemoryError, match="n_jobs=3"):
        plan.check_threads_fit(10**7, 10**9, 64)


def test_each_tree_can_have_its_own_task(make_client, table, on_threads):
    make_client(processes=False)
    with get_task_stream() as stream, dask.config.set({"daskforest.trees-per-task": 1}):
        model = classifier().fit(*table)
    assert Counter(key_split(record["key"]) for record in stream.data)["grow-trees"] == 12
    assert model.forest_.trees == on_threads.forest_.trees
    with (
        dask.config.set({"daskforest.trees-per-task": 0}),
        pytest.raises(ValueError, match="trees-per-task"),
    ):
        classifier().fit(*table)


def test_a_worker_that_stays_paused_is_an_error_and_not_a_hang(make_client, table, monkeypatch):
    monkeypatch.setattr("daskforest.graph.watchdog.SECONDS_BETWEEN_LOOKS", 0.05)
    make_client(n_workers=1, processes=False, memory_limit="50MB")  # less than any Python takes
    with pytest.raises(MemoryError, match=r"paused a worker.*Give workers at least"):
        assert eventually(lambda: not get_client().cluster.scheduler.running)
        classifier().fit(*table)
