"""Mixing weights that depend on a covariate, on simulated data.

The components and their prior are bayesmix's. The weights differ from row to row, which the fused
likelihood does not allow, so the rows come from ``pm.Mixture``.
"""

import arviz as az
import numpy as np
import pymc as pm

import bayesmix as bm


def build(fit, X, covariates):
    k = fit.n_components_
    with pm.Model() as model:
        means, covariances = bm.bayes.components(fit, X)
        # Component 0 is the baseline: the others' log odds are measured against it.
        intercepts = pm.Normal("intercepts", 0, 2, shape=k - 1)
        slopes = pm.Normal("slopes", 0, 2, shape=(covariates.shape[1], k - 1))
        log_odds = pm.math.concatenate([np.zeros((len(X), 1)), intercepts + covariates @ slopes], axis=1)
        parts = [pm.MvNormal.dist(means[j], covariances[j]) for j in range(k)]
        weights = pm.Deterministic("weights", pm.math.softmax(log_odds, axis=1), dims=("row", "component"))
        pm.Mixture("X", weights, parts, observed=X, dims=("row", "feature"))
    return model


def main(draws=1000):
    random = np.random.default_rng(0)
    age = random.standard_normal((300, 1))
    second = random.random(300) < 1 / (1 + np.exp(1 - 1.5 * age[:, 0]))  # The slope is 1.5.
    X = random.standard_normal((300, 2)) + 3 * second[:, None]
    fit = bm.GaussianMixture(2, family="EII").fit(X)
    model = build(fit, X, age)
    trace = pm.sample(draws, model=model, random_seed=0)
    pm.compute_log_likelihood(trace, model=model)
    posterior = bm.Posterior.from_trace(trace, X, fit)
    print(az.summary(posterior.trace, var_names=["intercepts", "slopes"]))
    print(posterior.summary())  # Its weights are averages over the rows.
    return posterior


if __name__ == "__main__":
    main()
