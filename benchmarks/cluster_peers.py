"""Other forests for Dask, on the letter table in 8 partitions, shuffled and sorted by label.

python benchmarks/cluster_peers.py DATA_FOLDER [--quick]
"""

import argparse
from functools import partial
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import sklearn.ensemble
from cluster import local_cluster, print_table, seconds
from dask_ml.ensemble import BlockwiseVotingClassifier
from distributed import wait
from sklearn.model_selection import train_test_split
from xgboost.dask import DaskXGBRFClassifier

from daskforest import RandomForestClassifier

N_PARTITIONS = 8


def contenders(n_trees, n_features, classes):
    blockwise = sklearn.ensemble.RandomForestClassifier(n_trees, random_state=0)
    return {
        "daskforest": RandomForestClassifier(n_trees, random_state=0),
        # No depth limit or shrinkage, and the same share of features a split.
        "XGBoost DaskXGBRFClassifier (binned; a tree a class)": DaskXGBRFClassifier(
            n_estimators=n_trees,
            max_depth=0,
            min_child_weight=0,
            colsample_bynode=n_features**-0.5,
            subsample=0.632,
            random_state=0,
        ),
        "dask-ml BlockwiseVotingClassifier (a forest a partition)": BlockwiseVotingClassifier(
            blockwise, classes=classes
        ),
    }


def in_partitions(*arrays):
    rows = -(-len(arrays[0]) // N_PARTITIONS)
    kept = [da.from_array(array, (rows, *array.shape[1:])).persist() for array in arrays]
    wait(kept)
    return kept


def measure(model, X, y, X_test, y_test):
    fit = seconds(partial(model.fit, X, y))
    predicted = []
    predict = seconds(lambda: predicted.append(model.predict(X_test).compute()))
    return [f"{fit:.2f}", f"{predict:.2f}", f"{np.mean(predicted[0] == y_test):.3f}"]


def main(folder, n_rows, n_trees):
    frame = pd.read_parquet(folder / "letter.parquet").head(n_rows)
    classes, labels = np.unique(frame.pop("target"), return_inverse=True)
    X, X_test, y, y_test = train_test_split(frame.to_numpy(np.float32), labels, random_state=0)
    models = partial(contenders, n_features=X.shape[1], classes=np.arange(len(classes)))
    orders = {"shuffled": np.arange(len(y)), "sorted by label": np.argsort(y, kind="stable")}
    rows = []
    with local_cluster(2) as cluster, cluster.get_client():
        (lazy_test,) = in_partitions(X_test)
        for model in models(2).values():  # imports and compilation are not timed
            measure(model, *in_partitions(X, y), lazy_test, y_test)
        for order, index in orders.items():
            training = in_partitions(X[index], y[index])
            for name, model in models(n_trees).items():
                rows.append([order, name, *measure(model, *training, lazy_test, y_test)])
    header = ["Rows", f"{n_trees} trees, 2 workers", "Fit (s)", "Predict (s)", "Accuracy"]
    print_table(header, rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds letter.parquet")
    parser.add_argument("--quick", action="store_true", help="tiny inputs, to check that it runs")
    options = parser.parse_args()
    main(options.data, *((1000, 2) if options.quick else (20_000, 20)))
