"""A slow, obvious CART that shares no code with the package."""

import numpy as np


def weighted_median(y, w):
    order = np.argsort(y)
    y, running = y[order], np.cumsum(w[order])
    half = running[-1] / 2
    return (y[running >= half][0] + y[running > half][0]) / 2


def cost(criterion, y, w):
    """Weight times impurity, averaged over the outputs."""
    return np.mean([_output_cost(criterion, column, w) for column in y.T])


def _output_cost(criterion, y, w):
    if criterion in ("gini", "entropy"):
        shares = np.array([w[y == label].sum() for label in np.unique(y)]) / w.sum()
        impurity = 1 - shares @ shares if criterion == "gini" else -shares @ np.log2(shares)
        return w.sum() * impurity
    if criterion == "absolute_error":
        return w @ np.abs(y - weighted_median(y, w))
    mean = np.average(y, weights=w)
    if criterion == "squared_error":
        return w @ (y - mean) ** 2
    return w[y > 0] @ (y[y > 0] * np.log(y[y > 0] / mean)) if mean else 0.0


def value(criterion, y, w, n_classes):
    if n_classes:
        shares = [np.bincount(labels, w, size) for labels, size in zip(y.T, n_classes, strict=True)]
        return np.concatenate(shares) / w.sum()
    if criterion == "absolute_error":
        return np.array([weighted_median(column, w) for column in y.T])
    return np.average(y, axis=0, weights=w)


def every_split(x):
    """Each way to part the rows by one feature, as a mask of the left side."""
    missing = np.isnan(x)
    for limit in np.unique(x[~missing]):
        yield x <= limit
        if missing.any():
            yield (x <= limit) | missing


def best_gain(criterion, X, y, w, min_rows=1):
    """The best gain of any split, or None if no split is allowed."""
    whole, gains = cost(criterion, y, w), []
    for left in (left for x in X.T for left in every_split(x)):
        if min(left.sum(), (~left).sum()) < min_rows:
            continue
        if criterion == "poisson" and not (y[left].any(0) & y[~left].any(0)).all():
            continue
        sides = cost(criterion, y[left], w[left]) + cost(criterion, y[~left], w[~left])
        gains.append(whole - sides)
    return max(gains, default=None)


def as_seen_by(tree, X):
    """X with each ordered feature's codes replaced by their positions."""
    X = np.array(X, np.float64)
    for feature, positions in tree.category_orders().items():
        present = ~np.isnan(X[:, feature])
        X[present, feature] = positions[X[present, feature].astype(int)]
    return X


def rows_by_node(tree, X):
    """The rows of X that pass through each node."""
    X, members, split = as_seen_by(tree, X), [np.arange(len(X))], 0
    for node, feature in enumerate(tree.feature):
        if feature >= 0:
            x = X[members[node], feature]
            left = np.where(np.isnan(x), tree.missing_left[split], x <= tree.threshold[split])
            members += [members[node][left], members[node][~left]]
            split += 1
    return members


def leaves(tree, X):
    reached = np.zeros(len(X), int)
    for node, rows in enumerate(rows_by_node(tree, X)):
        reached[rows] = node
    return reached
