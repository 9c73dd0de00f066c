"""Fit and predict beside scikit-learn, scikit-learn-intelex, YDF and onnxruntime.

python benchmarks/forests.py DATA_FOLDER [--shapes] [--only WORD ...]
"""

import argparse
import contextlib
import gc
import time
from statistics import geometric_mean

import numpy as np
from peers import CORES, PEERS, NotOffered, fit_daskforest, load_onnxruntime
from sklearn.metrics import accuracy_score, r2_score
from tables import main_tables, shape_tables

OURS, ONNX = "daskforest", "onnxruntime"
FITTERS = {OURS: fit_daskforest, **PEERS}


def timed(function, *args):
    """The best of up to three calls, or one if it takes over two seconds; and the result."""
    times = []
    while len(times) < 3 and sum(times) < 2:
        gc.collect()
        start = time.perf_counter()
        result = function(*args)
        times.append(time.perf_counter() - start)
    return min(times), result


def measure(table):
    X, y, X_test, y_test = table.split()
    size = min(100_000, 40_000_000 // X.shape[1])
    batch = X_test[np.random.default_rng(0).integers(len(y_test), size=size)]
    if isinstance(X, np.ndarray) and table.X.flags.f_contiguous:
        X, batch = np.asfortranarray(X), np.asfortranarray(batch)
    metric, fit, predict, score = r2_score if table.is_regression else accuracy_score, {}, {}, {}
    for name, fitter in FITTERS.items():
        with contextlib.suppress(NotOffered):
            some = np.linspace(0, len(y) - 1, 300).astype(int)
            fitter(table._replace(n_trees=2), X[some], y[some])(batch[:300])  # imports, kernels
            fit[name], model = timed(fitter, table, X, y)
            score[name] = metric(y_test, model(X_test))
            predict[name], _ = timed(model, batch)
            if name == OURS:
                predict[ONNX], _ = timed(load_onnxruntime(table, model), batch)
    return fit, predict, score


def lead(times, leave_out=()):
    return min(t for name, t in times.items() if name not in (OURS, *leave_out)) / times[OURS]


def cells(values, names, style):
    return " / ".join(format(values[name], style) if name in values else "–" for name in names)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--shapes", action="store_true", help="generated tables of awkward shapes")
    parser.add_argument("--only", nargs="+", default=[""], help="tables whose name holds a word")
    arguments = parser.parse_args()
    tables = shape_tables() if arguments.shapes else main_tables(arguments.folder)

    print(f"{CORES} cores. Each cell: {' / '.join(FITTERS)} (/ {ONNX}).\n")
    print("| Table | Trees | Fit, s | Lead | Predict, ms | Lead | Accuracy or R² |")
    print("|---|--:|---|--:|---|--:|---|")
    leads = []
    for name, make in tables.items():
        if any(word in name for word in arguments.only):
            table = make()
            fit, predict, score = measure(table)
            leads.append((lead(fit), lead(predict), lead(predict, [ONNX])))
            milliseconds = {peer: 1000 * seconds for peer, seconds in predict.items()}
            print(
                f"| {name} | {table.n_trees} | {cells(fit, FITTERS, '.3g')} | {leads[-1][0]:.1f}x "
                f"| {cells(milliseconds, [*FITTERS, ONNX], '.0f')} | {leads[-1][1]:.1f}x "
                f"| {cells(score, FITTERS, '.4f')} |",
                flush=True,
            )
    fit, predict, without = map(geometric_mean, zip(*leads, strict=True))
    print(
        f"\nGeometric means: fit {fit:.2f}x, predict {predict:.2f}x ({without:.2f}x less {ONNX})."
    )


if __name__ == "__main__":
    main()
