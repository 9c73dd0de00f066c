"""What happens on real clusters, under both plans."""

import _thread
import os
import pickle
import signal
import subprocess
import sys
import time

import cloudpickle
import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import WorkerPlugin
from sklearn.model_selection import GridSearchCV

import daskforest
from daskforest import RandomForestClassifier


def classifier(n_estimators=12, **parameters):
    return RandomForestClassifier(n_estimators, random_state=0, **parameters)


def trees(model):
    return list(model.forest_.trees)


def chunked(table):
    return da.from_array(table[0], (400, 6)), da.from_array(table[1], 400)


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def on_growing(action):
    """A plugin that calls `action(worker)` whenever a worker has grown some trees."""

    class Watcher(WorkerPlugin):
        name = "watcher"

        def setup(self, worker):
            self.worker = worker

        def transition(self, key, start, finish, **_):
            if (start, finish) == ("executing", "memory") and "grow-" in str(key):
                action(self.worker)

    return Watcher()


@pytest.fixture
def watch(client):
    yield lambda action: client.register_plugin(on_growing(action))
    client.wait_for_workers(2)
    client.unregister_worker_plugin("watcher")


def test_a_cluster_grows_the_same_forest(client, table, on_threads, plan):
    for X, y in (table, chunked(table)):
        model = classifier().fit(X, y)
        assert model.plan_.kind == plan
        assert trees(model) == trees(on_threads)
    lazy = model.predict_proba(X)
    np.testing.assert_array_equal(lazy.compute(), on_threads.predict_proba(table[0]))


@pytest.mark.parametrize("victims", ["one", "all"])
def test_workers_killed_in_mid_fit(client, watch, table, on_threads, plan, tmp_path, victims):
    def die_once(worker):
        try:
            (tmp_path / (str(worker.name) if victims == "all" else "one")).touch(exist_ok=False)
        except FileExistsError:
            return
        os._exit(1)

    watch(die_once)
    model = classifier().fit(*(table if victims == "one" else chunked(table)))
    assert list(tmp_path.iterdir())
    assert trees(model) == trees(on_threads)


def test_workers_replaced_between_fit_and_predict(client, table, on_threads, plan):
    X, y = chunked(table)
    lazy = classifier().fit(X, y).predict_proba(X)
    client.restart()
    np.testing.assert_array_equal(lazy.compute(), on_threads.predict_proba(table[0]))


def test_an_adaptive_cluster_starts_from_zero(make_client, table, on_threads, plan):
    client = make_client(n_workers=0, processes=False)
    client.cluster.adapt(minimum=0, maximum=2, interval="50ms", wait_count=20)
    model = classifier().fit(*table)
    assert (model.plan_.kind, trees(model)) == (plan, trees(on_threads))


def slowed_growing(monkeypatch, seconds, before=lambda: None):
    """Makes growing slow on in-process workers; returns the workers that took part."""
    from distributed import get_worker

    took_part = set()

    def start_growing(*_, **__):
        before()
        took_part.add(get_worker().name)
        time.sleep(seconds)

    for module in ("replicated", "shards"):  # each task that grows begins with this check
        monkeypatch.setattr(f"daskforest.graph.{module}.check_version", start_growing)
    return took_part


@pytest.mark.parametrize("n_workers", [1, 2, 4, 7])
def test_trees_spread_over_all_workers(make_client, monkeypatch, table, plan, n_workers):
    make_client(n_workers=n_workers, processes=False)
    took_part = slowed_growing(monkeypatch, 0.02)
    classifier(4 * n_workers).fit(*table)
    assert len(took_part) == n_workers


def test_a_late_worker_gets_trees(make_client, monkeypatch, table, plan):
    cluster = make_client(n_workers=1, processes=False).cluster

    def add_a_worker():
        cluster.scale(2)
        assert eventually(lambda: len(cluster.scheduler.running) == 2)

    took_part = slowed_growing(monkeypatch, 0.05, add_a_worker)
    classifier(8).fit(*table)
    assert len(took_part) == 2


@pytest.mark.parametrize("lazy", [False, True])
def test_fit_inside_the_only_thread_of_a_cluster(make_client, table, on_threads, plan, lazy):
    client = make_client(n_workers=1, processes=False)
    data = cloudpickle.dumps(chunked(table) if lazy else table)  # kept whole on the way there
    model = client.submit(lambda: classifier().fit(*pickle.loads(data))).result(timeout=120)
    assert (model.plan_.kind, trees(model)) == (plan, trees(on_threads))
    model = client.submit(classifier().fit, *table).result(timeout=120)
    assert trees(model) == trees(on_threads)


def test_grid_search_on_joblibs_dask_backend(make_client, table, plan):
    def search():
        return GridSearchCV(classifier(3), {"max_features": [1, 3]}, cv=2, n_jobs=2).fit(*table)

    with joblib.parallel_config("threading"):
        expected = search()
    make_client(processes=False)
    with joblib.parallel_config("dask"):
        found = search()
    assert trees(found.best_estimator_) == trees(expected.best_estimator_)
    np.testing.assert_array_equal(*(s.cv_results_["mean_test_score"] for s in (found, expected)))


@pytest.fixture
def interruptible():
    """Shells start background jobs with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.mark.parametrize("failure", [KeyboardInterrupt, OSError])
@pytest.mark.usefixtures("interruptible")
def test_a_stopped_fit_leaves_nothing_behind(make_client, monkeypatch, table, plan, failure):
    scheduler = make_client(processes=False).cluster.scheduler
    model = classifier(2).fit(*table)
    before, started = trees(model), []

    def fail_once():
        started.append(True)
        if len(started) == 1 and failure is KeyboardInterrupt:
            _thread.interrupt_main()
        elif len(started) == 1:
            raise failure("the disk is full")

    slowed_growing(monkeypatch, 0.2, fail_once)
    with pytest.raises(failure) as held:  # the traceback keeps the fit's variables alive
        model.set_params(n_estimators=40).fit(*table)
    assert eventually(lambda: not scheduler.tasks), held
    assert len(started) < 8
    assert trees(model) == before


@pytest.mark.filterwarnings("ignore:.*out.of.bag")
def test_a_pickled_model_outlives_its_cluster(make_client, table, on_threads, plan, tmp_path):
    client = make_client(processes=False)
    model = classifier(oob_score=True, n_estimators=12).fit(*chunked(table))
    (tmp_path / "job").write_bytes(pickle.dumps((model, table[0])))
    client.shutdown()
    script = (
        "import pickle, sys; model, X = pickle.load(open('job', 'rb'));"
        "pickle.dump(model.predict_proba(X), sys.stdout.buffer)"
    )
    ran = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    np.testing.assert_array_equal(pickle.loads(ran.stdout), on_threads.predict_proba(table[0]))


@pytest.mark.parametrize("version", [None, "0.0.1"])
def test_workers_without_this_version_are_named(make_client, table, on_threads, version):
    def change_installation():
        import sys
        import types

        sys.modules["daskforest"] = version and types.SimpleNamespace(__version__=version)

    make_client(n_workers=1).run(change_installation)
    remedy = f"worker at .*daskforest=={daskforest.__version__}"
    with pytest.raises(RuntimeError, match=remedy):
        classifier().fit(*table)
    with pytest.raises(RuntimeError, match=remedy):
        on_threads.predict(chunked(table)[0])


def test_workers_do_not_import_scikit_learn(make_client, table, plan):
    client = make_client(n_workers=1)
    X, y = chunked(table)
    classifier(2).fit(X, y).predict(X).compute()
    assert not any(client.run(lambda: "sklearn" in sys.modules).values())


@pytest.mark.slow
def test_cold_workers_compile_together(make_client, table, on_threads, tmp_path):
    """With prediction's kernels, which share the cache's code and compile much sooner."""
    client, X = make_client(env={"NUMBA_CACHE_DIR": str(tmp_path)}), table[0]
    for _ in range(2):  # the second round reads what the first wrote
        futures = [
            client.submit(on_threads.predict_proba, X, workers=[worker], pure=False)
            for worker in client.nthreads()
        ]
        for predicted in client.gather(futures):
            np.testing.assert_array_equal(predicted, on_threads.predict_proba(X))
        client.restart()
    assert any(tmp_path.rglob("*.nbc"))
