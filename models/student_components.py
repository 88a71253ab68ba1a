"""Student t components with priors of your own, on simulated data with heavy tails."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import bayesmix as bm


def build(X, k):
    centre, spread, dims = np.median(X, axis=0), X.std(axis=0), ("component", "feature")
    with pm.Model(coords={"component": range(k), "feature": range(X.shape[1])}) as model:
        weights = pm.Dirichlet("weights", np.full(k, 4.0), dims="component")
        means = pm.Normal("means", centre, 2 * spread, dims=dims)
        scales = pm.LogNormal("scales", np.log(0.4 * spread), 0.7, dims=dims)
        dof = pm.Deterministic("degrees_of_freedom", 1 + pm.Gamma("tail_lightness", 2, 0.1))
        parts = [pm.MvStudentT.dist(dof, mu=means[j], chol=pt.diag(scales[j])) for j in range(k)]
        pm.Mixture("X", weights, parts, observed=X)
    return model


def main(draws=1000):
    random = np.random.default_rng(0)
    X = random.standard_normal((300, 2)) / np.sqrt(random.chisquare(3, (300, 1)) / 3)
    X[200:] += 6
    fit = bm.Mixture(2, distribution="student", family="VVI").fit(X)
    model = build(X, 2)
    trace = pm.sample(draws, model=model, initvals={"means": fit.means_}, random_seed=0)
    pm.compute_log_likelihood(trace, model=model)
    posterior = bm.Posterior.from_trace(trace, X, fit)
    gaussian = bm.sample_posterior(bm.GaussianMixture(2, family="VVI").fit(X), X)
    print(posterior.summary())
    print(bm.compare({"Student t": posterior, "Gaussian": gaussian}, X)[["elpd", "diff_se"]])
    return posterior


if __name__ == "__main__":
    main()
