import pickle

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.tree import export_text

import daskforest
from daskforest import RandomForestClassifier, RandomForestRegressor, to_onnx, to_sklearn


def hard_rows(model, X, dtype):
    """X, and copies of its rows with one value on, just over or just under a threshold."""
    rows = [X.astype(dtype), np.full((1, X.shape[1]), np.nan, dtype)]
    for tree in model.forest_.trees:
        finite = np.isfinite(tree.threshold)
        features, splits = tree.feature[tree.is_split][finite], tree.threshold[finite].astype(dtype)
        for values in (splits, np.nextafter(splits, np.inf), np.nextafter(splits, -np.inf)):
            rows.append(np.resize(rows[0], (len(splits), X.shape[1])))
            rows[-1][np.arange(len(splits)), features] = values
    return np.vstack(rows)


def run(exported, inputs):
    onnx.checker.check_model(exported, full_check=True)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def words(y):
    return np.array(["low", "mid", "high"])[np.digitize(y, [7, 12])]


@pytest.mark.parametrize("several_outputs", [False, True])
@pytest.mark.parametrize(
    "name", ["RandomForestClassifier", "RandomForestRegressor", "ExtraTreesRegressor"]
)
def test_scikit_learn_forest_takes_the_same_paths(numbers, name, several_outputs):
    X, y = numbers
    y = np.c_[y, 2 * y] if several_outputs else y
    method = "predict_proba" if "Classifier" in name else "predict"
    model = getattr(daskforest, name)(4, random_state=0)
    model.fit(X, words(y) if "Classifier" in name else y)

    stored = pickle.dumps(to_sklearn(model))
    forest, rows = pickle.loads(stored), hard_rows(model, X, np.float32)

    assert type(forest) is getattr(ensemble, name)
    assert b"daskforest" not in stored
    assert_array_equal(forest.apply(rows), model.apply(rows))
    assert_allclose(getattr(forest, method)(rows), getattr(model, method)(rows))
    assert_allclose(forest.feature_importances_, model.feature_importances_, atol=1e-5)
    assert "feature_0" in export_text(forest.estimators_[0])


def test_scikit_learn_forest_keeps_names_and_labels(table):
    X, y = table[0].drop(columns="wood"), words(table[1])
    model = RandomForestClassifier(3, random_state=0).fit(X, y)
    forest = to_sklearn(model)
    assert list(forest.feature_names_in_) == list("abcd")
    assert_array_equal(forest.predict(X), model.predict(X))


def test_scikit_learn_is_refused_what_it_cannot_hold(table):
    with pytest.raises(ValueError, match="'wood' has categorical splits"):
        to_sklearn(RandomForestRegressor(2, random_state=0).fit(*table))
    X = pd.DataFrame({"stamp": 1_700_000_000 + np.arange(60)})
    with pytest.raises(ValueError, match="'stamp' has thresholds finer than float32"):
        to_sklearn(RandomForestRegressor(2).fit(X, np.arange(60)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_onnx_classifier_agrees_on_missing_values_thresholds_and_infinities(numbers, dtype):
    X, y = numbers[0].astype(np.float64) / 3, words(numbers[1])
    X[:9, 0], X[9:18, 0] = np.inf, -np.inf
    model = RandomForestClassifier(4, random_state=0).fit(X, y)
    rows = hard_rows(model, X, dtype)
    result = run(to_onnx(model, dtype), {"X": rows})
    assert_allclose(result["probabilities"], model.predict_proba(rows), atol=1e-6)
    assert_array_equal(result["label"], model.predict(rows))


@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e12, 100), (0, 1e100), (0, 1e-100)])
def test_onnx_regressor_keeps_its_precision_at_any_scale(numbers, offset, scale):
    X, y = numbers[0].astype(np.float64) + 1_700_000_000, offset + scale * numbers[1]
    model = RandomForestRegressor(4, random_state=0).fit(X, y)
    rows = hard_rows(model, X, np.float64)
    predicted = run(to_onnx(model), {"X": rows})["prediction"]
    assert_allclose(predicted, model.predict(rows), rtol=0, atol=1e-5 * scale)


def test_onnx_takes_text_columns_by_name(table):
    X, y = table
    halves = [X.wood != "ash", X.wood != "oak"]
    parts = [RandomForestRegressor(3, random_state=0).fit(X[rows], y[rows]) for rows in halves]
    X = X.assign(wood=X.wood.replace("fir", "never seen"))
    inputs = {name: X[name].to_numpy(np.float64) for name in "abcd"}
    inputs["wood"] = X.wood.fillna("").to_numpy(object)
    for model in (parts[0], daskforest.merge(parts)):
        assert_allclose(run(to_onnx(model), inputs)["prediction"], model.predict(X), atol=1e-5)


def test_onnx_with_several_outputs(numbers):
    X, y = numbers[0].astype(np.float64), np.c_[numbers[1] > 9, numbers[1] // 8].astype(int)
    model = RandomForestClassifier(4, random_state=0).fit(X, y)
    result = run(to_onnx(model), {"X": X})
    assert_array_equal(np.c_[result["label_0"], result["label_1"]], model.predict(X))
    assert_allclose(result["probabilities_1"], model.predict_proba(X)[1], atol=1e-6)
    model = RandomForestRegressor(4, random_state=0).fit(X, y)
    assert_allclose(run(to_onnx(model), {"X": X})["prediction"], model.predict(X), atol=1e-6)


def test_onnx_trees_that_are_one_leaf():
    model = RandomForestClassifier(2).fit(np.zeros((4, 1)), [True] * 4)
    assert run(to_onnx(model), {"X": np.ones((1, 1))})["label"].tolist() == [True]


def test_onnx_is_refused_what_it_cannot_hold(table):
    X, y = table
    days = pd.date_range("2024-01-01", periods=len(X))
    for rows, labels, message in [
        (X.assign(day=days), y > 9, "'day' is a datetime"),
        (X.rename(columns={"a": "label"}), y > 9, "'label' has the name of an ONNX output"),
        (X, days.to_numpy()[np.arange(len(X)) % 2], "no type for labels"),
    ]:
        with pytest.raises(ValueError, match=message):
            to_onnx(RandomForestClassifier(1).fit(rows, labels))
