"""Two noisy moons, told apart by 500 small trees on a local cluster.

python examples/moons.py [PICTURE]
"""

import sys

import dask.array as da
from distributed import Client, LocalCluster
from matplotlib import pyplot as plt
from sklearn.datasets import make_moons
from sklearn.model_selection import train_test_split

from daskforest import RandomForestClassifier
from daskforest.inspection.plots import plot_boundary


def main(picture="moons.png"):
    X, y = make_moons(700, noise=0.30, random_state=42)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=42)

    with LocalCluster(n_workers=2, dashboard_address="127.0.0.1:0") as cluster, Client(cluster):
        model = RandomForestClassifier(n_estimators=500, max_leaf_nodes=16, random_state=42)
        model.fit(da.from_array(X_train, chunks=(175, 2)), y_train)
        accuracy = model.score(da.from_array(X_test), y_test)

    figure, ax = plt.subplots(figsize=(6.4, 4), layout="constrained")
    plot_boundary(model, X, y, ax=ax)
    ax.set_title(f"500 trees of 16 leaves: test accuracy {accuracy:.3f}")
    figure.savefig(picture)
    print(f"Test accuracy: {accuracy:.3f}\nWrote {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
