import pickle

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from arviz_stats.base import array_stats
from scipy import optimize, special, stats

import bayesmix as bm
from bayesmix.distributions.beta.prior import BetaPrior
from tests.methylation import joint_log_densities, methylation

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def overlapping():
    random = np.random.default_rng(0)
    X = random.beta(np.repeat([[2, 6, 3], [7, 2, 8]], [50, 30], axis=0), [8, 3, 5]).round(2)
    X[random.random(X.shape) < 0.1], X[0, 0] = np.nan, 0.0
    weights = random.integers(1, 4, size=80)
    return bm.BetaMixture(2).fit(X, sample_weight=weights), X, weights


def test_gibbs_and_nuts_agree_with_holes_weights_and_an_exact_zero(overlapping):
    fit, X, _ = overlapping
    gibbs, nuts = (bm.sample_posterior(fit, X, sampler) for sampler in ("gibbs", "nuts"))
    assert gibbs.uncertainty.mean() > 0.01
    for name in "weights", "means", "alpha", "beta":
        pair = [np.moveaxis(p.trace.posterior[name].to_numpy(), (0, 1), (-2, -1)) for p in (gibbs, nuts)]
        error = np.sqrt(sum(v.var(axis=(-2, -1)) / array_stats.ess(v, method="mean") for v in pair))
        assert (np.abs(np.subtract(*pair).mean(axis=(-2, -1))) < 4.5 * error).all()
        np.testing.assert_allclose(*(v.std(axis=(-2, -1)) for v in pair), rtol=0.15)
    np.testing.assert_allclose(gibbs.membership, nuts.membership, atol=0.03)


def test_the_pymc_model_is_the_stated_density_and_can_be_drawn_from(overlapping):
    fit, X, weights = overlapping
    model = bm.to_pymc(fit, X, BetaPrior(precision=[10, 20, 30], concentration=2))
    joint = joint_log_densities(np.where(X == 0, fit.margin_, X), fit.weights_, fit.alpha_, fit.beta_)
    expected = (
        weights @ special.logsumexp(joint, axis=1)
        + stats.dirichlet.logpdf(fit.weights_, [2, 2])
        + stats.gamma.logpdf(fit.alpha_ + fit.beta_, 2, scale=[5, 10, 15]).sum()
    )
    assert model.compile_logp(jacobian=False)(model.initial_point()) == pytest.approx(expected)
    alpha, rows = pm.draw([model["alpha"], model["X"]], 2000, random_seed=0)
    np.testing.assert_allclose(alpha.mean(axis=(0, 1)), [5, 10, 15], rtol=0.06)
    assert rows.shape == (2000, 80, 3)
    assert rows.mean() == pytest.approx(0.5, abs=0.02)


def test_every_result_describes_the_draws():
    X = pd.DataFrame(methylation((60, 40), 4, changed=0.5, missing=0.05)[0]).rename(index="s{}".format)
    posterior = bm.sample_posterior(bm.BetaMixture(2).fit(X), X, draws=100, thin=2)
    drawn = [posterior.trace.posterior[name].to_numpy()[1, 7] for name in ("weights", "alpha", "beta")]
    expected = special.logsumexp(joint_log_densities(X.to_numpy(), *drawn), axis=1)
    np.testing.assert_allclose(posterior.trace.log_likelihood["X"][1, 7], expected)
    assert 5 < posterior.loo().p < 30
    assert posterior.co_clustering().shape == (100, 100)
    assert {"Alpha", "Beta", "Means"} < set(posterior.summary().tables)
    assert "stability" not in posterior.mixtures(1)[0].membership_table(X)


def test_tight_groups_far_apart_keep_their_spread():
    random = np.random.default_rng(0)
    groups = [random.beta(*shapes, n) for *shapes, n in [(2e4, 18e4, 120), (90, 10, 110), (50, 50, 100)]]
    x = np.concatenate(groups)
    drawn = bm.sample_posterior(bm.BetaMixture(3).fit(x), x, draws=300).trace.posterior
    spreads = stats.beta.std(drawn["alpha"], drawn["beta"]).mean(axis=(0, 1, 3))
    np.testing.assert_allclose(spreads, [group.std() for group in groups], rtol=0.15)


@pytest.mark.parametrize("distribution", ["beta", "gaussian"])
def test_a_trees_leaves_are_sampled_as_a_flat_mixture_that_never_reassigns(distribution):
    X, labels = methylation()
    X = X if distribution == "beta" else bm.beta_to_m(X)
    tree = bm.RPMM(distribution).fit(X)
    posterior = bm.sample_posterior(tree, X, draws=100, thin=1)
    np.testing.assert_array_equal(posterior.labels, labels)
    np.testing.assert_allclose(posterior.means_, tree.means_, atol=0.2 * tree.means_.std())
    assert any(note.startswith("The chains never reassigned any row.") for note in posterior.notes)


def test_rows_that_only_leaving_out_would_move_are_counted():
    X, labels = methylation((30, 4), 600, changed=0.1)
    fit = bm.BetaMixture(init=labels).fit(X)
    posterior = bm.sample_posterior(fit, X, draws=50, tune=20, thin=1)
    moved = np.count_nonzero(fit.loo_membership_.argmax(axis=1) != fit.labels_)
    assert f"though {moved} of them change" in " ".join(posterior.notes)


def log_evidence(X, precisions):
    """The rows' density in one component, with each feature's shapes integrated out on a grid."""
    u, v = np.meshgrid(np.linspace(-2, 2, 200), np.linspace(0, 7, 200))
    a, b = np.exp(v) * special.expit(u), np.exp(v) * special.expit(-u)
    evidence = 0.0
    for x, precision in zip(X.T, precisions, strict=True):
        x = x[~np.isnan(x)]
        fit = (a - 1) * np.log(x).sum() + (b - 1) * np.log1p(-x).sum() - len(x) * special.betaln(a, b)
        evidence += special.logsumexp(fit - 2 / precision * (a + b) + np.log(a * b))
    return evidence


def test_a_wide_row_between_two_components_gets_its_exact_odds_without_thinning():
    random = np.random.default_rng(0)
    means = np.repeat([[0.35], [0.65]], [12, 9], axis=0) * np.ones(40)
    X = random.beta(30 * means, 30 * (1 - means))
    X[random.random(X.shape) < 0.05] = np.nan
    precisions, labels = np.full(40, 30.0), np.repeat([0, 1], [12, 9])

    def log_odds(value):
        X[-1] = value
        joined = log_evidence(X[:12], precisions) + log_evidence(X[12:], precisions) + np.log(4 + 8)
        return (
            joined
            - log_evidence(X[[*range(12), 20]], precisions)
            - log_evidence(X[12:20], precisions)
            - np.log(4 + 12)
        )

    optimize.brentq(lambda value: log_odds(value) - special.logit(0.7), 0.4, 0.6, xtol=1e-6)
    fit = bm.BetaMixture(init=labels).fit(X)
    posterior = bm.sample_posterior(fit, X, prior=BetaPrior(30), thin=1)
    assert fit.uncertainty_[-1] < 1e-4
    assert posterior.membership[-1, 1] == pytest.approx(0.7, abs=0.03)
    assert posterior.mixing.ess > 1500


def test_one_component_takes_an_empty_row_and_can_be_pickled():
    X = np.vstack([np.random.default_rng(0).beta(4, 6, (40, 3)), np.full(3, np.nan)])
    posterior = pickle.loads(pickle.dumps(bm.sample_posterior(bm.BetaMixture(1).fit(X), X)))
    np.testing.assert_allclose(posterior.means_[0], np.nanmean(X, axis=0), atol=0.01)
    assert posterior.loo().elpd_i[-1] == pytest.approx(0, abs=1e-12)
    assert posterior.membership[-1] == 1
    assert "largest R-hat" in str(posterior.summary())


def test_a_gibbs_trace_predicts_rows_with_its_own_precisions():
    X = np.random.default_rng(0).beta(40, 60, (200, 2))
    fit, prior = bm.BetaMixture(1).fit(X), BetaPrior(precision=10)
    trace = bm.sample_posterior(fit, X, prior=prior, draws=150, thin=3).trace
    with bm.to_pymc(fit, X, prior):
        rows = pm.sample_posterior_predictive(
            trace, random_seed=0, progressbar=False, compile_kwargs={"mode": "FAST_COMPILE"}
        ).posterior_predictive["X"]
    assert rows.std() == pytest.approx(X.std(), rel=0.15)


def test_the_likelihood_follows_pm_data(overlapping):
    fit, X, _ = overlapping
    parameters = fit.weights_, fit.alpha_, fit.beta_
    rows = np.random.default_rng(0).beta(3, 3, (20, 3))
    with pm.Model() as model:
        bm.bayes.beta_rows("X", *parameters, observed=pm.Data("rows", rows))
        logp = model.compile_logp(sum=False, mode="FAST_COMPILE")
        rows = rows[:10].copy()
        rows[0, 1], rows[9, 0] = np.nan, 1.5
        pm.set_data({"rows": rows})
        with pytest.raises(ValueError, match="weights has shape"):
            bm.bayes.beta_rows("Y", [1.0], *parameters[1:], observed=X)
    wanted = special.logsumexp(joint_log_densities(rows[:9], *parameters), axis=1)
    np.testing.assert_allclose(logp({})[0], [*wanted, -np.inf])
