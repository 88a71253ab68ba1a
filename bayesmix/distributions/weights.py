"""The default prior of the mixing weights, for components of any distribution."""

import numpy as np

from bayesmix.runtime.arrays import Floats

# Under a flatter Dirichlet prior, one of two overlapping clusters often shrinks to a few rows.
MOST_CONCENTRATION = 4.0
# A cluster this many of each other cluster's standard deviations away needs no such protection.
# A few rows from another's tail can seem that far off, so the standard error of its mean is added.
_DISTINCT = 3.0
# The prior may raise a distinct cluster's weight by this share of itself.
_INFLATION = 0.02


def default_concentration(counts: Floats, means: Floats, covariances: Floats) -> float:
    """The Dirichlet parameter: 4, lowered towards 1 wherever it would inflate a rare, distinct cluster.

    Parameters
    ----------
    counts : (K,)
        The rows in each cluster of a first fit.
    means : (K, d)
    covariances : (K, d, d), or (K, 1, d) for their diagonals

    Returns
    -------
    float

    Examples
    --------
    >>> counts, variances = np.array([190.0, 10.0]), np.ones((2, 1, 1))
    >>> [round(default_concentration(counts, np.array([[0], [gap]]), variances), 2) for gap in (2, 8)]
    [4.0, 1.22]
    """
    distances = np.empty((len(counts), len(counts)))
    for k, covariance in enumerate(covariances):
        gaps = means - means[k]
        scaled = gaps / covariance if len(covariance) == 1 else np.linalg.solve(covariance, gaps.T).T
        distances[k] = (gaps * scaled).sum(axis=1)
    np.fill_diagonal(distances, np.inf)
    # Each unit of concentration adds a row to every cluster, and so about this many to a cluster's share.
    gains = 1 - len(counts) * counts / counts.sum()
    rare = (gains > 0) & (distances.min(axis=0) >= (_DISTINCT + 1 / np.sqrt(np.maximum(counts, 1))) ** 2)
    return float(np.min(1 + _INFLATION * counts[rare] / gains[rare], initial=MOST_CONCENTRATION))
