import os
import pickle
import signal
import subprocess
import sys
import threading
import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import scipy.sparse

from daskforest.core.arrays.vectors import vectorised_int32
from daskforest.core.jit import kernel
from daskforest.core.tree import addresses, batch_predictor, batches, simd, unpacking
from daskforest.core.tree import forest as forest_module
from daskforest.core.tree.batch_predictor import walk_batch
from daskforest.core.tree.forest import Forest
from daskforest.core.tree.predictor import walk_rows
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.sparse_predictor import walk_sparse
from tests import reference
from tests.core.problems import awkward_features, grow, grow_together, problem, sampler_for


@pytest.fixture(params=[walk_rows, walk_batch, walk_sparse])
def each_walk(request, monkeypatch):
    def choose(forest, prepared, X, share):
        can_be_sparse = scipy.sparse.issparse(X) and not prepared.layout.orders.size
        walk = walk_batch if request.param is walk_sparse and not can_be_sparse else request.param
        return walk, 2 * batch_predictor.GROUP

    monkeypatch.setattr(Forest, "_choose_walk", choose)


@cache
def forest_for(criterion, seed):
    X, y, _, n_classes = problem(criterion, seed, 500)
    y[X[:, 3] % 3 == 0] = 0
    n_categories = (0, 0, 2, 7, 200, 0, 0, 0, 0)
    settings = TreeSettings(criterion, 3, n_classes, n_categories, min_samples_split=5)
    return Forest(grow(X, y, settings, sampler_for(500), tree_seed) for tree_seed in range(8))


def with_order(tree, positions=(4, 0, 6, 2, 5, 1, 3)):
    order = {"ordered_features": [3], "category_count": [7], "category_position": positions}
    return replace(tree, **{name: np.array(values) for name, values in order.items()})


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_walk_follows_the_stored_trees(criterion, seed, dtype, each_walk):
    forest = forest_for(criterion, seed)
    X = awkward_features(np.random.default_rng(9), 700, seed < 2).astype(dtype)
    leaves = np.array([reference.leaves(tree, X) for tree in forest.trees])
    values = [tree.node_values()[at] for tree, at in zip(forest.trees, leaves, strict=True)]
    for rows in (X, np.asfortranarray(X), scipy.sparse.csr_array(X)):
        np.testing.assert_array_equal(forest.leaves(rows), leaves.T)
        np.testing.assert_array_equal(forest.predict(rows), sum(values) / 8)
    np.testing.assert_array_equal(forest[1:4][1:].leaves(X), leaves.T[:, 2:4])

    mask = np.random.default_rng(0).random((8, 700)) < 0.4
    for rows in (X, scipy.sparse.csr_array(X)):
        sums = np.zeros((700, forest.width))
        pickle.loads(pickle.dumps(forest)).add_values(rows, sums, mask)
        np.testing.assert_array_equal(sums, sum(values * mask[:, :, None]))


@pytest.mark.parametrize("n_trees", [7, 23, 50])
def test_trees_that_share_a_tile_give_what_they_give_alone(n_trees, monkeypatch):
    X, y, _, n_classes = problem("gini", 0, 500)
    settings = TreeSettings("gini", 3, n_classes, min_samples_split=5)
    forest = Forest(grow(X, y, settings, sampler_for(500), seed) for seed in range(n_trees))
    X = awkward_features(np.random.default_rng(9), 1700, True)
    mask = np.random.default_rng(0).random((n_trees, len(X))) < 0.4
    monkeypatch.setattr(Forest, "_choose_walk", lambda *_: (walk_batch, len(X)))

    def results():
        sums = np.zeros((len(X), forest.width))
        forest.add_values(X, sums, mask)
        return np.hstack([forest.leaves(X), forest.predict(X), sums])

    alone = results()
    monkeypatch.setattr(batch_predictor, "_TILE_BYTES", 0)
    np.testing.assert_array_equal(results(), alone)


@pytest.mark.parametrize("n_classes", [2, 4, 7, 19])
@pytest.mark.parametrize("tile_bytes", [0, 2**20])
def test_leaves_that_mix_classes_add_up_as_whole_rows(n_classes, tile_bytes, monkeypatch):
    rng = np.random.default_rng(n_classes)
    X, y = awkward_features(rng, 400), rng.integers(n_classes, size=400)
    settings = TreeSettings("gini", 3, (n_classes,))
    mixed = [grow(X, y, replace(settings, max_depth=2 + seed % 3), seed=seed) for seed in range(11)]
    forest = Forest([grow(X[:4], y[:4], settings), *mixed])  # the first one's leaves are pure
    X, mask = awkward_features(rng, 1700), rng.random((len(forest), 1700)) < 0.4
    assert unpacking.space_for_tree(forest.layout, X.dtype, 1, (1700, n_classes)).dense.size
    monkeypatch.setattr(Forest, "_choose_walk", lambda *_: (walk_batch, len(X)))
    monkeypatch.setattr(batch_predictor, "_TILE_BYTES", tile_bytes)
    values = [tree.node_values()[reference.leaves(tree, X)] for tree in forest.trees]
    np.testing.assert_array_equal(forest.predict(X), sum(values) / len(forest))
    forest.add_values(X, sums := np.zeros((len(X), n_classes)), mask)
    np.testing.assert_array_equal(sums, sum(values * mask[:, :, None]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_codes_that_collide_or_are_no_category_are_told_apart(dtype, each_walk):
    rng, [plain, other] = np.random.default_rng(0), forest_for("squared_error", 0).trees[:2]
    order_fields = "ordered_features", "category_count", "category_position"
    plain, other = replace(plain, **dict.fromkeys(order_fields, np.arange(0))), with_order(other)
    X = awkward_features(rng, 900).astype(dtype)
    codes = [*range(8), *(batches._BUCKETS + np.arange(-1, 7)), -1, 2.5, 1e30, -np.inf, np.nan]
    X[:, 3] = rng.choice(codes, 900)
    known = X.copy()
    known[(X[:, 3] < 0) | (X[:, 3] >= 7), 3] = np.nan
    expected = [reference.leaves(plain, X), reference.leaves(other, known)]
    np.testing.assert_array_equal(Forest([plain, other]).leaves(X).T, expected)


def test_rows_may_lie_in_memory_in_any_way(each_walk):
    forest, X = forest_for("gini", 1), awkward_features(np.random.default_rng(9), 300)
    records = np.zeros(300, [("flag", "?"), ("x", "f8", X.shape[1])])
    records["x"] = X
    spaced = np.asfortranarray(X.repeat(2, axis=1))[::3, ::2]
    backwards = X[:, ::-1].copy()[::-1, ::-1]
    for rows in spaced, backwards, records["x"], np.broadcast_to(X[7], X.shape), X[7][None]:
        expected = [reference.leaves(tree, rows.copy()) for tree in forest.trees]
        np.testing.assert_array_equal(forest.leaves(rows).T, expected)


@pytest.mark.parametrize("threshold", [0.1, -0.1, 0.0, 1e-60, -1e-60, 1e60, -1e60, 3.0, -np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_values_beside_a_threshold_go_the_right_way(threshold, dtype, each_walk):
    stump = grow(np.array([[0.0], [1.0]]), np.array([0, 1]), TreeSettings("gini", 1, (2,)))
    forest = Forest([replace(stump, threshold=np.array([threshold]))])
    with np.errstate(over="ignore"):
        near = dtype(threshold)
        x = np.array([np.nextafter(near, -np.inf), near, np.nextafter(near, np.inf)], dtype)
    assert forest.predict(x[:, None])[:, 1].tolist() == (x.astype(float) > threshold).tolist()


@pytest.mark.parametrize("as_table", [np.asarray, scipy.sparse.csr_array])
def test_many_groups_and_batches_change_nothing(as_table, each_walk):
    X, y, _, _ = problem("squared_error", 1, 3000)
    settings = TreeSettings("squared_error", 3, ())
    plain, other = (grow(X, y, settings, sampler_for(3000), seed) for seed in range(2))
    forest = Forest([plain, with_order(other), plain])
    assert forest.trees[0].n_nodes > 2 * unpacking._CHUNK
    X = awkward_features(np.random.default_rng(9), 3 * batch_predictor.GROUP + 5)
    first = slice(2 * batch_predictor.GROUP)
    X[first] = np.nan_to_num(X[first])  # only the last batch has missing values
    assert np.isnan(X).any()
    expected = sum(tree.node_values()[reference.leaves(tree, X)] for tree in forest.trees) / 3
    np.testing.assert_array_equal(forest.predict(as_table(X)), expected)


def test_sparse_rows_with_empty_columns_and_duplicates(each_walk):
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((600, 400), density=0.01, rng=rng, format="coo")
    X.data -= 0.3
    tree = grow(X.toarray(), X @ rng.normal(size=400), TreeSettings("squared_error", 20, ()))
    X = X.tocsr()[:80]
    halves = scipy.sparse.csr_array(
        (X.data.repeat(2) / 2, X.indices.repeat(2), 2 * X.indptr), X.shape
    )
    found = Forest([tree]).leaves(halves)[:, 0]
    np.testing.assert_array_equal(found, reference.leaves(tree, X.toarray()))
    assert halves.nnz == 2 * X.nnz


def test_the_walk_suits_the_rows():
    rng = np.random.default_rng(0)
    X = scipy.sparse.random_array((2000, 400), density=0.01, rng=rng, format="csr")
    tree = grow(X.toarray(), X @ rng.normal(size=400), TreeSettings("squared_error", 20, ()))
    forest = Forest([tree] * 10)
    for rows, walk in [(X[:5], walk_rows), (X.toarray(), walk_batch), (X, walk_sparse)]:
        assert forest._choose_walk(forest._prepare(), rows)[0] is walk


def test_lone_leaves_and_no_rows(each_walk):
    leaf = grow(np.zeros((2, 3)), np.array([1.0, 2.0]), TreeSettings("squared_error", 1, ()))
    forest = Forest([leaf, leaf])
    assert forest.predict(np.ones((70, 3))).tolist() == [[1.5]] * 70
    assert not forest.leaves(np.ones((70, 3))).any()
    assert forest.predict(scipy.sparse.csr_array((70, 3))).tolist() == [[1.5]] * 70
    assert forest.predict(np.ones((0, 3))).shape == (0, 1)


def test_unknown_categories_are_missing(each_walk):
    tree = with_order(forest_for("squared_error", 1).trees[0], [4, 0, -1, 2, 5, 1, 3])
    assert 3 in tree.feature
    X = awkward_features(np.random.default_rng(0), 300)
    X[:100, 3] = np.resize([-1, 7, 1e30, np.inf], 100)
    missing = X.copy()
    missing[:100, 3] = np.nan
    missing[X[:, 3] == 2, 3] = np.nan
    np.testing.assert_array_equal(Forest([tree]).leaves(X)[:, 0], reference.leaves(tree, missing))


def test_arrays_of_any_type_and_stride_are_walked(each_walk):
    forest, X = forest_for("gini", 2), awkward_features(np.random.default_rng(0), 100)

    def awkward(array):
        return (
            array.repeat(2)[::2] if array.dtype == bool else array.astype(f">{array.dtype.str[1:]}")
        )

    odd = Forest(
        replace(tree, **{name: awkward(array) for name, array in tree.arrays().items()})
        for tree in forest.trees
    )
    np.testing.assert_array_equal(odd.predict(X), forest.predict(X))


def four_columns(rng, n):
    X = rng.integers(0, [5, 2, 8, 6], (n, 4)).astype(float)
    X[::9, 2] = np.nan
    return X


@cache
def two_batches(criterion):
    """The trees differ in which categories they order."""
    rng = np.random.default_rng(0)
    X = four_columns(rng, 400)
    y = 0.6 * (X[:, 0] % 2) + 0.8 * (X[:, 2] % 3 == 0) + rng.normal(size=400)
    y, n_classes = ((y > 0.4).astype(int), (2,)) if criterion == "gini" else (y, ())
    settings = TreeSettings(criterion, 3, n_classes, (5, 2, 8, 6))
    stumps = grow_together(X, y, replace(settings, max_depth=1), sampler_for(400), range(3))
    return grow_together(X, y, settings, sampler_for(400), range(30)) + stumps


@pytest.mark.parametrize("criterion", ["gini", "squared_error"])
def test_any_choice_of_trees_from_batches_is_walked(criterion, each_walk):
    trees, rng = two_batches(criterion), np.random.default_rng(1)
    assert len({tree.place()[0] for tree in trees}) == 2
    assert {0, 1, 2} <= {len(tree.ordered_features) for tree in trees}
    alone = pickle.loads(pickle.dumps(trees))
    X = four_columns(rng, 100)
    for size in 1, 2, 40:
        chosen = [(trees + alone)[at] for at in rng.integers(2 * len(trees), size=size)]
        leaves = [reference.leaves(tree, X) for tree in chosen]
        values = [tree.node_values()[at] for tree, at in zip(chosen, leaves, strict=True)]
        np.testing.assert_array_equal(Forest(chosen).leaves(X).T, leaves)
        np.testing.assert_allclose(Forest(chosen).predict(X), np.mean(values, axis=0), atol=1e-12)


def test_a_tree_is_pickled_without_its_batch():
    tree = two_batches("gini")[5]
    assert len(pickle.dumps(tree)) == len(pickle.dumps(replace(tree)))
    assert pickle.loads(pickle.dumps(tree)) == tree
    assert not hasattr(tree, "leaves")


def test_mean_depth_is_that_of_the_training_rows():
    tree = forest_for("gini", 0).trees[0]
    expected = (tree.node_rows()[tree.is_split]).sum() / tree.node_rows()[0]
    assert tree.mean_depth() == pytest.approx(expected)


def test_a_prediction_leaves_no_second_copy_of_the_trees(each_walk):
    X = np.random.default_rng(0).random((5000, 3))
    tree = grow(X, X.sum(axis=1), TreeSettings("squared_error", 3, ()))
    forest = Forest([tree] * 4)
    forest[:].predict(X[:100])  # compiles
    tracemalloc.start()
    forest.predict(X[:100])
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 0.05 * sys.getsizeof(forest)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_during_the_first_prediction_predicts(monkeypatch):
    forest, X = forest_for("gini", 0)[:], awkward_features(np.random.default_rng(0), 5)
    expected, lay_out = forest[:].predict(X), forest_module.lay_out
    started, forked = threading.Event(), threading.Event()

    def wait_for_the_fork(*arguments):
        if not started.is_set():
            started.set()
            forked.wait(60)
        return lay_out(*arguments)

    monkeypatch.setattr(forest_module, "lay_out", wait_for_the_fork)
    thread = threading.Thread(target=forest.predict, args=[X])
    thread.start()
    started.wait(60)
    if (child := os.fork()) == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(30)
            os._exit(0 if np.array_equal(forest.predict(X), expected) else 1)
        finally:
            os._exit(2)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


UNCOMPILED = """
import pickle, sys
import scipy.sparse
from daskforest.core.tree import forest as walks
forest, X = pickle.load(sys.stdin.buffer)
results = []
for walk in (walks.walk_rows, walks.walk_batch, walks.walk_sparse):
    forest._choose_walk = lambda *_: (walk, 100)
    results.append(forest.predict(scipy.sparse.csr_array(X)))
pickle.dump(results, sys.stdout.buffer)
"""


def test_every_walk_runs_uncompiled():
    forest = forest_for("squared_error", 1)[:2]
    X = awkward_features(np.random.default_rng(0), 70).astype(np.float32)
    run = subprocess.run(
        [sys.executable, "-c", UNCOMPILED],
        input=pickle.dumps((forest, X)),
        env={**os.environ, "NUMBA_DISABLE_JIT": "1"},
        stdout=subprocess.PIPE,
        check=True,
    )
    np.testing.assert_array_equal(pickle.loads(run.stdout), [forest.predict(X)] * 3)


def append_and_total(values, out):
    n = 0
    for i in vectorised_int32(0, len(values)):
        n = simd.append(out[0], 3, values[i], values[i] < 0)
        out[1][i] = simd.running_total(values[i])
    return n


def test_vector_operations_agree_with_numpy_for_every_choice_of_lanes():
    signs = 1 - 2 * (np.arange(2**16)[:, None] >> np.arange(16) & 1)
    every = (signs * np.arange(1, 17)).astype(np.int32)
    for run, cases in (kernel(append_and_total), every), (append_and_total, every[::99]):
        found = np.full((len(cases), 2, 20), 99, np.int32)
        counts = np.array([*map(run, cases, found, strict=True)]) - 3
        np.testing.assert_array_equal(counts, (cases < 0).sum(axis=1))
        appended = found[:, 0, 3:][np.arange(17) < counts[:, None]]
        np.testing.assert_array_equal(appended, cases[cases < 0])
        assert (found[:, 0, [0, 1, 2, 19]] == 99).all()
        np.testing.assert_array_equal(found[:, 1, :16], cases.cumsum(axis=1))


@kernel
def compiled_copy(handle, is_real, integers, reals):
    if is_real:
        addresses.copy_reals(handle, 1, reals)
    else:
        addresses.copy_integers(handle, 1, integers)


@pytest.mark.parametrize("dtype", ["?", "u1", "i1", "u2", "i2", "u4", "i4", "i8", "f2", "f4", "f8"])
def test_a_handle_reads_what_numpy_does(dtype):
    array = np.random.default_rng(0).integers(-60_000, 60_000, 100)
    array = (abs(array) if dtype[0] == "u" else array).astype(dtype)
    for kind in [addresses.REALS] + [addresses.INTEGERS] * (dtype[0] != "f"):
        copies, integers, reals = [], np.zeros(99, np.int32), np.zeros(99)
        is_real = kind is addresses.REALS
        compiled_copy(addresses.handles_of([array], kind, copies)[0], is_real, integers, reals)
        np.testing.assert_array_equal(reals if is_real else integers, array[1:])
