"""Each row keeps its own label, weight and group, or the call is refused."""

import subprocess
import sys
import warnings
from operator import methodcaller

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from dask._task_spec import convert_legacy_graph
from numpy.testing import assert_array_equal

from daskforest import RandomForestClassifier, RandomForestRegressor, diagnose, tune
from daskforest.estimators.training import start_training

COLUMNS = ["u", "v"]
LOOKUP = pd.DataFrame({"key": range(40), "z": np.arange(40.0)})


def make_table(n_rows=600):
    """The label, the weight and the group are functions of their own row."""
    rng = np.random.default_rng(0)
    u, v = rng.random((2, n_rows))
    table = pd.DataFrame({"key": rng.integers(0, 40, n_rows), "u": u, "v": v})
    return table.assign(y=u > 0.5, w=1 + v, g=(u * 20).astype(int))


TABLE = make_table()


reorder = methodcaller("sample", frac=1)  # workers cannot import this module

STEPS = {
    "merge": lambda d: d.merge(dd.from_pandas(LOOKUP, 3), on="key").drop(columns="z"),
    "shuffle": lambda d: d.shuffle("key"),
    "set_index": lambda d: d.assign(k=d.key).set_index("k"),
    "sort_values": lambda d: d.sort_values("key"),
    "drop_duplicates": lambda d: d.drop_duplicates(subset=["v"], shuffle_method="disk"),
    "reorder": lambda d: d.map_partitions(reorder),
    "renumber": lambda d: d.map_partitions(reorder).reset_index(drop=True),
    "filter": lambda d: d[d.v > 0.1],
    "repartition": lambda d: d.repartition(npartitions=3),
    "assign": lambda d: d.assign(v=d.v + 0 * d.u.mean()),
}
SHUFFLES = ["merge", "shuffle", "set_index", "sort_values"]


def classifier(**options):
    return RandomForestClassifier(4, random_state=0, **options)


def assert_paired(X, y, weights, groups):
    with start_training(classifier(), X, y, weights, groups) as training:
        for rows in training.data.runner.compute(training.data.blocks):
            u, v = rows.X.T
            assert_array_equal(rows.y[:, 0], u > 0.5)
            assert_array_equal(rows.weights, 1 + v)
            assert_array_equal(rows.groups, (u * 20).astype(int))


@pytest.fixture(scope="module")
def model():
    return classifier().fit(TABLE[COLUMNS], TABLE.y)


@pytest.mark.parametrize("step", list(STEPS)[:7])
def test_selections_from_one_frame(step, model):
    d = STEPS[step](dd.from_pandas(TABLE, 6))
    assert_paired(d[COLUMNS], d.y, d.w, d.g)
    assert model.score(d, d.y, d.w) > 0.99


@pytest.mark.parametrize("step", ["merge", "set_index", "renumber"])
def test_on_a_cluster_from_parquet(step, model, client, tmp_path):
    dd.from_pandas(TABLE, 6).to_parquet(tmp_path)
    d = STEPS[step](dd.read_parquet(tmp_path))
    assert_paired(d[COLUMNS], d.y, d.w, d.g)
    assert model.score(d, d.y) > 0.99
    if step != "renumber":
        with pytest.raises(ValueError, match="Persist"):
            classifier().fit(d[COLUMNS].to_dask_array(), d.y.to_dask_array())


@pytest.mark.parametrize("call", ["model.fit(X, d.y)", "model.predict(X).compute()"])
def test_a_sorted_frame_does_not_deadlock_a_local_cluster(call):
    """In a new process, where no earlier call has lifted the lock."""
    script = f"""
import dask.dataframe as dd, numpy as np, pandas as pd
from distributed import Client
from daskforest import RandomForestClassifier
table = pd.DataFrame(np.random.default_rng(0).random((99, 2)), columns=["u", "v"]).eval("y = u > v")
model = RandomForestClassifier(2).fit(table[["u", "v"]], table.y)
with Client(n_workers=1, processes=False, dashboard_address=None):
    d = dd.from_pandas(table, 3).sort_values("v")
    X = d.drop(columns="y")
    {call}
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=180)


def forgetful(graph, keys, **_):
    """A scheduler as after the loss of a worker: here, no result is ever used twice."""
    graph = convert_legacy_graph(dict(graph))

    def run(key):
        return graph[key]({needed: run(needed) for needed in graph[key].dependencies})

    return list(map(run, keys))


def test_a_score_stays_paired_when_a_shuffle_is_run_again(model):
    # The order within a shuffled partition is chance on a cluster, and `reorder` makes it so here.
    d = dd.from_pandas(TABLE, 2).map_partitions(reorder).shuffle("key", shuffle_method="tasks")
    with dask.config.set(scheduler=forgetful):
        assert model.score(d, d.y, d.w) == pytest.approx(model.score(TABLE, TABLE.y, TABLE.w))


def test_rows_stay_paired_when_any_task_may_be_run_again():
    d = STEPS["renumber"](dd.from_pandas(TABLE, 3))
    with dask.config.set(scheduler=forgetful):
        assert_paired(d[COLUMNS], d.y, d.w, d.g)


def test_a_fit_and_a_search_after_set_index():
    d = dd.from_pandas(TABLE, 6).set_index("key")
    assert classifier().fit(d[COLUMNS], d.y).score(TABLE, TABLE.y) > 0.99
    assert tune(classifier(), d[COLUMNS], d.y, max_features=[2]).best_error_ < 0.05


def test_selections_that_are_transformed_apart():
    d = STEPS["merge"](dd.from_pandas(TABLE, 6))
    X = d[COLUMNS].map_partitions(lambda part: part + 0).fillna(0)
    assert_paired(X, d.y.astype(int), d.w.clip(0, 9), d.g)
    kept = d.v > 0.1
    assert_paired(d[COLUMNS][kept], d.y[kept], d[kept].w, d.g[kept])


def test_selections_that_the_optimiser_would_shuffle_apart():
    d = dd.from_pandas(TABLE, 4).set_index("g")
    assert_paired(d[COLUMNS], d.y, d.w, d.index)
    assert_paired(d.loc[:15, COLUMNS], d.y.loc[:15], d.w.loc[:15], d.loc[:15].index)


def test_tables_that_are_sorted_apart_by_a_unique_key():
    X, y = (
        dd.from_pandas(reorder(TABLE.assign(id=TABLE.index)).reset_index(), n).set_index("id")
        for n in (3, 4)
    )
    assert_paired(X[COLUMNS], y.y, y.w, TABLE.g.rename_axis("id"))


CONTAINERS = [
    lambda selection: selection,
    lambda selection: selection.to_dask_array(),
    lambda selection: selection.to_dask_array(lengths=True),
    lambda selection: selection.repartition(npartitions=2),
    lambda selection: selection.compute(),
]


@pytest.mark.parametrize("seed", range(16))
def test_random_pipelines(seed):
    """From one frame they are paired, and in other containers paired or refused."""
    rng = np.random.default_rng(seed)
    d = dd.from_pandas(TABLE, int(rng.integers(1, 6)))
    for step in rng.choice(list(STEPS), rng.integers(1, 4)):
        d = STEPS[step](d)
    assert_paired(d[COLUMNS], d.y, d.w, d.g)

    def in_containers(d):
        X = CONTAINERS[rng.integers(4)](d[COLUMNS])
        return X, *(CONTAINERS[rng.integers(5)](d[name]) for name in "ywg")

    try:
        assert_paired(*in_containers(d))
    except ValueError as error:
        assert "cannot be paired" in str(error)
        assert_paired(*in_containers(d.persist()))


@pytest.mark.parametrize("scheduler", ["threads", "sync"])
@pytest.mark.parametrize("step", [*SHUFFLES, "renumber"])
def test_arrays_that_are_reordered_apart_are_refused(step, scheduler, model):
    d = STEPS[step](dd.from_pandas(TABLE, 6))
    X, y = d[COLUMNS].to_dask_array(), d.y.to_dask_array()
    for call in (classifier().fit, model.score):
        with dask.config.set(scheduler=scheduler), pytest.raises(ValueError, match="Persist"):
            call(X, y)


def test_arrays_from_shuffles_that_repeat_but_differ_are_refused(tmp_path):
    """Dask reads a narrower selection in fewer partitions."""
    dd.from_pandas(TABLE, 8).to_parquet(tmp_path)
    d = dd.read_parquet(tmp_path).set_index("key", shuffle_method="tasks")
    with pytest.raises(ValueError, match="Persist"):
        classifier().fit(d[[*COLUMNS, "w", "g"]].to_dask_array(), d.y.to_dask_array())


def test_frames_that_change_apart_are_refused():
    d = dd.from_pandas(TABLE, 3)
    with pytest.raises(ValueError, match="X changed between two reads"):
        classifier().fit(STEPS["renumber"](d[COLUMNS]), d.y.reset_index(drop=True))


def test_a_frame_that_from_pandas_has_sorted_is_refused(model):
    shuffled = TABLE.sample(frac=1, random_state=0)
    X = dd.from_pandas(shuffled[COLUMNS], 4)
    fitted = classifier().fit(TABLE[COLUMNS], TABLE.y)
    for call in (classifier().fit, model.score, lambda X, y: diagnose(fitted, X, y)):
        with pytest.raises(ValueError, match="same labels in different orders"):
            call(X, shuffled.y)
    unsorted = dd.from_pandas(shuffled[COLUMNS], 4, sort=False)
    assert_paired(unsorted, shuffled.y, shuffled.w, shuffled.g)


def test_local_indexes_that_disagree_are_warned_of(model):
    X, y = TABLE[COLUMNS], TABLE.y.sample(frac=1, random_state=0)
    with pytest.warns(UserWarning, match="same labels in different orders"):
        warned = classifier().fit(X, y)
    with pytest.warns(UserWarning, match="X and sample_weight"):
        model.score(X, TABLE.y, TABLE.w[::-1])
    with warnings.catch_warnings(action="error"):
        unrelated = classifier().fit(X, y.set_axis(y.index + 5))
    assert warned.forest_.trees == unrelated.forest_.trees


def test_lazy_out_of_bag_results_refuse_a_changed_source(client, tmp_path):
    table = make_table(3000)
    dd.from_pandas(table, 2).to_parquet(tmp_path)
    d = dd.from_map(pd.read_parquet, sorted(tmp_path.iterdir()))
    with dask.config.set({"daskforest.task-memory": "40kB"}):
        model = RandomForestRegressor(40, oob_score=True, max_depth=2, random_state=0)
        model.fit(d[COLUMNS], d.w)
    assert np.corrcoef(model.oob_prediction_.compute(), table.w)[0, 1] > 0.8
    dd.from_pandas(table[::-1].reset_index(drop=True), 2).to_parquet(tmp_path)
    with pytest.raises(ValueError, match=r"changed (since the fit|between two reads)"):
        model.oob_prediction_.compute()


@pytest.mark.parametrize(
    "labels", [[2023, 2024], [0, 1], pd.MultiIndex.from_tuples([("a", 1), ("a", 2)])]
)
def test_columns_whose_names_are_not_text_are_matched_by_name(labels):
    X = TABLE[COLUMNS].set_axis(labels, axis=1)
    model = classifier().fit(X, TABLE.y)
    swapped = X.iloc[:, ::-1]
    assert not hasattr(model, "feature_names_in_")
    for later in (swapped, dd.from_pandas(swapped, 2), X.to_numpy(), pd.DataFrame(X.to_numpy())):
        assert_array_equal(np.asarray(model.predict(later)), model.predict(X))
    with pytest.raises(ValueError, match="lacks columns"):
        model.predict(X.set_axis([labels[1], 7], axis=1))


def test_masks_are_never_dropped():
    values = TABLE[COLUMNS].to_numpy()
    masked = np.ma.masked_equal(np.where(values < 0.2, -9999, values), -9999)
    lazy, y = da.from_array(masked, 100), TABLE.y.to_numpy()
    expected = classifier().fit(masked.filled(np.nan), y)
    assert classifier().fit(lazy, y).forest_.trees == expected.forest_.trees
    assert_array_equal(expected.predict_proba(lazy), expected.predict_proba(masked))
    model = RandomForestRegressor(2).fit(values, y)
    for vector in (masked[:, 0], lazy[:, 0]):
        for call in (RandomForestRegressor(2).fit, model.score):
            with pytest.raises(ValueError, match="y contains masked"):
                call(values, vector)
            with pytest.raises(ValueError, match="sample_weight contains masked"):
                call(values, y, vector)
