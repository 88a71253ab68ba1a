"""A mixture of regressions, on simulated data: each cluster has a line of its own."""

import arviz as az
import numpy as np
import pymc as pm

import bayesmix as bm


def build(y, covariates, k):
    """`y` and the `covariates` should be standardised, since the priors are on that scale."""
    coords = {"component": range(k), "row": range(len(y)), "covariate": range(covariates.shape[1])}
    with pm.Model(coords=coords) as model:
        weights = pm.Dirichlet("weights", np.full(k, 4.0), dims="component")
        intercepts = pm.Normal("intercepts", 0, 2, dims="component")
        slopes = pm.Normal("slopes", 0, 2, dims=("covariate", "component"))
        spreads = pm.LogNormal("standard_deviations", np.log(0.4), 0.7, dims="component")
        means = pm.Deterministic("means", intercepts + covariates @ slopes, dims=("row", "component"))
        pm.NormalMixture("X", weights, means, spreads, observed=y, dims="row")
    return model


def main(draws=1000):
    random = np.random.default_rng(0)
    dose = random.standard_normal((200, 1))
    y = random.normal(np.where(random.random(200) < 0.6, 1.0, -0.5) * dose[:, 0], 0.3)
    model = build(y, dose, 2)
    trace = pm.sample(draws, model=model, random_seed=0)
    pm.compute_log_likelihood(trace, model=model)
    # The chains number the lines as they please. This renumbers every variable with the dim "component".
    posterior = bm.Posterior.from_trace(trace, y)
    print(az.summary(posterior.trace, var_names=["weights", "intercepts", "slopes"]))
    return posterior


if __name__ == "__main__":
    main()
