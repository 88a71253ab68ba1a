"""A Gaussian mixture with a covariance constraint and priors of your own.

Here the components share one correlation matrix but have their own standard deviations, which
none of the 14 families can say. bayesmix supplies the likelihood and the starting values.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from sklearn.datasets import load_iris

import bayesmix as bm


def build(fit, X):
    """`X` should be standardised, since the priors are on that scale."""
    k, d = fit.means_.shape
    with pm.Model(
        coords={"component": range(k), "feature": fit.columns_, "feature_bis": fit.columns_}
    ) as model:
        weights = pm.Dirichlet("weights", np.full(k, 4.0), dims="component")
        means = pm.Normal("means", 0, 2, dims=("component", "feature"))
        spreads = pm.LogNormal("spreads", np.log(0.5), 0.7, dims=("component", "feature"))
        # The correlation of a Wishart matrix with d + 3 degrees of freedom is LKJ(2). Its Bartlett factor
        # stands in for pm.LKJCorr, on which pm.compute_log_likelihood fails.
        root = pt.diag(pt.sqrt(pm.ChiSquared("pivots", d + 3 - np.arange(d))))
        root = root[np.tril_indices(d, -1)].set(pm.Normal("entries", shape=d * (d - 1) // 2))
        root /= pt.sqrt((root**2).sum(axis=1, keepdims=True))
        correlation = pm.Deterministic("correlation", root @ root.T, dims=("feature", "feature_bis"))
        covariances = spreads[:, :, None] * correlation * spreads[:, None, :]
        pm.Deterministic("covariances", covariances, dims=("component", "feature", "feature_bis"))
        bm.bayes.gaussian_rows("X", weights, means, covariances, observed=X)
    return model


def main(draws=1000):
    X = load_iris(as_frame=True).data
    X = (X - X.mean()) / X.std()
    fit = bm.GaussianMixture(2).fit(X)
    start = {"means": fit.means_, "spreads": np.sqrt(fit.covariances_.diagonal(0, 1, 2))}
    start["pivots"] = np.ones(X.shape[1])  # At their default the gradient is 0, which nutpie refuses.
    # Without jitter every chain begins at the fit, and so in its mode.
    model, no_jitter = build(fit, X), {"jitter_rvs": set()}
    trace = pm.sample(draws, initvals=start, compile_kwargs=no_jitter, model=model, random_seed=0)
    pm.compute_log_likelihood(trace, model=model)
    posterior = bm.Posterior.from_trace(trace, X, fit)
    print(posterior.summary())
    return posterior


if __name__ == "__main__":
    main()
