import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal, assert_equal
from sklearn.exceptions import NotFittedError
from sklearn.metrics import max_error

import daskforest
from daskforest import ExtraTreesRegressor, RandomForestClassifier, RandomForestRegressor
from daskforest.io import model_file

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def reloaded(tmp_path):
    def reloaded(model):
        daskforest.save(model, tmp_path / "model")
        return daskforest.load(tmp_path / "model")

    return reloaded


@pytest.fixture(scope="module")
def model(table):
    return RandomForestRegressor(3, random_state=0).fit(*table)


def test_loaded_model_knows_all_that_the_fitted_one_did(table, reloaded):
    X, y = table
    X = X.assign(day=pd.date_range("2024-01-01", periods=len(X)))
    given = {"sample_weight": np.arange(len(y)) % 3 + 0.5, "groups": np.arange(len(y)) // 2}
    model = RandomForestRegressor(30, oob_score=True, quantiles=True, random_state=0)
    model.fit(X, pd.Series(y, name="price"), **given)

    loaded = reloaded(model)

    assert loaded.get_params() == model.get_params()
    assert loaded.forest_.trees == model.forest_.trees
    for name in ("schema", "settings", "seed", "plan", "too_fine", "oob_score", "extras"):
        assert getattr(loaded.fitted_, name) == getattr(model.fitted_, name)
    for name in ("target", "sample_record"):
        assert_equal(vars(getattr(loaded.fitted_, name)), vars(getattr(model.fitted_, name)))
    assert_array_equal(loaded.predict(X), model.predict(X))
    assert_array_equal(loaded.oob_prediction_, model.oob_prediction_)
    assert_array_equal(loaded.predict_quantiles(X, [0.1]), model.predict_quantiles(X, [0.1]))
    assert_equal(loaded.estimators_samples_, model.estimators_samples_)
    assert_array_equal(loaded.predict_interval(X), model.predict_interval(X))
    assert len(vars(model.fitted_)) == 13, "a new field of Fitted needs a place in the file"


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "ja", "né"]),
        np.array(["no", "", "是"], object),
        np.array([True, False]),
        np.array([2**62 + 1, -1]),
        np.array([1.0, 2.0], np.float32),
        np.array(["2024-01-01", "2020-02-02"], "datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_keep_their_type(numbers, labels, reloaded):
    X, y = numbers[0], np.resize(labels, 300)
    model = RandomForestClassifier(2, random_state=0).fit(X, y)
    assert_array_equal(reloaded(model).predict(X), model.predict(X), strict=True)


def test_several_outputs_with_class_weights(numbers, reloaded):
    X, y = numbers[0], np.c_[numbers[1] > 9, numbers[1] // 8].astype(int)
    weights = [{np.int64(0): 2.5, 1: 1}, dict.fromkeys(np.unique(y[:, 1]), 1)]
    model = RandomForestClassifier(2, class_weight=weights, random_state=0).fit(X, y)
    loaded = reloaded(model)
    assert loaded.class_weight == weights
    assert_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_code_and_generators_are_stored_as_what_they_gave(numbers, reloaded):
    model = ExtraTreesRegressor(30, bootstrap=True, oob_score=max_error)
    loaded = reloaded(model.set_params(random_state=np.random.RandomState(0)).fit(*numbers))
    assert (loaded.oob_score, loaded.oob_score_) == (True, model.oob_score_)
    assert loaded.fit(*numbers).forest_.trees == model.forest_.trees


def test_warm_start_goes_on_after_loading(table, model, reloaded):
    grown = reloaded(model).set_params(warm_start=True, n_estimators=5).fit(*table)
    assert grown.forest_.trees == RandomForestRegressor(5, random_state=0).fit(*table).forest_.trees


def test_chain_thousands_deep(reloaded):
    X, y = np.arange(3000)[:, None], np.arange(3000) % 2
    model = RandomForestClassifier(1, bootstrap=False).fit(X, y)
    assert reloaded(model).score(X, y) == 1


def test_arrays_that_compress_to_almost_nothing(reloaded):
    X, weights = np.zeros((200_000, 1)), np.full(200_000, 2.0)
    model = RandomForestRegressor(1).fit(X, X[:, 0], weights)
    assert_array_equal(reloaded(model).fitted_.sample_record.weights, weights)


def test_url(model):
    daskforest.save(model, "memory://models/one")
    assert daskforest.load("memory://models/one").forest_.trees == model.forest_.trees


def test_same_model_same_bytes_in_a_new_process(model, tmp_path):
    daskforest.save(model, tmp_path / "first")
    code = "import daskforest as d; d.save(d.load('first'), 'second')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


@pytest.mark.parametrize("fault", [OSError("disk full"), KeyboardInterrupt()])
def test_failed_save_leaves_the_earlier_file_whole(model, tmp_path, monkeypatch, fault):
    def fail_halfway(file, *_):
        file.write(b"half")
        raise fault

    (tmp_path / "model").write_bytes(b"earlier")
    monkeypatch.setattr(model_file, "write_container", fail_halfway)
    with pytest.raises(type(fault)):
        daskforest.save(model, tmp_path / "model")
    assert {p.name: p.read_bytes() for p in tmp_path.iterdir()} == {"model": b"earlier"}


def test_saving_again_keeps_permissions_and_links(model, tmp_path):
    (tmp_path / "private").touch(mode=0o600)
    (tmp_path / "link").symlink_to("private")
    daskforest.save(model, tmp_path / "link")
    assert (tmp_path / "link").is_symlink()
    assert stat.S_IMODE((tmp_path / "private").stat().st_mode) == 0o600
    assert len(daskforest.load(tmp_path / "private")) == 3


def test_what_cannot_be_saved(model, tmp_path):
    with pytest.raises(NotFittedError):
        daskforest.save(RandomForestRegressor(), tmp_path / "model")
    with pytest.raises(TypeError, match="got a str"):
        daskforest.save("model", model)
    with pytest.raises(OSError, match="folder does not exist"):
        daskforest.save(model, tmp_path / "absent" / "model")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a regular file"):
        daskforest.save(model, tmp_path / "pipe")


def test_files_of_format_version_1_still_predict_what_they_did():
    days = pd.to_datetime(["2024-01-05", "2024-03-01", None])
    X = pd.DataFrame({"size": [1.0, np.nan, 11.0], "wood": ["ash", "elm", "fir"], "day": days})

    model = daskforest.load(FIXTURES / "regressor-1.forest")
    assert model.predict(X).tolist() == [15.560016025641024, 6.339779968140182, 14.882528908999497]
    assert model.predict_quantiles(X, [0.5]).tolist() == [[14.5], [7.25], [12.5]]
    assert model.oob_score_ == 0.8526808635344805

    model = daskforest.load(FIXTURES / "classifier-1.forest")
    assert model.predict(X).tolist() == ["dear", "cheap", "cheap"]
    assert model.class_weight == {"cheap": 2, "dear": 1}
