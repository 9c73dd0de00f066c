"""Each library behind one interface: `fit(table, X, y)` returns a function that predicts."""

import os
import warnings

import numpy as np
import scipy.sparse
from sklearn import ensemble

import daskforest

CORES = len(os.sched_getaffinity(0))


class NotOffered(Exception):
    """The library cannot do this case with its own code."""


def settings_for(table):
    p = table.X.shape[1]
    if table.default_settings:
        return {"max_features": int(0.7 * p), "min_samples_split": 6, "min_samples_leaf": 1}
    k, leaf = (max(1, p // 3), 5) if table.is_regression else (int(np.sqrt(p)), 1)
    leaf = table.min_samples_leaf or leaf
    return {"max_features": k, "min_samples_split": 2, "min_samples_leaf": leaf}


def _fit_estimator(module, table, X, y):
    forest = module.RandomForestRegressor if table.is_regression else module.RandomForestClassifier
    return forest(table.n_trees, **settings_for(table), n_jobs=CORES, random_state=0).fit(X, y)


def fit_daskforest(table, X, y):
    return _fit_estimator(daskforest, table, X, y).predict


def fit_sklearn(table, X, y):
    return _fit_estimator(ensemble, table, X, y).predict


def fit_intelex(table, X, y):
    import sklearnex.ensemble

    if scipy.sparse.issparse(X) or np.isnan(X[:1000]).any():
        raise NotOffered
    with warnings.catch_warnings(action="ignore"):
        model = _fit_estimator(sklearnex.ensemble, table, X, y)
    if not hasattr(model, "_onedal_estimator"):  # it fell back to scikit-learn
        raise NotOffered
    return model.predict


def fit_ydf(table, X, y):
    import ydf

    if scipy.sparse.issparse(X) or table.default_settings:  # it has no min_samples_split
        raise NotOffered
    settings = settings_for(table)
    model = ydf.RandomForestLearner(
        label="y",
        task=ydf.Task.REGRESSION if table.is_regression else ydf.Task.CLASSIFICATION,
        num_trees=table.n_trees,
        num_candidate_attributes=settings["max_features"],
        min_examples=settings["min_samples_leaf"],
        max_depth=-1,
        winner_take_all=False,
        compute_oob_performances=False,
        num_threads=CORES,
    ).train({"x": X, "y": y}, verbose=0)

    def predict(X):
        try:
            values = model.predict({"x": X}, num_threads=CORES)
        except ValueError as error:  # its fast engine cannot hold large trees
            raise NotOffered from error
        if table.is_regression:
            return values
        classes = np.array(model.label_classes(), int)
        return classes[values.argmax(1) if values.ndim == 2 else (values > 0.5).astype(int)]

    return predict


def load_onnxruntime(table, predict):
    """It does not train, so it runs the forest that daskforest grew."""
    import onnxruntime

    if scipy.sparse.issparse(table.X):
        raise NotOffered
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = CORES
    graph = daskforest.to_onnx(predict.__self__).SerializeToString()
    session = onnxruntime.InferenceSession(graph, options)
    (feed,) = session.get_inputs()
    dtype = np.float64 if "double" in feed.type else np.float32
    return lambda X: session.run(None, {feed.name: np.ascontiguousarray(X, dtype)})[0]


def load_sklearn(table, predict):
    """scikit-learn's prediction without the wait for its fit."""
    return daskforest.to_sklearn(predict.__self__).set_params(n_jobs=CORES).predict


PEERS = {"scikit-learn": fit_sklearn, "intelex": fit_intelex, "YDF": fit_ydf}
RUNNERS = {"onnxruntime": load_onnxruntime, "exported": load_sklearn}  # of daskforest's forest
