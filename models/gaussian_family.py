"""A Gaussian mixture with a covariance constraint and priors of your own.

Here the components share one correlation matrix but have their own standard deviations, which
none of the 14 families can say. bayesmix supplies the likelihood and the starting values.
"""

import arviz as az
import numpy as np
import pymc as pm
from sklearn.datasets import load_iris

import bayesmix as bm


def build(fit, X):
    """`X` should be standardised, since the priors are on that scale."""
    k, d = fit.means_.shape
    with pm.Model(coords={"component": range(k), "feature": fit.columns_}) as model:
        weights = pm.Dirichlet("weights", np.full(k, 4.0), dims="component")
        means = pm.Normal("means", 0, 2, dims=("component", "feature"))
        spreads = pm.LogNormal("spreads", np.log(0.5), 0.7, dims=("component", "feature"))
        root = pm.LKJCorr("correlation_root", n=d, eta=2)
        correlation = pm.Deterministic("correlation", root @ root.T)
        covariances = spreads[:, :, None] * correlation * spreads[:, None, :]
        bm.bayes.gaussian_rows("X", weights, means, covariances, observed=X)
    return model


def main(draws=1000):
    X = load_iris(as_frame=True).data
    X = (X - X.mean()) / X.std()
    fit = bm.GaussianMixture(2).fit(X)
    start = {"means": fit.means_, "spreads": np.sqrt(fit.covariances_.diagonal(0, 1, 2))}
    # Without jitter every chain begins at the fit, and so keeps its numbering of the components.
    no_jitter = {"jitter_rvs": set()}
    trace = pm.sample(draws, initvals=start, compile_kwargs=no_jitter, model=build(fit, X), random_seed=0)
    print(az.summary(trace, var_names=["weights", "means", "spreads"]))
    return trace


if __name__ == "__main__":
    main()
