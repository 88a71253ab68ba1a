"""Clusters that are the same at every site, in proportions that differ between sites, on simulated data."""

import numpy as np
import pymc as pm

import bayesmix as bm


def build(fit, X, sites):
    """`sites` numbers each row's site from 0."""
    k = fit.n_components_
    with pm.Model(coords={"site": range(sites.max() + 1)}) as model:
        means, covariances = bm.bayes.components(fit, X)
        overall = pm.Dirichlet("overall_weights", np.full(k, 4.0), dims="component")
        likeness = pm.LogNormal("likeness", np.log(10), 1)
        by_site = pm.Dirichlet("site_weights", likeness * overall, dims=("site", "component"))
        weights = pm.Deterministic("weights", by_site[sites], dims=("row", "component"))
        parts = [pm.MvNormal.dist(means[j], covariances[j]) for j in range(k)]
        pm.Mixture("X", weights, parts, observed=X, dims=("row", "feature"))
    return model


def main(draws=1000):
    random, sites = np.random.default_rng(0), np.repeat([0, 1, 2, 3], [120, 90, 75, 15])
    second = random.random(300) < np.array([0.1, 0.3, 0.7, 0.4])[sites]
    X = random.standard_normal((300, 2)) + 2.5 * second[:, None]
    fit = bm.GaussianMixture(2, family="EII").fit(X)
    model = build(fit, X, sites)
    trace = pm.sample(draws, model=model, random_seed=0)
    pm.compute_log_likelihood(trace, model=model)
    posterior = bm.Posterior.from_trace(trace, X, fit)
    print(posterior.trace.posterior["site_weights"].mean(("chain", "draw")).to_pandas().round(2))
    print(bm.compare({"by site": posterior, "pooled": bm.sample_posterior(fit, X)}, X)[["elpd", "diff_se"]])
    return posterior


if __name__ == "__main__":
    main()
