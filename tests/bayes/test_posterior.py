import pickle
import tracemalloc
import warnings

import arviz as az
import numpy as np
import pandas as pd
import pytest
from arviz_stats.base import array_stats
from scipy.special import logsumexp, softmax

import bayesmix as bm
from bayesmix.bayes import convergence, loo, sampling
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.rhat import rhats
from tests.bayes.support import sample
from tests.support import blobs, joint_log_densities


@pytest.fixture(scope="module")
def X():
    values = blobs((90, 60), d=2, gap=2.5)[0] * [1, 100]
    return pd.DataFrame(values, columns=["a", "<b>"], index=[f"row{i}" for i in range(150)])


@pytest.fixture(scope="module")
def posterior(X):
    return sample(bm.GaussianMixture(2, family="EEE").fit(X), X, draws=250)


@pytest.fixture(scope="module")
def joint(X, posterior):
    """log(weight x density) by SciPy, (draws, rows, components)."""
    drawn = posterior.trace.posterior.to_dataset().stack(sample=("chain", "draw")).transpose("sample", ...)
    parts = zip(*(drawn[name].to_numpy() for name in ("weights", "means", "covariances")), strict=True)
    return np.array([joint_log_densities(X, *draw) for draw in parts])


def test_membership_is_the_mean_responsibility_not_the_share_of_wins(X, posterior, joint):
    shares = softmax(joint, axis=2)
    np.testing.assert_allclose(posterior.membership, shares.mean(axis=0), atol=1e-10)
    assert np.abs(posterior.membership[:, 0] - (shares[:, :, 0] > 0.5).mean(axis=0)).max() > 0.1
    np.testing.assert_allclose(
        posterior.membership_interval(0.8), np.quantile(shares, [0.1, 0.9], axis=0), atol=1e-10
    )
    np.testing.assert_allclose(posterior.predict_proba(X.iloc[5:9, ::-1]), posterior.membership[5:9])
    together = np.einsum("sik,sjk->ij", shares, shares) / len(shares)
    np.fill_diagonal(together, 1)
    np.testing.assert_allclose(posterior.co_clustering(), together, atol=1e-10)


def test_the_log_likelihood_is_one_per_row_in_the_datas_units(posterior, joint):
    pointwise = posterior.trace.log_likelihood["X"]
    assert pointwise.dims == ("chain", "draw", "row")
    np.testing.assert_allclose(pointwise.to_numpy().reshape(1000, -1), logsumexp(joint, axis=2))
    np.testing.assert_allclose(posterior.score_samples(), logsumexp(joint, axis=(0, 2)) - np.log(1000))


def test_the_trace_works_with_arviz(X, posterior):
    assert "means[1, <b>]" in az.summary(posterior.trace).index
    theirs, ours = az.loo(posterior.trace, reff=1), posterior.loo()
    assert (ours.elpd, ours.se, ours.p) == pytest.approx((theirs.elpd, theirs.se, theirs.p))
    assert az.plot_trace(posterior.trace, var_names="weights", backend="none") is not None


def test_compare_agrees_with_the_fits_and_with_arviz(X, posterior):
    one, fit = sample(bm.GaussianMixture(1).fit(X), X, draws=250), posterior.fit
    table = bm.compare({"em": fit, "two": posterior, "one": one}, X)
    wanted = [fit.log_likelihood_, fit.bic_, fit.icl_, -(fit.membership_ * np.log(fit.membership_)).sum()]
    assert table.loc["em", ["log_likelihood", "bic", "icl", "entropy"]].tolist() == pytest.approx(wanted)
    assert table.bic_weight["one"] / table.bic_weight["two"] == pytest.approx(
        np.exp((fit.bic_ - one.fit.bic_) / 2)
    )
    assert np.isnan(table.elpd["em"])
    theirs = az.compare({"two": posterior.trace, "one": one.trace}, round_to="none")
    ours = table.loc[theirs.index, ["elpd", "elpd_se", "elpd_diff", "diff_se", "stacking_weight"]]
    np.testing.assert_allclose(ours, theirs[["elpd", "se", "elpd_diff", "dse", "weight"]], atol=0.05)
    with pytest.raises(ValueError, match="other data"):
        bm.compare({"two": posterior}, X[:100])


def test_membership_is_compared_row_by_row(X, posterior):
    fit = posterior.fit
    table = bm.compare_membership(fit, posterior, X)
    assert table.index.equals(X.index)
    assert (table.em_cluster == fit.labels_).all()
    np.testing.assert_allclose(table.posterior_certainty, posterior.membership[np.arange(150), fit.labels_])
    assert (table.disagree == (posterior.labels != fit.labels_)).all()
    assert table.overstatement.mean() > 0

    renumbered = bm.GaussianMixture.from_parameters(fit.weights_[::-1], fit.means_[::-1], fit.covariances_)
    pd.testing.assert_frame_equal(bm.compare_membership(renumbered, posterior, X), table)
    summary = posterior.summary()
    assert summary.tables["Rows whose certainty EM overstates most"].index[0] == table.overstatement.idxmax()
    np.testing.assert_allclose(summary.tables["Means"]["EM"], fit.means_.ravel())
    assert "&lt;b&gt;" in summary._repr_html_()


def start_chains(monkeypatch, change):
    begin = Chains.__init__

    def changed(self, *arguments):
        begin(self, *arguments)
        change(self.states)

    monkeypatch.setattr(Chains, "__init__", changed)


def test_chains_on_permuted_labels_are_relabelled_whole(monkeypatch):
    labels = np.repeat([0, 1, 2], [60, 50, 40])
    X = np.random.default_rng(0).standard_normal((150, 2)) * (1 + labels[:, None] / 2) + np.outer(
        labels, [0, 12]
    )
    fit = bm.GaussianMixture(3, family="VII").fit(X)

    def permute(states):
        states[1], states[2] = states[1, [1, 2, 0]], states[2, [0, 2, 1]]

    start_chains(monkeypatch, permute)
    posterior = bm.sample_posterior(fit, X)
    assert posterior.mixing.rhat < 1.01
    np.testing.assert_allclose(posterior.means_, fit.means_, atol=0.1)
    np.testing.assert_allclose(posterior.covariances_, fit.covariances_, rtol=0.1)


def square():
    """Four equal groups at the corners of a square, which two components can pair in two ways."""
    corners = 10 * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    noise = np.random.default_rng(0).standard_normal((20, 2))
    return (corners[:, None] + np.vstack([noise, noise[:, ::-1]])).reshape(-1, 2)


def test_a_rival_mode_that_no_chain_visits_is_announced(monkeypatch):
    monkeypatch.setattr("bayesmix.bayes.reallocation.MOST_LABELS", 0)
    fit = bm.GaussianMixture(2, family="EEE").fit(square())
    with pytest.warns(UserWarning, match="rival clustering, which differs on about 50%"):
        bm.sample_posterior(fit, square(), prior=bm.Prior(scale=1, shrinkage=0.1))


def test_chains_in_different_modes_are_still_flagged(monkeypatch):
    monkeypatch.setattr("bayesmix.bayes.reallocation.MOST_LABELS", 0)
    fit = bm.GaussianMixture(2, family="EEE").fit(square())
    mirrored = bm.GaussianMixture.from_parameters(
        fit.weights_, fit.means_[:, ::-1], fit.covariances_[:, ::-1, ::-1]
    )
    start_chains(monkeypatch, lambda states: np.copyto(states[0], mirrored.result_.parameters))
    notes = " ".join(sample(fit, square(), prior=bm.Prior(scale=1, shrinkage=0.1), thin=1).notes)
    assert "chains disagree" in notes
    assert "rival" not in notes


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"draws": 30}, "too few or too alike"),
        ({"prior": bm.Prior(concentration=0.01), "thin": 5}, "is empty in"),
    ],
)
def test_doubtful_draws_are_announced(options, message):
    X = blobs((200,), d=2)[0]
    with warnings.catch_warnings(record=True, action="always") as caught:
        bm.sample_posterior(bm.GaussianMixture(2, family="EEE").fit(X), X, **options)
    assert any(message in str(warning.message) and warning.filename == __file__ for warning in caught)


def test_an_outlier_and_divergences_are_announced():
    X = np.vstack([blobs((40,), d=2)[0], [[40, 40]]])
    posterior = bm.sample_posterior(bm.GaussianMixture(1).fit(X), X)
    assert "LOO is unreliable" in str(posterior.summary())
    with pytest.warns(UserWarning, match="LOO is unreliable for 1 of the rows"):
        posterior.loo()
    assert "diverged 3" in convergence.divergence_notes(3)[0]


def test_past_the_budgets_draws_are_thinned_and_loo_works_in_blocks(monkeypatch):
    monkeypatch.setattr("bayesmix.bayes.draws.LOG_LIKELIHOOD_BYTES", 10**6)
    monkeypatch.setattr(sampling, "DRAWS_BYTES", 2 * 10**6)
    X, labels = blobs((2000, 1500, 500))
    fit = bm.GaussianMixture(family="VVV", init=labels).fit(X)
    posterior = bm.sample_posterior(fit, X)
    assert "log_likelihood" not in posterior.trace
    assert 1000 < posterior.n_draws < 2000
    assert posterior.trace.posterior.attrs["thin"] == 2
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    tracemalloc.start()
    result, _ = posterior.loo(), posterior.membership_interval()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * posterior.n_draws * len(X)
    assert result.elpd == pytest.approx(fit.log_likelihood_ - fit.n_parameters_, abs=5)


def test_the_posterior_is_better_calibrated_than_em_on_small_overlapping_groups():
    from benchmarks.calibration import log_losses

    em, posterior = np.mean([log_losses(seed, [None], draws=200) for seed in range(40)], axis=0)
    assert posterior < min(em, np.log(2))


def test_a_fit_with_its_columns_in_another_order_is_matched_by_name(X, posterior):
    def fitted(rows):
        return bm.GaussianMixture(family="EEE" if rows.shape[1] > 1 else "E", init=posterior.fit.labels_).fit(
            rows
        )

    wanted = bm.compare_membership(fitted(X), posterior)
    pd.testing.assert_frame_equal(
        bm.compare_membership(fitted(X[["<b>", "a"]]), posterior), wanted, atol=1e-6
    )
    narrow = fitted(X[["a"]])
    np.testing.assert_allclose(bm.compare_membership(narrow, posterior).em_certainty, 1 - narrow.uncertainty_)
    wider = X.assign(c=np.random.default_rng(0).random(len(X)))
    with pytest.raises(ValueError, match=r"lack the fit's columns \['c'\]"):
        bm.compare_membership(fitted(wider), posterior)
    with pytest.raises(ValueError, match="3 columns and the posterior 2"):
        bm.compare_membership(fitted(wider.to_numpy()), posterior)


def test_the_draws_mixtures_give_independent_and_reproducible_samples(posterior):
    sets, again = (np.array([m.sample(200)[0][:, 0] for m in posterior.mixtures(200)]) for _ in range(2))
    assert np.array_equal(sets, again)
    assert abs(np.corrcoef(sets)[np.triu_indices(200, 1)].mean()) < 0.01


def test_the_largest_rhat_is_found_where_chains_differ_only_in_spread():
    draws = np.random.default_rng(0).standard_normal((4, 500, 200))
    draws[:, :, 77] = np.tile([1, -1], 250) * np.abs(draws[:, :, 77]) * [[1], [1], [1], [3]]
    found = convergence.mixing({"x": draws})
    assert (found.rhat_at, found.rhat) == ("x[77]", pytest.approx(array_stats.rhat(draws[:, :, 77])))
    assert found.rhat > 1.1


@pytest.mark.parametrize(("chains", "length"), [(4, 100), (3, 51), (1, 50)])
def test_rhat_equals_arvizs_with_and_without_ties(chains, length):
    draws = np.random.default_rng(0).standard_normal((chains, length, 30)).cumsum(axis=1)
    draws[..., :10] = draws[..., :10].round()
    theirs = array_stats.rhat(np.moveaxis(draws.reshape(max(chains, 2), -1, 30), 2, 0))
    np.testing.assert_allclose(rhats(draws, np.arange(30)), theirs, rtol=1e-10)


def test_a_diagonal_family_has_variances_and_the_covariances_that_they_give(X):
    posterior = sample(bm.GaussianMixture(2, family="VVI").fit(X), X, draws=50)
    drawn = posterior.trace.posterior
    assert drawn["variances"].dims == ("chain", "draw", "component", "feature")
    np.testing.assert_array_equal(drawn["covariances"], drawn["variances"].to_numpy()[..., None] * np.eye(2))
    np.testing.assert_allclose(posterior.covariances_, drawn["covariances"].mean(("chain", "draw")))
    np.testing.assert_allclose(posterior.summary().tables["Variances"]["mean"], posterior.variances_.ravel())


def test_a_diagonal_prior_and_posterior_take_memory_linear_in_the_features(tmp_path):
    def run(d):
        labels = np.arange(60) % 2
        X = np.random.default_rng(0).standard_normal((60, d)) + labels[:, None]
        fit = bm.GaussianMixture(family="VVI", init=labels, prior="auto").fit(X)
        bm.save(sample(fit, X, draws=25, chains=1, tune=5, thin=1), tmp_path / f"{d}.nc")
        return bm.load(tmp_path / f"{d}.nc")

    run(50)
    tracemalloc.start()
    posterior = run(10_000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 250e6  # One matrix would take 800 MB.
    assert posterior.fit.prior_.scale.shape == posterior.prior.scale.shape == (10_000,)
    assert "covariances" not in posterior.trace.posterior
    assert posterior.variances_.mean() == pytest.approx(1, abs=0.1)


def test_arviz_compares_weighted_results_as_it_does_repeated_rows(X):
    weights = np.random.default_rng(0).choice([0, 1, 30], len(X))
    fits = {k: bm.GaussianMixture(k, family="EEE").fit(X, sample_weight=weights) for k in (1, 2)}
    posteriors = {str(k): sample(fit, X, draws=100, thin=5) for k, fit in fits.items()}
    columns = ["elpd", "se", "elpd_diff", "dse", "weight"]
    with warnings.catch_warnings(action="ignore"):
        ours = az.compare({name: p.loo() for name, p in posteriors.items()}, round_to="none")
        copies = az.compare(
            {name: az.loo(p.trace, reff=1) for name, p in posteriors.items()}, round_to="none"
        )
        own = bm.compare(posteriors, X)
    np.testing.assert_allclose(ours[columns], copies[columns], rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(own.diff_se[ours.index], ours.dse, rtol=1e-3)


def test_a_pickled_posterior_answers_alike(posterior):
    again = pickle.loads(pickle.dumps(posterior))
    assert str(again.summary()) == str(posterior.summary())
    assert again.loo().elpd == posterior.loo().elpd


@pytest.mark.parametrize("kind", ["gaussian", "beta"])
def test_the_default_prior_does_not_inflate_a_rare_cluster(kind):
    from benchmarks import calibration

    rates = calibration.rare_cluster_coverage(0.03, 200, 400, getattr(calibration, f"_{kind}_groups"))
    assert rates.min() >= 0.86


@pytest.mark.parametrize("n_draws", [40, 200, 4000])
def test_pareto_smoothing_equals_arvizs_from_light_tails_to_heavy(n_draws):
    random = np.random.default_rng(0)
    log_density = -random.chisquare(3, (n_draws, 40)) * np.geomspace(1e-3, 20, 40) - 800
    log_weights, pareto_k = array_stats.psislw(log_density.T)
    elpd, fitted, ours = loo._smoothed(np.column_stack([log_density, np.full(n_draws, -3.0)]))
    np.testing.assert_allclose(elpd, [*logsumexp(log_density.T + log_weights, axis=1), -3], rtol=1e-11)
    np.testing.assert_allclose(fitted, [*logsumexp(log_density, axis=0, b=1 / n_draws), -3], rtol=1e-11)
    np.testing.assert_allclose(ours, [*pareto_k, 0], atol=1e-7)


@pytest.mark.parametrize(("distribution", "family"), [("factor", "VV2"), ("student", "VVV")])
def test_estimates_are_named_as_the_bootstraps_are(distribution, family):
    X, labels = blobs((60, 60), d=6, gap=10)
    fit = bm.Mixture(2, distribution=distribution, family=family, init=labels).fit(X)
    posterior = sample(fit, X, draws=25, chains=1, thin=1, tune=10)
    estimates = posterior.estimates()
    np.testing.assert_allclose(estimates["EM"], bm.bootstrap(fit, X, 19)["estimate"][estimates.index])
    np.testing.assert_allclose(estimates.loc["means", "mean"], posterior.means_.ravel())
    assert ("Loadings" if distribution == "factor" else "Squared scales") in posterior.summary().tables
