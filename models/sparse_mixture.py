"""A mixture with more components than it needs, whose prior empties the spare ones.

The posterior of the number that stay occupied estimates the number of clusters (Rousseau and
Mengersen 2011; Malsiner-Walli, Frühwirth-Schnatter and Grün 2016). The data are simulated.
"""

import numpy as np
import pymc as pm

import bayesmix as bm

MOST = 6
CONCENTRATION = 0.05


def build(X):
    d, centre, spread = X.shape[1], X.mean(axis=0), X.std(axis=0)
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(MOST, CONCENTRATION))
        means = centre + spread * pm.Normal("places", 0, 1.5, shape=(MOST, d))
        widths = spread * pm.LogNormal("widths", np.log(0.5), 0.5, shape=d)
        covariances = widths**2 * np.tile(np.eye(d), (MOST, 1, 1))
        bm.bayes.gaussian_rows("X", weights, means, covariances, observed=X, diagonal=True)
    return model


def main(draws=1000):
    known = bm.GaussianMixture.from_parameters([0.5, 0.3, 0.2], [[0, 0], [6, 0], [3, 6]], np.eye(2))
    X, _ = known.sample(300)
    trace = pm.sample(draws, model=build(X), target_accept=0.9, random_seed=0)
    # The count does not depend on the components' order, so label switching is harmless here.
    occupied = (trace.posterior["weights"].to_numpy() > 0.02).sum(axis=-1)
    shares = np.bincount(occupied.ravel(), minlength=MOST + 1) / occupied.size
    for count in np.flatnonzero(shares):
        print(f"{count} components hold over 2% of the rows: probability {shares[count]:.2f}")
    return shares


if __name__ == "__main__":
    main()
