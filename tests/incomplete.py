"""Rows with missing cells or outliers, and plain oracles for them."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal


def punched(X, share, seed=0):
    """A copy with about that share of its cells missing."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def with_outliers(X, labels, count, seed=0):
    """The rows and `count` more, labelled -1, uniform over a box that reaches 3 beyond them."""
    outliers = np.random.default_rng(seed).uniform(X.min(axis=0) - 3, X.max(axis=0) + 3, (count, X.shape[1]))
    return np.vstack([X, outliers]), np.r_[labels, np.full(count, -1)]


def marginal_joint(X, fit):
    """log(weight x density of the observed cells) by SciPy, for each row and component."""
    out = np.tile(np.log(fit.weights_), (len(X), 1))
    patterns, which = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    for index, seen in enumerate(patterns):
        rows = which == index
        for k, (mean, covariance) in enumerate(zip(fit.means_, fit.covariances_, strict=True)):
            if seen.any():
                marginal = multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)])
                out[rows, k] += marginal.logpdf(X[rows][:, seen])
        if fit.noise:
            out[rows, -1] -= np.log(np.ptp(fit.noise_box_, axis=0)[seen]).sum()
    return out


def marginal_log_densities(X, fit):
    return logsumexp(marginal_joint(X, fit), axis=1)


def completed(X, mean, covariance):
    """Each row's mean, (n, d), and covariance, (n, d, d), given its observed cells, by regression."""
    means, spreads = X.copy(), np.zeros((len(X), *covariance.shape))
    for row, x in enumerate(X):
        gone, seen = np.isnan(x), ~np.isnan(x)
        slopes = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[np.ix_(seen, gone)]).T
        means[row, gone] = mean[gone] + slopes @ (x[seen] - mean[seen])
        block = np.ix_(gone, gone)
        spreads[row][block] = covariance[block] - slopes @ covariance[np.ix_(seen, gone)]
    return means, spreads
