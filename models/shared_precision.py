"""A beta mixture whose probes share a prior on their precision, on simulated data.

A class of six samples says little about one probe's precision, but many probes together say much
about what precisions are usual. Each then borrows from the rest.
"""

import numpy as np
import pymc as pm

import bayesmix as bm


def build(fit, X):
    dims = "component", "feature"
    with pm.Model(coords={"component": range(fit.n_components_), "feature": fit.columns_}) as model:
        weights = pm.Dirichlet("weights", np.full(fit.n_components_, 4.0), dims="component")
        means = pm.Uniform("means", 0, 1, dims=dims)
        usual = pm.LogNormal("usual_precision", np.log(30), 1.5)
        variation = pm.HalfNormal("variation", 1)
        precisions = usual * pm.math.exp(variation * pm.Normal("offsets", dims=dims))
        alpha = pm.Deterministic("alpha", means * precisions, dims=dims)
        beta = pm.Deterministic("beta", (1 - means) * precisions, dims=dims)
        bm.bayes.beta_rows("X", weights, alpha, beta, observed=X)
    return model


def main(draws=1000):
    random = np.random.default_rng(0)
    means, precisions = random.uniform(0.1, 0.9, (2, 40)), 40 * random.lognormal(0, 0.3, (2, 40))
    labels = np.repeat([0, 1], [12, 6])
    X = random.beta((means * precisions)[labels], ((1 - means) * precisions)[labels])
    fit = bm.BetaMixture(2).fit(X)
    # With this many probes a chain keeps the partition that it starts from, so it starts from the fit's.
    model, start = build(fit, X), {"weights": fit.weights_, "means": fit.means_}
    trace = pm.sample(draws, model=model, initvals=start, target_accept=0.9, random_seed=0)
    pm.compute_log_likelihood(trace, model=model)
    posterior = bm.Posterior.from_trace(trace, X, fit)

    drawn = posterior.trace.posterior
    estimates = {"each alone": fit.alpha_ + fit.beta_, "shared": posterior.alpha_ + posterior.beta_}
    errors = {name: float(np.abs(np.log(found / precisions)).mean()) for name, found in estimates.items()}
    print(f"The usual precision is {drawn['usual_precision'].mean().item():.0f}; the truth is 40.")
    for name, error in errors.items():
        print(f"Mean error of log precision, {name}: {error:.2f}")
    return posterior, errors


if __name__ == "__main__":
    main()
