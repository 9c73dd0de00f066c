"""A fast wave on a slow one, recovered from 200 noisy points by 300 trees on a local cluster.

python examples/sine.py [PICTURE]
"""

import sys

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster
from matplotlib import pyplot as plt

from daskforest import RandomForestRegressor
from daskforest.inspection.plots import plot_fit


def true_curve(x):
    return np.sin(x / 2) + np.sin(5 * x)


def main(picture="sine.png"):
    rng = np.random.RandomState(42)
    x = 10 * rng.rand(200)
    y = true_curve(x) + 0.3 * rng.randn(200)
    grid = np.linspace(0, 10, 1000)

    with LocalCluster(n_workers=2, dashboard_address="127.0.0.1:0") as cluster, Client(cluster):
        model = RandomForestRegressor(n_estimators=300, random_state=42).fit(x[:, None], y)
        fit = model.predict(da.from_array(grid[:, None], chunks=250)).compute()
    rmse = np.sqrt(np.mean((fit - true_curve(grid)) ** 2))

    figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
    plot_fit(model, x[:, None], y, ax=ax)
    ax.plot(grid, true_curve(grid), "--", color="C1", linewidth=1, label="true curve")
    ax.set(title=f"300 trees: RMSE {rmse:.3f} against the true curve", xlabel="x", ylabel="y")
    ax.legend(loc="lower left")
    figure.savefig(picture)
    print(f"RMSE against the true curve: {rmse:.3f}\nWrote {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])
