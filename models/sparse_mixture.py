"""A mixture with more components than it needs, whose prior empties the spare ones.

The posterior of the number that stay occupied estimates the number of clusters (Rousseau and
Mengersen 2011; Malsiner-Walli, Frühwirth-Schnatter and Grün 2016). The data are simulated.
``bm.sample_posterior(fit, X, n_components="infer")`` answers the same question without PyMC.
"""

import numpy as np
import pymc as pm

import bayesmix as bm

MOST = 6
CONCENTRATION = 0.05


def build(X):
    d, centre, spread = X.shape[1], X.mean(axis=0), X.std(axis=0)
    with pm.Model(coords={"component": range(MOST), "feature": range(d)}) as model:
        weights = pm.Dirichlet("weights", np.full(MOST, CONCENTRATION), dims="component")
        places = pm.Normal("places", 0, 1.5, dims=("component", "feature"))
        means = pm.Deterministic("means", centre + spread * places, dims=("component", "feature"))
        widths = spread * pm.LogNormal("widths", np.log(0.5), 0.5, dims="feature")
        variances = pm.Deterministic("variances", widths**2, dims="feature")
        bm.bayes.gaussian_rows("X", weights, means, variances * np.ones((MOST, 1)), observed=X, diagonal=True)
    return model


def main(draws=1000):
    known = bm.GaussianMixture.from_parameters([0.5, 0.3, 0.2], [[0, 0], [6, 0], [3, 6]], np.eye(2))
    X, _ = known.sample(300)
    model = build(X)
    trace = pm.sample(draws, model=model, target_accept=0.9, random_seed=0)
    pm.compute_log_likelihood(trace, model=model)
    # The count does not depend on the components' order, so label switching is harmless here.
    occupied = (trace.posterior["weights"].to_numpy() > 0.02).sum(axis=-1)
    shares = np.bincount(occupied.ravel(), minlength=MOST + 1) / occupied.size
    for count in np.flatnonzero(shares):
        print(f"{count} components hold over 2% of the rows: probability {shares[count]:.2f}")
    # It warns of empty components, which are the point here.
    return bm.Posterior.from_trace(trace, X), shares


if __name__ == "__main__":
    main()
