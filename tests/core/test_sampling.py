from itertools import pairwise

import numpy as np
import pytest

from daskforest.core.tree.sampling import (
    Population,
    Sampler,
    Sampling,
    measure_classes,
    measure_population,
    out_of_bag_chances,
    weight_unit,
)


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_blocks_draw_their_share_of_the_same_sample(replace, weighted):
    n = 100_000
    weights = np.random.default_rng(0).choice([0, 0.3, 2], n) if weighted else None
    whole, unit = Population(n, weights), weight_unit(2, n)
    sampling = Sampling(60_000, replace, measure_population(whole, replace, unit), unit)
    counts, offset = Sampler(sampling, whole).counts(7), 0
    assert counts.sum() == 60_000
    assert replace or counts.max() == 1
    assert not weighted or not counts[weights == 0].any()
    for start, stop in pairwise([0, 7, 7, 41_000, n]):
        block = Population(stop - start, weights[start:stop] if weighted else None, None, offset)
        np.testing.assert_array_equal(Sampler(sampling, block).counts(7), counts[start:stop])
        offset += measure_population(block, replace, unit)


def test_the_bootstrap_is_multinomial_across_stripes():
    n = 70_001
    sampler = Sampler(Sampling(n, True, n, 1.0), Population(n))
    counts = sampler.counts(range(300))
    np.testing.assert_array_equal(counts[7], sampler.counts(7))
    assert (counts == 0).mean() == pytest.approx(np.exp(-1), abs=0.001)
    early = counts[:, :28_000].sum(1)
    assert early.mean() == pytest.approx(28_000, abs=25)
    assert early.std() == pytest.approx(np.sqrt(n * 0.4 * 0.6), rel=0.15)


@pytest.mark.parametrize(("replace", "shares"), [(True, [1, 0, 2, 5]), (False, [1, 0, 1, 1])])
def test_weights_are_draw_probabilities_only_with_replacement(replace, shares):
    population, unit = Population(4, np.array([0.1, 0, 0.2, 0.5])), weight_unit(0.5, 4)
    sampler = Sampler(
        Sampling(2, replace, measure_population(population, replace, unit), unit), population
    )
    drawn = np.mean([sampler.counts(seed) for seed in range(4000)], axis=0)
    np.testing.assert_allclose(drawn, 2 * np.array(shares) / sum(shares), atol=0.035)


def test_groups_are_drawn_whole():
    groups = np.arange(200) % 21 - 1
    counts = Sampler(Sampling(20, True, 20, 1.0), Population(200, None, groups)).counts(3)
    assert (counts[0], counts[:21].sum()) == (0, 20)
    np.testing.assert_array_equal(counts, counts[groups + 1])


@pytest.mark.parametrize("replace", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_blocks_draw_their_share_of_a_stratified_sample(replace, weighted):
    rng = np.random.default_rng(0)
    classes = rng.choice([0, 2, 3], 80, p=[0.7, 0.2, 0.1])
    weights = rng.choice([0, 1e-9, 0.3, 2], 80) if weighted else None
    whole, unit = Population(80, weights, classes=classes), weight_unit(2, 80)
    sizes = measure_classes(whole, replace, unit, 4)
    sampling = Sampling(17, replace, sizes.sum(), unit, (9, 0, 6, 2), tuple(sizes.tolist()))
    sampler = Sampler(sampling, whole)
    counts = np.array([sampler.counts(seed) for seed in range(1500)])
    assert np.bincount(classes, counts[0]).tolist() == [9, 0, 6, 2]
    np.testing.assert_allclose(
        (counts == 0).mean(axis=0), out_of_bag_chances(sampling, whole), atol=0.05
    )
    offset = np.zeros(4, int)
    for rows in (slice(*ends) for ends in pairwise([0, 1, 4, 50, 80])):
        own_weights = weights[rows] if weighted else None
        block = Population(len(classes[rows]), own_weights, None, tuple(offset), classes[rows])
        np.testing.assert_array_equal(Sampler(sampling, block).counts(7), counts[7, rows])
        offset += measure_classes(block, replace, unit, 4)
