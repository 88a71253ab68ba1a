"""A beta mixture whose probes share a prior on their precision, on simulated data.

A class of six samples says little about one probe's precision, but many probes together say much
about what precisions are usual. Each then borrows from the rest.
"""

import numpy as np
import pymc as pm

import bayesmix as bm


def build(fit, X):
    shape = fit.means_.shape
    with pm.Model() as model:
        weights = pm.Dirichlet("weights", np.full(shape[0], 4.0), initval=fit.weights_)
        # The fit's means number the components. With this many probes no chain will swap them.
        means = pm.Uniform("means", 0, 1, shape=shape, initval=fit.means_)
        usual = pm.LogNormal("usual_precision", np.log(30), 1.5)
        variation = pm.HalfNormal("variation", 1)
        precisions = usual * pm.math.exp(variation * pm.Normal("offsets", shape=shape))
        pm.Deterministic("precisions", precisions)
        bm.bayes.beta_rows("X", weights, means * precisions, (1 - means) * precisions, observed=X)
    return model


def main(draws=1000):
    random = np.random.default_rng(0)
    means, precisions = random.uniform(0.1, 0.9, (2, 40)), 40 * random.lognormal(0, 0.3, (2, 40))
    labels = np.repeat([0, 1], [12, 6])
    X = random.beta((means * precisions)[labels], ((1 - means) * precisions)[labels])
    fit = bm.BetaMixture(2).fit(X)
    drawn = pm.sample(draws, model=build(fit, X), target_accept=0.9, random_seed=0).posterior

    estimates = {
        "each alone": fit.alpha_ + fit.beta_,
        "shared": drawn["precisions"].median(("chain", "draw")),
    }
    errors = {name: float(np.abs(np.log(found / precisions)).mean()) for name, found in estimates.items()}
    print(f"The usual precision is {drawn['usual_precision'].mean().item():.0f}; the truth is 40.")
    for name, error in errors.items():
        print(f"Mean error of log precision, {name}: {error:.2f}")
    return errors


if __name__ == "__main__":
    main()
