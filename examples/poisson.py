"""Poisson components for bayesmix, written from its public names alone."""

import numpy as np
from scipy.special import gammaln, xlogy

import bayesmix as bm


class Poisson(bm.Distribution):
    """Independent counts. Each mean has a gamma prior with a `shape` and a `rate`."""

    name = "poisson"
    variable_dims = {"means": ("feature",)}  # noqa: RUF012
    support = "whole numbers from 0"

    def in_support(self, X):
        return (X >= 0) & (X % 1 == 0)

    def log_density(self, X, variables):
        means, counts = variables["means"], X[:, None]
        return np.nansum(xlogy(counts, means) - means - gammaln(counts + 1), axis=2)

    def statistics(self, X):
        return np.stack([~np.isnan(X), np.nan_to_num(X)], axis=1)

    def maximize(self, statistics, prior):
        seen, sums = statistics[:, 0], statistics[:, 1]
        if prior is not None:
            seen, sums = seen + prior["rate"], sums + prior["shape"] - 1
        return {"means": sums / seen}

    def sample(self, variables, size, random):
        return random.poisson(variables["means"], (size, self.n_features))

    def default_prior(self, counts, variables):
        return {"shape": 1.0, "rate": counts.sum() / (counts @ variables["means"] + 1)}

    def log_prior(self, variables, prior):
        return np.sum(xlogy(prior["shape"] - 1, variables["means"]) - prior["rate"] * variables["means"])

    def draw(self, statistics, prior, current, random):
        return {
            "means": random.gamma(prior["shape"] + statistics[:, 1], 1 / (prior["rate"] + statistics[:, 0]))
        }

    def declare(self, prior):
        import pymc as pm

        return {"means": pm.Gamma("means", prior["shape"], prior["rate"], dims=("component", "feature"))}

    def cell_distribution(self, variables):
        import pymc as pm

        return pm.Poisson.dist(variables["means"])
