"""Simulated methylation, and its likelihood by SciPy."""

import numpy as np
import pandas as pd
from scipy import special, stats


def methylation(sizes=(30, 20, 12), d=60, changed=0.3, missing=0.0, seed=0):
    """Beta values and labels of groups that each have their own mean at a share of the probes."""
    random = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(sizes)), sizes)
    common, own = random.uniform(0.05, 0.95, d), random.uniform(0.05, 0.95, (len(sizes), d))
    means = np.where(random.random(own.shape) < changed, own, common)[labels]
    precisions = random.uniform(10, 60, d)
    X = random.beta(means * precisions, (1 - means) * precisions)
    X[random.random(X.shape) < missing] = np.nan
    return X, labels


def _profiles(random, *shape):
    return random.beta(0.6, 0.6, shape).clip(0.03, 0.97)


def _measured(random, means, precision=200):
    return random.beta(means * precision, (1 - means) * precision)


def independent(random, n, d):
    return _measured(random, np.tile(_profiles(random, d), (n, 1)), random.uniform(10, 60, d))


def blocks(random, n, d):
    """One population whose probes move together in up to 20 blocks."""
    k = random.integers(3, 21)
    shifts = 0.7 * random.normal(size=(n, k))[:, np.arange(d) * k // d]
    return _measured(random, special.expit(random.normal(0, 1.5, d) + shifts).clip(0.005, 0.995), 100)


def blend(random, n, d):
    """One population, in which each sample is a blend of two profiles."""
    shares = random.normal(0.6, 0.08, n)
    return _measured(random, np.c_[shares, 1 - shares] @ _profiles(random, 2, d))


def cell_mixture(random, n, d):
    """One population, with six types of cell in about the shares that blood has."""
    return _measured(random, random.dirichlet([18, 5, 3, 2, 1.5, 1], n) @ _profiles(random, 6, d))


def sequenced(random, means, depths):
    """Ratios and coverage, with each sample read to about its own depth."""
    coverage = random.poisson(np.asarray(depths)[:, None], means.shape).clip(1)
    return random.binomial(coverage, _measured(random, means, 50)) / coverage, coverage


def diluted_subtypes(random, d=1000):
    """Beta values, labels and purity of three subtypes, each diluted by one normal profile."""
    labels, purity = np.repeat([0, 1, 2], [40, 35, 25]), random.beta(7, 3, (100, 1))
    normal, tumour = _profiles(random, 2, d)
    subtypes = np.where(random.random((3, d)) < 0.1, _profiles(random, 3, d), tumour)
    return _measured(random, purity * subtypes[labels] + (1 - purity) * normal, 50), labels, purity[:, 0]


def colon(shared):
    """TCGA's colon samples, and which of them are normal."""
    X = pd.read_csv(shared / "data" / "colon_beta.csv.gz", index_col=0).T
    groups = pd.read_csv(shared / "data" / "colon_samples.csv", index_col=0)["group"]
    return X, (groups[X.index] == "normal").to_numpy()


def exceptions(labels, truth):
    """How many samples differ from the majority of their class."""
    return len(labels) - pd.crosstab(labels, truth).max(axis=1).sum()


def joint_log_densities(X, weights, alpha, beta):
    """log(weight x density) of the observed cells, (n, K)."""
    return np.log(weights) + np.nansum(stats.beta.logpdf(X[:, None], alpha, beta), axis=2)


def scipy_shapes(X):
    """Each column's maximum likelihood α and β, (2, d)."""
    return np.array([stats.beta.fit(x[~np.isnan(x)], floc=0, fscale=1)[:2] for x in X.T]).T
