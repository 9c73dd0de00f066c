"""Fit and predict beside scikit-learn, scikit-learn-intelex, YDF and onnxruntime.

    python benchmarks/forests.py DATA_FOLDER [--sets SET ...] [--peers PEER ...] [--only WORD ...]

The sets are main, shapes, wider and held-out. `--peers intelex exported` is several times quicker
than the default: intelex is nearly always the fastest peer at fit, and "exported" is
scikit-learn predicting with daskforest's forest. All peers fit a table that no named one can.
"""

import argparse
import contextlib
import gc
import time
from functools import partial
from statistics import geometric_mean

import numpy as np
from peers import CORES, PEERS, RUNNERS, NotOffered, fit_daskforest
from sklearn.metrics import accuracy_score, r2_score
from tables import held_out_tables, main_tables, shape_tables, wider_tables

from daskforest.core.tree.grower import SMALL_TABLE

OURS = "daskforest"
FITTERS = {OURS: fit_daskforest, **PEERS}


def timed(call):
    gc.collect()
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def best_times(calls, so_far, seconds):
    """By name. The calls take turns, so that a machine whose speed drifts slows them all alike.

    `so_far` has the times of a first round. Up to six more follow, until they have taken `seconds`.
    """
    times = {name: [first] for name, first in so_far.items()}
    for _ in range(6):
        if sum(map(sum, times.values())) >= seconds:
            break
        for name, call in calls.items():
            times[name].append(timed(call)[0])
    return {name: min(each) for name, each in times.items()}


class Trial:
    """One table's times and scores, by library."""

    def __init__(self, table, seconds):
        self.table, self.seconds = table, seconds
        self.X, self.y, self.X_test, self.y_test = table.split()
        size = min(100_000, 40_000_000 // self.X.shape[1])
        self.batch = self.X_test[np.random.default_rng(0).integers(len(self.y_test), size=size)]
        if isinstance(self.X, np.ndarray) and table.X.flags.f_contiguous:
            self.X, self.batch = np.asfortranarray(self.X), np.asfortranarray(self.batch)
        self.fit, self.predict, self.score = {}, {}, {}
        self._fits, self._predictions = {}, {}

    def run(self, peers):
        ours = self._fit_and_predict(OURS)
        for name in peers:
            with contextlib.suppress(NotOffered):
                if name in RUNNERS:
                    self._time_prediction(name, RUNNERS[name](self.table, ours))
                else:
                    self._fit_and_predict(name)
        if len(self.fit) == 1:
            for name in PEERS:
                with contextlib.suppress(NotOffered):
                    self._fit_and_predict(name)
        self.fit = best_times(self._fits, self.fit, self.seconds)
        self.predict = best_times(self._predictions, self.predict, self.seconds)

    def _fit_and_predict(self, name):
        fitter, table = FITTERS[name], self.table
        some = np.linspace(0, len(self.y) - 1, 300).astype(int)
        warm_up = fitter(table, self.X[some], self.y[some])  # imports, kernels
        if name == OURS and len(self.y) > SMALL_TABLE:  # large nodes have kernels of their own
            fitter(table._replace(n_trees=1), self.X, self.y)
        warm_up(self.batch[:300])
        warm_up(self.batch)  # many rows have a kernel of their own
        self._fits[name] = partial(fitter, table, self.X, self.y)
        self.fit[name], model = timed(self._fits[name])
        if name == OURS:
            first, _ = timed(partial(model, self.batch))
            second, _ = timed(partial(model, self.batch))
            self.first_over_second = first / second
        self._time_prediction(name, model)
        metric = r2_score if table.is_regression else accuracy_score
        self.score[name] = metric(self.y_test, model(self.X_test))
        return model

    def _time_prediction(self, name, model):
        self._predictions[name] = partial(model, self.batch)
        self.predict[name], _ = timed(self._predictions[name])


def lead(times):
    return min(seconds for name, seconds in times.items() if name != OURS) / times[OURS]


def cells(values, names, style):
    return " / ".join(format(values[name], style) if name in values else "–" for name in names)


def report(tables, peers, seconds):
    print("| Table | Trees | Fit, s | Lead | Predict, ms | Lead | First call | Accuracy or R² |")
    print("|---|--:|---|--:|---|--:|--:|---|")
    fitters = [OURS, *(name for name in PEERS if name in peers)]
    ratios = []
    for name, make in tables.items():
        trial = Trial(make(), seconds)
        trial.run(peers)
        ratios.append((lead(trial.fit), lead(trial.predict), trial.first_over_second))
        shown = fitters
        if not trial.fit.keys() <= set(fitters):
            shown = list(FITTERS)
            name += f" ({' / '.join(shown)})"
        predictors = [*shown, *(name for name in RUNNERS if name in peers)]
        milliseconds = {peer: 1000 * seconds for peer, seconds in trial.predict.items()}
        print(
            f"| {name} | {trial.table.n_trees} | {cells(trial.fit, shown, '.3g')} "
            f"| {lead(trial.fit):.1f}x | {cells(milliseconds, predictors, '.0f')} "
            f"| {lead(trial.predict):.1f}x | {trial.first_over_second:.2f}x "
            f"| {cells(trial.score, shown, '.4f')} |",
            flush=True,
        )
    fit, predict, first = map(geometric_mean, zip(*ratios, strict=True))
    print(f"\nGeometric means: fit {fit:.2f}x, predict {predict:.2f}x, first call {first:.2f}x.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument(
        "--sets", nargs="+", default=["main"], choices=["main", "shapes", "wider", "held-out"]
    )
    parser.add_argument(
        "--peers", nargs="+", default=[*PEERS, "onnxruntime"], choices=[*PEERS, *RUNNERS]
    )
    parser.add_argument("--only", nargs="+", default=[""], help="tables whose name holds a word")
    parser.add_argument("--seconds", type=float, default=6, help="after which no round starts")
    arguments = parser.parse_args()
    sets = {
        "main": main_tables(arguments.folder),
        "shapes": shape_tables(),
        "wider": wider_tables(),
        "held-out": held_out_tables(),
    }
    peers = [name for name in [*PEERS, *RUNNERS] if name in arguments.peers]
    print(f"{CORES} cores. Each cell: {' / '.join([OURS, *peers])}.")
    print("First call: daskforest's first prediction with a model, over its second.")
    for title in arguments.sets:
        wanted = [name for name in sets[title] if any(word in name for word in arguments.only)]
        if wanted:
            print(f"\n### {title}\n")
            gc.freeze()  # or each collection would take longer than a small table's fit
            report({name: sets[title][name] for name in wanted}, peers, arguments.seconds)


if __name__ == "__main__":
    main()
