"""Simulated data and slow, plain oracles."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score


def blobs(sizes=(60, 40, 30), d=3, gap=6.0, seed=1):
    """Rows and labels of correlated Gaussian groups, whose centres lie about `gap` apart."""
    random = np.random.default_rng(seed)
    groups = []
    for k, size in enumerate(sizes):
        root = np.linalg.qr(random.standard_normal((d, d)))[0] * random.uniform(0.5, 1.2, d)
        centre = gap * np.eye(d)[k % d] * (1 + k // d)
        groups.append(centre + random.standard_normal((size, d)) @ root.T)
    return np.vstack(groups), np.repeat(np.arange(len(sizes)), sizes)


def same_partition(labels, others):
    return adjusted_rand_score(labels, others) == 1


def joint_log_densities(X, weights, means, covariances):
    """log(weight x density) by SciPy, (n, K)."""
    parts = zip(weights, means, covariances, strict=True)
    return np.column_stack([np.log(w) + multivariate_normal(m, c).logpdf(X) for w, m, c in parts])


def log_likelihood(X, weights, means, covariances):
    return logsumexp(joint_log_densities(X, weights, means, covariances), axis=1).sum()


def obeys(covariances, family):
    """Whether (..., K, d, d) covariances have the volumes, shapes and orientations of a family."""

    def equal(values, axis):
        return np.allclose(values, values.take([0], axis), rtol=1e-7, atol=1e-7)

    values = np.linalg.eigvalsh(covariances)
    volumes = np.exp(np.log(values).mean(axis=-1, keepdims=True))
    unit = covariances / volumes[..., None]
    first = unit[..., :1, :, :]
    volume, shape, orientation = family.ljust(3, "I")
    return (
        (volume == "V" or equal(np.log(volumes), -2))
        and (shape != "I" or np.allclose(values, volumes))
        and (shape != "E" or (equal(values / volumes, -2) if orientation == "V" else equal(unit, -3)))
        and (orientation != "I" or np.allclose(unit, unit * np.eye(unit.shape[-1])))
        and (orientation != "E" or np.allclose(unit @ first, first @ unit, atol=1e-7))
    )
