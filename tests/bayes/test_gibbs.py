import warnings

import numba
import numpy as np
import pytest
from scipy import stats

import bayesmix as bm
from bayesmix.distributions.gaussian.family import FAMILIES
from tests.bayes.calibration import least_p_value
from tests.bayes.support import assert_agree, exact_conjugate, sample
from tests.support import blobs, obeys


def test_one_component_matches_the_exact_posterior():
    assert_agree(*exact_conjugate("gibbs"))


def test_one_feature_matches_the_exact_posterior():
    x = np.random.default_rng(0).normal(3, 2, 8)
    fit = bm.GaussianMixture(1).fit(x)
    drawn = sample(fit, x, prior=bm.Prior(0, 2, 4, 5)).trace.posterior["covariances"].to_numpy().ravel()
    scatter = 5 + 8 * x.var() + 2 * 8 / 10 * x.mean() ** 2
    assert stats.kstest(drawn, stats.invgamma(12 / 2, scale=scatter / 2).cdf).pvalue > 0.001


# Between them: every conjugate draw, the shared shape, the Metropolis shapes, and both kinds of axes.
@pytest.mark.parametrize("family", ["VII", "VEI", "EVI", "VEE", "EVE", "VEV", "EVV", "VVV"])
def test_the_truths_rank_among_the_draws_is_uniform(family):
    assert least_p_value(family, 300) > 1e-4


@pytest.mark.parametrize("family", FAMILIES)
def test_every_draw_obeys_the_family(family):
    X, labels = blobs(gap=4)
    drawn = sample(bm.GaussianMixture(family=family, init=labels).fit(X), X, draws=100).trace.posterior
    assert obeys(drawn["covariances"].to_numpy(), family)
    np.testing.assert_allclose(drawn["weights"].sum("component"), 1)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(("name", "k"), [("lecture", 3), ("iris", 2)])
def test_default_chains_mix_on_the_reference_data(dataset, name, k, family):
    import arviz as az

    X, _ = dataset(name)
    posterior = sample(bm.GaussianMixture(k, family=family).fit(X), X)
    drawn = posterior.trace.posterior.to_dataset()
    drawn["covariances"] = drawn["covariances"].where(drawn["covariances"] != 0, drawn["weights"])
    good = az.rhat(drawn).to_dataarray().max() <= 1.01 and az.ess(drawn).to_dataarray().min() >= 400
    # Three diagonal components have several modes on the lecture's data.
    unidentified = name == "lecture" and family in ("VEI", "VVI")
    assert good or (
        unidentified and any("chains disagree" in note or "too alike" in note for note in posterior.notes)
    )


def test_weights_count_as_repeated_rows():
    X, _ = blobs((30, 20), d=2, gap=3)
    weights = np.random.default_rng(0).integers(0, 5, len(X))
    repeated = X.repeat(weights, axis=0)
    options = {"n_components": 2, "family": "EEE"}
    one = sample(bm.GaussianMixture(**options).fit(X, sample_weight=weights), X)
    other = sample(bm.GaussianMixture(**options).fit(repeated), repeated)
    assert_agree(one.trace.posterior, other.trace.posterior)
    with warnings.catch_warnings(action="ignore"):
        assert one.loo().elpd == pytest.approx(other.loo().elpd, abs=0.5)
        assert one.loo().se == pytest.approx(other.loo().se, rel=0.02)


def test_threads_change_no_draw(monkeypatch):
    X, labels = blobs(gap=4)
    fit, traces = bm.GaussianMixture(family="EVE", init=labels).fit(X), []
    for threads in "1", "3":
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        traces.append(sample(fit, X, draws=50).trace.posterior)
    assert traces[0].equals(traces[1])


@pytest.mark.parametrize("family", ["EII", "VVI", "EEE", "VEV", "VVV"])
@pytest.mark.parametrize("centres", [(0, 1000), (0, 3, 1000)])
def test_distant_groups_keep_their_spread_and_their_rows(centres, family):
    labels = np.repeat(np.arange(len(centres)), 100)
    X = np.random.default_rng(0).standard_normal((len(labels), 2)) + np.outer(
        np.array(centres)[labels], [1, 0]
    )
    posterior = sample(bm.GaussianMixture(len(centres), family=family).fit(X), X)
    spreads = np.sqrt(posterior.trace.posterior["covariances"].to_numpy().diagonal(0, 3, 4)).mean(axis=(0, 1))
    wanted = [X[labels == k].std(axis=0, ddof=1) for k in range(len(centres))]
    np.testing.assert_allclose(spreads[np.argsort(posterior.means_[:, 0])], wanted, rtol=0.15)
    assert (posterior.trace.posterior["weights"].min("component") > 0.05).mean() >= 0.9


def test_the_callers_own_compiled_random_numbers_are_untouched():
    @numba.njit
    def next_number(seed):
        if seed:
            np.random.seed(seed)  # noqa: NPY002
        return np.random.random()  # noqa: NPY002

    X, labels = blobs(gap=4)
    fit = bm.GaussianMixture(family="EVE", init=labels).fit(X)
    next_number(7)
    wanted = next_number(0)
    next_number(7)
    sample(fit, X, draws=25, chains=1)
    assert next_number(0) == wanted
