"""Tables that Dask would spill wait in files instead, and give the same forest."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest
from distributed import get_worker
from distributed.protocol import deserialize_bytes, serialize_bytes

from daskforest.core.tree.sampling import Sample
from daskforest.graph import runner
from daskforest.graph.shards import NodeSamples
from daskforest.graph.tasks import task, tasks, unwrapped
from tests.graph.test_clusters import chunked, classifier, eventually, on_growing, trees


@pytest.fixture(autouse=True)
def cache_any_table(monkeypatch):
    monkeypatch.setattr(runner, "DISK_CACHE_SHARE", 0)


def cached_files(client):
    def list_files(dask_worker):
        return [*Path(dask_worker.local_directory).glob("daskforest-*/*")]

    return [file for files in client.run(list_files).values() for file in files]


@pytest.mark.parametrize("processes", [True, False])
def test_cached_rows_give_the_same_forest(request, make_client, table, plan, processes):
    weights = np.random.default_rng(0).uniform(size=len(table[1]))
    expected = classifier(30, oob_score=True).fit(*table, weights)
    client = request.getfixturevalue("client") if processes else make_client(processes=False)
    for X, y in (table, chunked(table)):
        model = classifier(30, oob_score=True).fit(X, y, weights)
        assert model.plan_.kind == plan
        assert (trees(model), model.oob_score_) == (trees(expected), expected.oob_score_)
        assert not cached_files(client)


def test_a_lost_workers_cached_rows_are_made_again(client, table, on_threads, plan, tmp_path):
    def die_once(worker):
        if any(Path(worker.local_directory).glob("daskforest-*/*")):
            try:
                (tmp_path / "died").touch(exist_ok=False)
            except FileExistsError:
                return
            os._exit(1)

    client.register_plugin(on_growing(die_once))
    try:
        assert trees(classifier().fit(*chunked(table))) == trees(on_threads)
    finally:
        client.wait_for_workers(2)
        client.unregister_worker_plugin("watcher")
    assert (tmp_path / "died").exists()


def test_a_cached_value_spills_as_a_path_travels_whole_and_goes_with_its_key(client):
    def as_held(key, _):
        held = get_worker().data[key]
        spilled = serialize_bytes(held)
        return len(spilled), unwrapped(deserialize_bytes(spilled)).copy(), pickle.dumps(held)

    with runner.Runner() as running:
        running.expect(1)
        ours = running.persist(running.on_disk("numbers", np.arange, [[100_000]]))
        others = running.persist(tasks("numbers", np.arange, [[100_000]]))
        looks = task("look", as_held, ours[0].key, ours[0]), task("look", len, *others)
        (n_spilled, unspilled, sent), _ = running.compute(looks)
        assert n_spilled < 2000
        np.testing.assert_array_equal(unspilled, np.arange(100_000))
        assert cached_files(client)
        running.release(ours)
        assert eventually(lambda: not cached_files(client))
    np.testing.assert_array_equal(pickle.loads(sent), np.arange(100_000))


def test_a_cached_value_has_its_true_size_only_until_it_is_spilled(client):
    def sizes(key, _):
        held = get_worker().data[key]
        return sys.getsizeof(held), sys.getsizeof(deserialize_bytes(serialize_bytes(held)))

    with runner.Runner() as running:
        running.expect(1)
        (ours,) = running.persist(running.on_disk("numbers", np.arange, [[100_000]]))
        ((before, after),) = running.compute([task("look", sizes, ours.key, ours)])
        assert after < 2000 < 800_000 <= before
        assert client.nbytes([ours.key], summary=False)[ours.key] >= 800_000


def test_samples_spill_as_two_arrays():
    def sample(n, dtype):
        return Sample(np.arange(n, dtype=np.uint32), np.arange(n, dtype=dtype) + 1, 0.5)

    by_shard = [[{3: sample(4, np.uint8), 1: sample(300, np.int64)}, {}], [{}, {0: sample(1, int)}]]
    for held in (NodeSamples(by_shard, {(0, 3): (7,)}), NodeSamples([[{}]])):
        buffers = []
        copy = pickle.loads(pickle.dumps(held, 5, buffer_callback=buffers.append), buffers=buffers)
        assert len(buffers) == 2
        np.testing.assert_equal(vars(copy), vars(held))
