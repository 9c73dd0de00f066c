"""Weighted medians of every prefix or suffix of a sequence."""

import numpy as np

from daskforest.core.jit import compiled_as


def _subtract_deviations(
    ordered: tuple,
    slots: np.ndarray,
    n: int,
    prefixes: bool,
    links: np.ndarray,
    costs: np.ndarray,
    medians: np.ndarray,
) -> None:
    # Items leave a sorted, linked list one by one, so the median only ever moves a little.
    values, weights = ordered
    weight = moment = weight_below = moment_below = median = 0
    for slot in range(n + 1):
        links[0, slot], links[1, slot] = slot - 1, slot + 1
    for slot in range(n):
        weight, moment = weight + weights[slot], moment + weights[slot] * values[slot]
    for turn in range(n - 1):
        split = n - 2 - turn if prefixes else turn
        slot = slots[split + prefixes] + 0  # signed, like the other places
        before, after, w = links[0, slot], links[1, slot], weights[slot]
        links[0, after], links[1, before] = before, after  # -1 is a spare place
        weight, moment = weight - w, moment - w * values[slot]
        w *= slot < median
        weight_below, moment_below = weight_below - w, moment_below - w * values[slot]
        median = after if slot == median else median
        while 2 * weight_below >= weight:
            median = links[0, median]
            weight_below -= weights[median]
            moment_below -= weights[median] * values[median]
        while 2 * (weight_below + weights[median]) < weight:
            weight_below += weights[median]
            moment_below += weights[median] * values[median]
            median = links[1, median]
        costs[split] -= moment - 2 * moment_below - values[median] * (weight - 2 * weight_below)
        medians[split] = values[median]


@compiled_as(_subtract_deviations)
def subtract_deviations(
    ordered: tuple,
    slots: np.ndarray,
    n: int,
    prefixes: bool,
    links: np.ndarray,
    costs: np.ndarray,
    medians: np.ndarray,
) -> None:
    """For each split of a sequence, find the lower median of the part before it (or after it), and
    subtract the weighted absolute deviation from that from `costs`.

    `ordered` is (values, weights) sorted by value; `slots` are the sequence's places in them.
    """
    values, weights = ordered[0][:n], ordered[1][:n]
    in_prefix = np.argsort(slots[:n]) <= np.arange(n - 1)[:, None]
    held = weights * (in_prefix == prefixes)
    running = held.cumsum(1)
    medians[: n - 1] = found = values[(2 * running >= running[:, -1:]).argmax(1)]
    costs[: n - 1] -= (held * np.abs(values - found[:, None])).sum(1)
