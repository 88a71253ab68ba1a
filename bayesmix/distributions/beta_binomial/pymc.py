"""The beta-binomial likelihood of a PyMC model."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesmix.data.coverage import COVERAGE_BITS, RATIO_BITS, RATIO_SHIFT, UNITS, counts_of
from bayesmix.fitting.model import Mixing
from bayesmix.graphs.rows import mixture_rows


def declare_rows(mixing: Mixing, weights: Any, alpha: Any, beta: Any, **rows: Any) -> Any:
    """Declare the observed cells. Predictive draws are ratios, at the observed coverage."""
    coverage = counts_of(rows["observed"])[1]

    def log_densities(weights: Any, cells: Any, alpha: Any, beta: Any) -> Any:
        whole = pt.where(cells < np.inf, cells, 0.0)[:, None] * UNITS
        reads = whole % 2.0**COVERAGE_BITS
        some = pt.round(pt.floor(whole / 2.0**RATIO_SHIFT) * reads / 2.0**RATIO_BITS)
        counts = pm.BetaBinomial.dist(alpha, beta, reads.astype("int64"))
        logs = pm.logp(counts, some.astype("int64")).sum(axis=2)
        return pt.logsumexp(logs + pt.log(weights), axis=1)

    def draw(labels: Any, alpha: Any, beta: Any) -> Any:
        counts = pm.Binomial.dist(coverage, pm.Beta.dist(alpha[labels], beta[labels]))
        return counts / np.where(coverage > 0, coverage, np.nan)

    return mixture_rows(mixing, weights, [(alpha, "kd"), (beta, "kd")], log_densities, draw, **rows)
