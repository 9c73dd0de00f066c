"""Forests in a store: the same as in memory, resumable, and never overwritten."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import dask
import dask.array as da
import fsspec
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor
from daskforest.graph import sending, storing
from daskforest.storage import forest as stored
from daskforest.storage.store import Store, TreeFolder

pytestmark = pytest.mark.filterwarnings("ignore:.*out.of.bag")

RNG = np.random.default_rng(0)
X = RNG.normal(size=(1200, 4)).astype(np.float32)
y = X[:, 0] + X[:, 1] * X[:, 2] + 0.3 * RNG.normal(size=len(X))
SECRET = "not-a-real-secret-key"


def regressor(n_estimators=8, **parameters):
    return RandomForestRegressor(n_estimators, **{"random_state": 0} | parameters)


def trees(model):
    return list(model.forest_.trees)


def files(folder):
    """Each file's bytes, and when it was written."""
    paths = filter(Path.is_file, folder.rglob("*"))
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


def tree_files(folder):
    return sorted(folder.glob("trees-*/*.tree"))


@pytest.fixture(scope="module")
def in_memory():
    return regressor(oob_score=True, quantiles=True).fit(X, y)


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new [1]" / "store"


@pytest.fixture
def small_batches(monkeypatch, in_memory):
    """Three trees at a time."""
    for module in (stored, sending):
        monkeypatch.setattr(module, "BATCH_BYTES", 3.5 * sys.getsizeof(trees(in_memory)[0]))


@pytest.fixture
def reads(monkeypatch):
    """The seeds of the trees that this process reads."""
    seeds, read = [], TreeFolder.read
    monkeypatch.setattr(TreeFolder, "read", lambda self, s: seeds.append(s) or read(self, s))
    return seeds


@pytest.mark.usefixtures("small_batches")
def test_a_stored_forest_answers_as_one_in_memory(folder, in_memory):
    fitted = regressor(oob_score=True, quantiles=True, store=folder).fit(X, y)
    questions = [
        lambda model: model.predict(X),
        lambda model: model.predict(np.tile(X, (20, 1))),  # on threads
        lambda model: model.predict(da.from_array(X, (500, 4))).compute(),
        lambda model: model.apply(X),
        lambda model: model.decision_path(X[:5])[0].toarray(),
        lambda model: model.predict_per_tree(X),
        lambda model: model.predict_quantiles(X[:50]),
        lambda model: model.predict_interval(X[:50]),
        lambda model: daskforest.partial_dependence(model, X[:50], 0).average,
        lambda model: model.oob_prediction_,
        lambda model: model.feature_importances_,
        lambda model: model.estimators_[7].predict(X),
        lambda model: model.estimators_samples_[7],
        lambda model: daskforest.shap_values(model, X[:5]),
        lambda model: daskforest.shap_base_value(model),
        lambda model: daskforest.diagnose(model, X, y).oob_curve,
        lambda model: daskforest.oob_importance(model, X, y).importances,
        lambda model: model._repr_html_().partition("</code>")[2],
    ]
    for model in (fitted, daskforest.load(folder), pickle.loads(pickle.dumps(fitted))):
        assert trees(model) == trees(in_memory)
        assert model.oob_score_ == in_memory.oob_score_
    for question in questions:
        np.testing.assert_array_equal(question(fitted), question(in_memory))


def test_categories_and_labels_come_back(folder):
    frame = pd.DataFrame({"town": RNG.choice(list("abcdefg"), len(X)), "x": X[:, 0]})
    labels = np.where((frame.town < "d") ^ (y > 1), "near", "far")
    model = RandomForestClassifier(5, random_state=0)
    clone(model).set_params(store=folder).fit(frame, labels)
    expected = model.fit(frame, labels).predict(frame)
    np.testing.assert_array_equal(daskforest.load(folder).predict(frame), expected)


def test_neither_a_fit_nor_loading_holds_or_reads_trees(folder, reads):
    model = RandomForestClassifier(8, store=folder, random_state=0).fit(X, np.arange(len(X)) % 2)
    assert len(pickle.dumps(model)) < stored.size_of(model.forest_) / 8
    assert len(daskforest.load(folder)) == 8
    assert reads == []


def test_a_small_forest_is_read_once_however_often_it_is_asked(folder, reads):
    model = RandomForestClassifier(8, store=folder).fit(X, y > 1)
    for feature in 0, 1:
        daskforest.partial_dependence(model, X, feature)
    assert len(reads) == len(set(reads)) == 8


@pytest.mark.usefixtures("small_batches")
def test_out_of_bag_scores_read_each_tree_once(folder, reads):
    RandomForestClassifier(8, store=folder, oob_score=True).fit(X, RNG.integers(9, size=len(X)))
    assert len(reads) == len(set(reads)) == 8


@pytest.mark.usefixtures("small_batches")
def test_save_makes_the_same_file_and_a_store_can_move(folder, tmp_path, in_memory, monkeypatch):
    monkeypatch.setattr("daskforest.storage.container.SPOOL_BYTES", 1000)
    regressor(oob_score=True, quantiles=True, store=folder).fit(X, y)
    daskforest.save(daskforest.load(folder.rename(tmp_path / "moved")), tmp_path / "stored")
    daskforest.save(in_memory, tmp_path / "plain")
    assert (tmp_path / "stored").read_bytes() == (tmp_path / "plain").read_bytes()


@pytest.mark.parametrize("random_state", [0, None])
def test_a_stopped_fit_grows_only_the_rest(folder, monkeypatch, random_state):
    write = Store.write

    def fail_on_the_fourth(*arguments):
        if len(tree_files(folder)) == 3:
            raise KeyboardInterrupt
        write(*arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Store, "write", fail_on_the_fourth)
        regressor(store=folder, random_state=random_state, n_jobs=1).fit(X, y)
    with pytest.raises(ValueError, match=r"has not finished. Run the same fit again"):
        daskforest.load(folder)
    before = files(folder)
    model = regressor(store=folder, random_state=random_state).fit(da.from_array(X, (500, 4)), y)
    assert before.items() < files(folder).items()
    assert trees(model) == trees(regressor(random_state=model.fitted_.seed).fit(X, y))


@pytest.mark.parametrize("damage", ["cut short", "a draft", "another tree", "a flipped bit"])
def test_a_damaged_tree_is_refused_and_grown_again(folder, in_memory, damage):
    regressor(store=folder).fit(X, y)
    victim, other, *_ = tree_files(folder)
    data = victim.read_bytes()
    if damage == "a draft":
        victim.rename(f"{victim}.0123abcd.partial")
    else:
        flipped = data[:-99] + bytes([data[-99] ^ 1]) + data[-98:]
        wrong = {"cut short": data[:-99], "another tree": other.read_bytes()}
        victim.write_bytes(wrong.get(damage, flipped))
    with pytest.raises(ValueError, match=victim.name):
        daskforest.load(folder).predict(X)
    untouched = files(folder)[other]
    assert trees(regressor(store=folder).fit(X, y)) == trees(in_memory)
    assert files(folder)[other] == untouched


def test_a_tree_with_a_valid_checksum_is_still_checked(folder):
    model = regressor(store=folder).fit(X, y)
    store, name = Store.at(folder), tree_files(folder)[0].relative_to(folder).as_posix()
    _, header, (arrays,) = store.read(name)
    arrays["feature"][0] = 99
    store.write(name, header, [arrays])
    with pytest.raises(ValueError, match="unknown feature"):
        model.predict(X)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"X": X[::-1]}, "in X"),
        ({"X": pd.DataFrame(X, columns=list("abcd"))}, "in columns"),
        ({"y": y + 1}, "in y"),
        ({"sample_weight": np.abs(y)}, "in sample_weight"),
        ({"groups": np.arange(len(y)) // 2}, "in groups"),
        ({"max_depth": 3}, "in max_depth"),
        ({"max_samples": 0.5}, "in sampling"),
        ({"random_state": 1}, "in seed"),
        ({"n_estimators": 7}, "with 8 trees"),
        ({"oob_score": False}, "with oob_score=True"),
    ],
)
def test_another_fit_is_refused_and_changes_nothing(folder, change, cause):
    model = regressor(store=folder, oob_score=True).fit(X, y)
    before, expected = files(folder), model.predict(X)
    parameters = {name: value for name, value in change.items() if name in model.get_params()}
    rows = {name: value for name, value in change.items() if name not in parameters}
    with pytest.raises(ValueError, match=f"{cause}.*Nothing was changed"):
        model.set_params(**parameters).fit(**{"X": X, "y": y} | rows)
    assert files(folder) == before
    np.testing.assert_array_equal(model.predict(X), expected)


def test_other_files_are_left_alone(tmp_path):
    (tmp_path / "index").write_text("mine")
    for place in (tmp_path, tmp_path / "index"):
        with pytest.raises(ValueError, match="exists and is not a store"):
            regressor(store=place).fit(X, y)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_of_two_fits_that_start_at_once_the_later_gives_way(folder, monkeypatch):
    store = Store.at(folder)
    first, answers = store.claim({"seed": 1}), iter([[]])
    fit_ids = Store.fit_ids
    monkeypatch.setattr(Store, "fit_ids", lambda self: next(answers, fit_ids(self)))
    with pytest.raises(ValueError, match="Another fit has just taken"):
        store.claim({"seed": 2})
    assert store.fit_ids() == [first]


def test_a_model_never_reads_the_trees_of_a_later_fit(folder):
    model = regressor(store=folder, warm_start=True).fit(X, y)
    shutil.rmtree(folder)
    regressor(store=folder).fit(X, -y)
    with pytest.raises(FileNotFoundError, match="removed or replaced"):
        model.predict(X)
    with pytest.raises(ValueError, match="gone from the store"):
        model.set_params(n_estimators=9).fit(X, y)


@pytest.mark.parametrize("warm_start", [False, True])
def test_more_trees_are_added_to_a_finished_store(folder, in_memory, warm_start):
    earlier = regressor(5, store=folder).fit(X, y)
    before = {path: files(folder)[path] for path in tree_files(folder)}
    daskforest.load(folder).set_params(n_estimators=8, warm_start=warm_start).fit(X, y)
    assert before.items() < files(folder).items()
    assert trees(daskforest.load(folder)) == trees(in_memory)
    assert trees(earlier) == trees(in_memory)[:5]


def test_a_warm_start_keeps_its_store_and_its_rows(folder):
    for before, after in [(None, folder), (folder, None), (folder, folder.parent / "other")]:
        model = regressor(2, store=before).fit(X, y)
        with pytest.raises(ValueError, match="keeps trees where they are"):
            model.set_params(store=after, warm_start=True, n_estimators=3).fit(X, y)
    with pytest.raises(ValueError, match="differs from this one in y"):
        model.set_params(store=folder).fit(X, -y)


def test_the_number_of_trees_can_be_chosen_automatically(folder):
    expected = regressor("auto", max_depth=3).fit(X, y)
    for _ in range(2):
        regressor("auto", max_depth=3, store=folder).fit(X, y)
        assert trees(daskforest.load(folder)) == trees(expected)


@pytest.mark.filterwarnings("ignore")
def test_searches_are_refused(folder):
    with pytest.raises(ValueError, match="Tune with store=None"):
        daskforest.tune(regressor(store=folder), X, y)
    assert not folder.exists()
    with pytest.raises(ValueError, match="search or cross-validation"):
        GridSearchCV(regressor(2, store=folder), {"max_depth": [1, 2]}, cv=2).fit(X, y)


def test_merging_reads_the_trees_if_they_fit(folder, in_memory, monkeypatch):
    models = [regressor(store=folder).fit(X, y), regressor(2, random_state=1).fit(X, y)]
    merged = daskforest.merge(models)
    monkeypatch.setattr(storing, "local_memory", lambda: stored.size_of(models[0].forest_))
    for needs_all in (
        daskforest.to_sklearn,
        lambda m: m.decision_path(X),
        lambda m: daskforest.merge([m]),
    ):
        with pytest.raises(MemoryError, match="enough for 4 of them"):
            needs_all(models[0])
    shutil.rmtree(folder)
    assert (merged.store, trees(merged)) == (None, trees(in_memory) + trees(models[1]))


@pytest.mark.parametrize("limit", [None, "12kB"], ids=["replicated", "sharded"])
def test_workers_write_and_read_the_store(client, folder, in_memory, limit, monkeypatch):
    folder.parent.mkdir()
    monkeypatch.chdir(folder.parent)  # the workers' is another
    rows = da.from_array(X, (500, 4))
    with dask.config.set({"daskforest.task-memory": limit}):
        model = regressor(store=folder.name, oob_score=True).fit(rows, da.from_array(y, 500))
        assert model.plan_.kind == ("sharded" if limit else "replicated")
        np.testing.assert_array_equal(model.predict(rows).compute(), in_memory.predict(X))
    np.testing.assert_array_equal(model.oob_prediction_, in_memory.oob_prediction_)


def test_a_store_that_workers_cannot_reach_is_named(client):
    with pytest.raises(FileNotFoundError, match="every worker reach"):
        regressor(store="memory://only-here").fit(X, y)
    fsspec.filesystem("memory").rm("/only-here", recursive=True)


@pytest.fixture
def s3_options(monkeypatch):
    """A bucket on a local S3 server."""
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    options = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "not-a-real-key",
        "secret": SECRET,
        "client_kwargs": {"region_name": "eu-west-1"},
        "config_kwargs": {"proxies": {}},
    }
    s3 = fsspec.filesystem("s3", **options)
    s3.mkdir("forests")
    yield options
    s3.invalidate_cache()
    s3.rm("forests", recursive=True)  # all of a process's servers share their buckets
    server.stop()


def test_a_store_on_s3(client, s3_options, in_memory):
    mapper = fsspec.get_mapper("s3://forests/a", **s3_options)
    regressor(5, store=mapper).fit(X, y)
    with pytest.raises(ValueError, match="store s3://forests/a holds a fit that differs"):
        regressor(store=mapper).fit(X, -y)
    clone(regressor(store=mapper, oob_score=True)).fit(X, y)
    model = daskforest.load("s3://forests/a", **s3_options)
    assert (trees(model), model.oob_score_) == (trees(in_memory), in_memory.oob_score_)
    np.testing.assert_array_equal(model.predict(da.from_array(X)).compute(), in_memory.predict(X))

    daskforest.save(model, "s3://forests/a.forest", **s3_options)
    assert trees(daskforest.load("s3://forests/a.forest", **s3_options)) == trees(in_memory)
    bucket = Store(mapper.fs, "forests")
    headers = [bucket.read(name)[1] for name in ("a/index", "a.forest")]
    texts = [json.dumps([*headers, Store.at(mapper).recorded_fit()]), repr(model)]
    assert not any(SECRET in text for text in [*texts, model._repr_html_()])
    assert len(mapper.fs.find("forests/a")) == 8 + 2


def test_saving_to_a_path_that_is_also_a_prefix_is_refused(s3_options, in_memory):
    daskforest.save(in_memory, "s3://forests/models/old", **s3_options)
    with pytest.raises(IsADirectoryError, match="forests/models: it is a folder"):
        daskforest.save(in_memory, "s3://forests/models", **s3_options)
    assert fsspec.filesystem("s3", **s3_options).find("forests/models") == ["forests/models/old"]
