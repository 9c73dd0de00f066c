"""Small, awkward, seeded problems for the grower."""

from functools import partial

import numpy as np
import scipy.sparse

from daskforest.core.tree.block import Block, unranked
from daskforest.core.tree.categories import category_codes
from daskforest.core.tree.fit import fit_trees
from daskforest.core.tree.grower import Grower
from daskforest.core.tree.ranking import join_columns, rank_columns
from daskforest.core.tree.recipe import make_recipe
from daskforest.core.tree.sampling import (
    Population,
    Sampler,
    Sampling,
    measure_population,
    weight_unit,
)
from daskforest.core.tree.settings import TreeSettings
from daskforest.core.tree.table import TableShape
from daskforest.graph.threads import map_evenly

CRITERIA = ["gini", "entropy", "squared_error", "poisson", "absolute_error"]


def awkward_features(rng, n, missing=True):
    X = np.c_[
        rng.normal(size=n),
        rng.standard_cauchy(n),
        rng.integers(0, 2, n),
        rng.integers(0, 7, n),
        rng.integers(0, 200, n) * (rng.random(n) < 0.5),
        1.7e9 + rng.integers(0, n, n) * 1e-3,
        np.ones(n),
        rng.choice([-np.inf, 0.0, 1.5, np.inf], n),
        rng.normal(size=n).round(1),
    ]
    if missing:
        X[:, [0, 3]] = np.where(rng.random((n, 2)) < 0.2, np.nan, X[:, [0, 3]])
    return X


def problem(criterion, seed, n, missing=True):
    """(X, y, weights or None, n_classes), varying in kind with the seed."""
    rng = np.random.default_rng(seed)
    X, n_outputs = awkward_features(rng, n, missing), 1 + (seed % 4 == 3)
    signal = np.nan_to_num(X[:, :1]) + X[:, 2:3] + rng.normal(size=(n, n_outputs))
    weights = rng.choice([0, 0.25, 1, 7.5], n) if seed % 3 == 2 else None
    if criterion in ("gini", "entropy"):
        size = [2, 3, 11, 2][seed % 4]
        return X, (signal * size / 3).astype(np.int32) % size, weights, (size,) * n_outputs
    if criterion == "poisson":
        return X, rng.poisson(np.exp(signal / 2)).astype(float), weights, ()
    return X, signal**3 if seed % 2 else signal.round(), weights, ()


def sampler_for(n, weights=None, bootstrap=True):
    population = Population(n, weights)
    unit = 1.0 if weights is None else weight_unit(weights.max(), n)
    return Sampler(
        Sampling(n * bootstrap, True, measure_population(population, True, unit), unit), population
    )


def grow(X, y, settings, sampler=None, seed=0, max_rows=None):
    """One tree. Nodes of more than `max_rows` rows are searched in blocks."""
    return grow_together(X, y, settings, sampler, [seed], max_rows)[0]


def grow_together(X, y, settings, sampler, seeds, max_rows=None, transposed=False):
    sampler, y = sampler or sampler_for(len(y), bootstrap=False), y.reshape(len(y), -1)
    shape = TableShape(*X.shape, y.shape[1], scipy.sparse.issparse(X))
    recipe = make_recipe(sampler.sampling, settings, shape)
    columns, values = (unranked(X), None), []
    if recipe.splitter.is_ranked:
        ranks, *values = rank_columns(X)
        columns = join_columns([ranks])
    block = Block(*columns, category_codes(X, settings), recipe.criterion.encode(y, settings))
    if transposed:
        block = block.with_transpose(settings, partial(map_evenly, n_shares=5, n_jobs=3))
        assert block.by_column or block.by_row, "the table is too small to be copied"
    return fit_trees(Grower(recipe, max_rows), block, sampler, values, seeds)


def trees_under_each_option():
    """A tree for every path through the grower."""
    cases = [(criterion, {}) for criterion in CRITERIA] + [
        ("gini", {"min_samples_leaf": 3, "balance_classes": True, "ccp_alpha": 0.003}),
        ("gini", {"n_categories": (0, 0, 2, 7, 200, 0, 0, 0, 0)}),
        ("gini", {"random_splits": True}),
        ("gini", {"sparse": True}),
        ("squared_error", {"max_leaf_nodes": 9, "min_weight_fraction_leaf": 0.02}),
        ("squared_error", {"monotonic": (1, 0, -1, 0, 0, 0, 0, 0, 0)}),
    ]
    trees = []
    for criterion, options in cases:
        sparse = options.pop("sparse", False)
        for seed in range(2 if "monotonic" in options else 4):
            X, y, weights, n_classes = problem(criterion, seed, 200, missing=not sparse)
            if "n_categories" in options:
                y[X[:, 3] % 3 == 0] = 0
            X = scipy.sparse.csr_array(X) if sparse else X
            settings = TreeSettings(criterion, 3, n_classes, **options)
            trees.append(grow(X, y, settings, sampler_for(200, weights, seed % 2), seed))
    return trees
