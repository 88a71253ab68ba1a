"""The marginal likelihood of a partition, in the families whose prior is conjugate."""

from typing import Any

import numpy as np
from scipy.special import gammaln

from bayesmix.distributions.gaussian.family import IDENTITY
from bayesmix.distributions.gaussian.layout import MEAN, SCATTER
from bayesmix.fitting.model import COUNT
from bayesmix.runtime.arrays import Floats


def log_marginal(model: Any, statistics: Floats) -> float | None:
    """Up to a constant that is the same for all partitions of all rows. None in the other families."""
    family, (lines, d) = model.family, model.prior_scatter.shape
    if family.shape not in (IDENTITY, family.volume) or family.orientation not in (IDENTITY, family.shape):
        return None
    counts, gaps = statistics[:, COUNT, 0], statistics[:, MEAN] - model.prior_mean
    pulls = model.shrinkage / (model.shrinkage + counts)
    outer = gaps[:, None] * (gaps[:, :, None] if lines > 1 else gaps[:, None])
    scatters = statistics[:, SCATTER:] + model.prior_scatter + (pulls * counts)[:, None, None] * outer
    halves = (counts + model.prior_count) / 2
    if family.shared:
        scatters, halves = scatters.sum(axis=0, keepdims=True), halves.sum(keepdims=True)
    if family.shape == IDENTITY:
        integrals = gammaln(halves * d) - halves * d * np.log(scatters.sum(axis=(1, 2)) / 2)
    elif lines == 1:
        integrals = d * gammaln(halves) - halves * np.log(scatters / 2).sum(axis=(1, 2))
    else:
        integrals = gammaln(halves[:, None] - np.arange(d) / 2).sum(axis=1)
        integrals -= halves * np.linalg.slogdet(scatters / 2)[1]
    return float(integrals.sum() + d / 2 * (np.log(pulls) - counts * np.log(2 * np.pi)).sum())
