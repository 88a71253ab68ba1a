"""Odd but plausible tables with random options. ``python -m tests.odd_tables 3000`` tries that many."""

import re
import sys
import warnings
from collections import Counter

import numpy as np
from scipy.special import logsumexp
from scipy.stats import Covariance, beta, multivariate_normal

import bayesmix as bm
from bayesmix.distributions.gaussian.family import FAMILIES

HABITS = [
    lambda x, random: x,
    lambda x, random: x,
    lambda x, random: np.round(x, random.integers(2)),
    lambda x, random: np.round(x).clip(-1, 2),
    lambda x, random: np.where(random.random(len(x)) < random.uniform(0.3, 0.97), 0, np.abs(x)),
    lambda x, random: x.clip(max=np.quantile(x, 0.85)),
    lambda x, random: np.full(len(x), 3.0),
    lambda x, random: (x > 1) * 1.0,
    lambda x, random: np.where(np.arange(len(x)) == 1, 10.0 ** random.integers(2, 10), x),
    lambda x, random: x * 10.0 ** random.integers(-6, 7) + 10.0 ** random.integers(3),
    lambda x, random: np.exp(x),
]


def odd_case(seed):
    """An unfitted mixture, a table, and its weights or None."""
    random = np.random.default_rng(seed)

    def pick(*choices):
        return choices[random.integers(len(choices))]

    n, d = pick(4, 12, 40, 90, 300), pick(1, 2, 3, 5, 9)
    X = random.normal(size=(n, d)) + 2 * random.normal(size=(3, d))[random.integers(3, size=n)]
    X = np.column_stack([pick(*HABITS)(column, random) for column in X.T])
    options = {
        "n_components": pick(1, 2, 3, 4, [1, 2, 3]),
        "prior": pick(None, None, "auto"),
        "algorithm": pick("em", "em", "em", "cem"),
        "equal_weights": pick(False, False, False, True),
        "random_state": seed,
    }
    if random.random() < 0.15:
        X, model = (np.abs(X) / (1 + np.abs(X))).round(pick(1, 2, 8)), bm.BetaMixture(**options)
    else:
        families = list(random.choice(FAMILIES, pick(1, 1, 3)))
        model = bm.GaussianMixture(family=families, noise=pick(False, False, False, True), **options)
    X[random.random(X.shape) < pick(0, 0, 0.05, 0.3)] = np.nan
    return model, X, pick(None, None, None, random.integers(4, size=n), random.integers(1, 40, size=n))


def scipy_log_densities(fit, X):
    """Each row's log density, over the cells that it has."""
    X, logs = X[:, [int(name[1:]) for name in fit.columns_]], np.tile(np.log(fit.weights_), (len(X), 1))
    if isinstance(fit, bm.BetaMixture):
        cells = np.select([X == 0, X == 1], [fit.margin_, 1 - fit.margin_], X)[:, None]
        return logsumexp(logs + np.nansum(beta.logpdf(cells, fit.alpha_, fit.beta_), axis=2), axis=1)
    patterns, which = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    for index, seen in enumerate(patterns):
        rows = which == index
        for k in range(fit.n_components_ * seen.any()):
            # SciPy would take columns of very different scales for a singular covariance.
            covariance = fit.covariances_[k][np.ix_(seen, seen)]
            spreads = np.sqrt(covariance.diagonal())
            root = np.linalg.cholesky(covariance / np.outer(spreads, spreads))
            standard = multivariate_normal(cov=Covariance.from_cholesky(root))
            logs[rows, k] += standard.logpdf((X[rows][:, seen] - fit.means_[k, seen]) / spreads)
            logs[rows, k] -= np.log(spreads).sum()
        if fit.noise:
            logs[rows, -1] -= np.log(np.ptp(fit.noise_box_, axis=0)[seen]).sum()
    return logsumexp(logs, axis=1)


def outcome(seed):
    """Either "fitted", or the start of the message that refused the table. Anything else raises."""
    model, X, weights = odd_case(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", UserWarning)
        try:
            fit = model.fit(X, sample_weight=weights)
        except np.linalg.LinAlgError:
            raise
        except ValueError as error:
            return re.sub(r"[\d,]*\d", "N", str(error)).split(".")[0]
        counts = np.ones(len(X)) if weights is None else weights
        expected = counts[counts > 0] @ scipy_log_densities(fit, X[counts > 0])
        np.testing.assert_allclose(fit.log_likelihood_, expected, rtol=1e-5, atol=1e-4)
        posterior = bm.sample_posterior(fit, X, draws=25, tune=10, chains=2, thin=1)
        np.testing.assert_allclose(posterior.membership.sum(axis=1), 1)
    return "fitted"


if __name__ == "__main__":
    outcomes = Counter()
    for seed in range(*map(int, sys.argv[1:])):
        try:
            outcomes[outcome(seed)] += 1
        except Exception as error:
            outcomes["FAILED"] += 1
            print(seed, repr(error), flush=True)
    for name, count in outcomes.most_common():
        print(f"{count:6,}  {name}")
