"""Simulated methylation, and its likelihood by SciPy."""

import numpy as np
from scipy import stats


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


def joint_log_densities(X, weights, alpha, beta):
    """log(weight x density) of the observed cells, (n, K)."""
    return np.log(weights) + np.nansum(stats.beta.logpdf(X[:, None], alpha, beta), axis=2)


def scipy_shapes(X):
    """Each column's maximum likelihood α and β, (2, d)."""
    return np.array([stats.beta.fit(x[~np.isnan(x)], floc=0, fscale=1)[:2] for x in X.T]).T
