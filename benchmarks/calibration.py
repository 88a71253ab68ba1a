"""Whether the posterior is as sure as it should be."""

import warnings
from functools import partial

import numpy as np

import bayesmix as bm
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.target import target_of
from bayesmix.distributions.gaussian.family import FAMILIES
from bayesmix.runtime.progress import progress
from benchmarks.harness import Line, benchmark
from tests.bayes.calibration import least_p_value


def _posterior(fit, X, **options):
    with warnings.catch_warnings(action="ignore"):
        return bm.sample_posterior(fit, X, thin=5, **options)


def _two_groups(random, n=60):
    """Two equal groups of unit variance in two features, 2 to 3 standard deviations apart."""
    labels, means = np.arange(n) % 2, np.array([[0, 0], [random.uniform(2, 3), 0]])
    return random.standard_normal((n, 2)) + means[labels], labels, means


def _fit(X):
    try:
        return bm.GaussianMixture(2, family="VVV").fit(X)
    except ValueError:  # Now and then every maximum is spurious, and the error advises this.
        return bm.GaussianMixture(2, family="VVV", prior="auto").fit(X)


def log_losses(seed, priors, draws=500):
    """The mean log-loss on the true groups of EM's membership, and of each prior's posterior."""
    X, labels, _ = _two_groups(np.random.default_rng(seed))
    fit = _fit(X)
    memberships = [fit.membership_] + [
        _posterior(fit, X, prior=prior, draws=draws).membership for prior in priors
    ]
    losses = []
    for membership in memberships:
        right = np.clip(membership[np.arange(len(X)), labels], 1e-12, 1 - 1e-12)
        losses.append(min(-np.log(right).mean(), -np.log1p(-right).mean()))  # Either naming of the groups.
    return losses


def _covered(fit, X, means, prior):
    """Whether the 90% interval holds each true mean, with components named by nearness."""
    drawn = (
        _posterior(fit, X, prior=prior, draws=500)
        .trace.posterior["means"]
        .to_numpy()
        .reshape(-1, *means.shape)
    )
    centre = drawn.mean(axis=0)
    truth = min(means, means[::-1], key=lambda named: ((named - centre) ** 2).sum())
    lower, upper = np.quantile(drawn, [0.05, 0.95], axis=0)
    return (lower < truth) & (truth < upper)


@benchmark
def honesty():
    losses = np.mean([log_losses(seed, [None, "fraley-raftery"]) for seed in range(1000, 1200)], axis=0)
    peers = f"EM {losses[0]:.3f}; a coin {np.log(2):.3f}"
    notes = f"Fraley and Raftery's prior: {losses[2]:.3f}; 200 data sets"
    yield Line(
        "Log-loss of membership, 60 rows, groups 2 to 3 sd apart",
        f"{losses[1]:.3f}",
        peers,
        "",
        "under 0.48",
        notes,
    )

    from scipy.stats import invwishart

    random, fixed, default = np.random.default_rng(1), [], []
    prior = bm.Prior(mean=0, shrinkage=0.1, dof=6, scale=3, concentration=4)
    for _ in range(300):
        covariances = invwishart(6, 3 * np.eye(2)).rvs(2, random)
        means = np.array([random.multivariate_normal([0, 0], covariance / 0.1) for covariance in covariances])
        X, _ = bm.GaussianMixture.from_parameters(random.dirichlet([4, 4]), means, covariances).sample(
            60, random
        )
        fixed.append(_covered(bm.GaussianMixture(2, family="VVV", prior=prior).fit(X), X, means, None))
        X, _, means = _two_groups(random)
        default.append(_covered(_fit(X), X, means, None))
    work = "Means covered by 90% intervals, 60 rows"
    yield Line(
        f"{work}, parameters from the prior", f"{np.mean(fixed):.1%}", target="85-95%", notes="300 data sets"
    )
    yield Line(
        f"{work}, groups 2 to 3 sd apart, default prior", f"{np.mean(default):.1%}", notes="300 data sets"
    )


# Shares and numbers of rows that give the rarer cluster at least five rows, on average.
CELLS = [
    (share, n) for share in (0.02, 0.03, 0.05, 0.1, 0.25, 0.5) for n in (60, 200, 1000) if share * n >= 5
]
CELLS.insert(0, (0.02, 250))


def _gaussian_groups(random, labels, gap):
    """Rows, their estimator, and the true means and variances: two unit spheres, `gap` apart."""
    means = np.array([[0, 0], [gap, 0]])
    X = random.standard_normal((len(labels), 2)) + means[labels]
    return X, partial(bm.GaussianMixture, family="VVV", init=labels), means, np.ones((2, 2))


def _beta_groups(random, labels, gap):
    """The same for two probes of precision 100, the first of which differs by about `gap` deviations."""
    means = np.array([[0.5 - 0.023 * gap, 0.3], [0.5 + 0.023 * gap, 0.3]])
    X = random.beta(100 * means[labels], 100 * (1 - means[labels]))
    return X, partial(bm.BetaMixture, init=labels), means, means * (1 - means) / 101


def rare_cluster_coverage(share, n, replicates, groups=_gaussian_groups, gap=8, draws=400):
    """How often 90% intervals hold the rarer cluster's weight, means and variances, by the default prior."""
    random, covered = np.random.default_rng([n, round(1000 * share)]), []
    while len(covered) < replicates:
        labels = (random.random(n) < share).astype(int)
        if not labels.any():
            continue
        X, estimator, means, variances = groups(random, labels, gap)
        with warnings.catch_warnings(action="ignore"):
            try:
                fit = estimator().fit(X)
            except ValueError:  # The cluster has too few rows for maximum likelihood.
                try:
                    fit = estimator(prior="auto").fit(X)
                except ValueError:
                    covered.append([0, 0, 0])
                    continue
        target = target_of(fit, X, None, None)
        with progress("Calibrating") as bar:
            found = Chains(target, 1, len(covered)).advance(draws + 20, 2, bar)[:, 20:]
        Matcher(target.specification, target.rows, target.start).relabel(found, target.start)
        drawn = target.specification.unpack(found[0, :, [fit.means_[:, 0].argmax()]].swapaxes(0, 1))
        if "alpha" in drawn:
            spreads = drawn["means"] * (1 - drawn["means"]) / (drawn["alpha"] + drawn["beta"] + 1)
        else:
            spreads = drawn["covariances"].diagonal(0, 2, 3)
        pairs = (drawn["weights"], share), (drawn["means"], means[1]), (spreads, variances[1])
        covered.append(
            [np.mean(np.abs((values < truth).mean(axis=0) - 0.5) < 0.45) for values, truth in pairs]
        )
    return np.mean(covered, axis=0)


@benchmark
def coverage(replicates=400):
    def shown(rates):
        return ", ".join(f"{rate:.1%}" for rate in rates)

    for kind, groups in ("Gaussian", _gaussian_groups), ("beta", _beta_groups):
        found = [rare_cluster_coverage(share, n, replicates, groups) for share, n in CELLS]
        for (share, n), rates in zip(CELLS, found, strict=True):
            yield Line(f"Coverage, {kind}, {share:.0%} of {n:,} rows", shown(rates), target="85%")
        notes = f"weights, means, variances; {replicates} data sets a cell"
        yield Line(f"Coverage, {kind}, overall", shown(np.mean(found, axis=0)), target="88-93%", notes=notes)


@benchmark
def ranks():
    found = {family: least_p_value(family, 2000, seed=1) for family in FAMILIES}
    worst = min(found, key=found.get)
    work = "Calibration of Gibbs ranks: least p of 7 quantities × 14 families, 2,000 data sets each"
    yield Line(work, f"{found[worst]:.3f} ({worst})", target="above 0.0005", notes="0.05 over 98 tests")
