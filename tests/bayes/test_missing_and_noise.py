import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy.special import logsumexp, softmax

import bayesmix as bm
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.target import target_of
from tests.bayes.support import SLOW, assert_agree, sample
from tests.incomplete import marginal_joint, marginal_log_densities, punched, with_outliers
from tests.support import blobs

CLEAN, GROUPS = blobs((50, 30), d=3, gap=6)
X, LABELS = with_outliers(CLEAN, GROUPS, 12)


@pytest.fixture(scope="module")
def posterior():
    return sample(bm.GaussianMixture(2, family="EEE", noise=True).fit(X), X, draws=200)


@pytest.mark.parametrize(
    ("family", "share", "noise", "options"),
    [
        pytest.param("VVV", 0.25, False, {}, marks=SLOW),
        pytest.param("VVI", 0.25, False, {}, marks=SLOW),
        pytest.param("EEE", 0, True, {"equal_weights": True}, marks=SLOW),
        ("VEE", 0.2, True, {}),
    ],
)
def test_gibbs_and_nuts_agree(family, share, noise, options):
    """Gibbs draws the missing cells of each copy of a row, and NUTS integrates them out."""
    rows, labels = (X, LABELS) if noise else (CLEAN, GROUPS)
    rows, counts = punched(rows, share), np.random.default_rng(0).choice([1, 1, 2, 6], len(rows))
    fit = bm.GaussianMixture(family=family, init=labels, noise=noise, **options).fit(
        rows, sample_weight=counts
    )
    gibbs, nuts = sample(fit, rows, draws=2000), sample(fit, rows, "nuts")
    assert_agree(gibbs.trace.posterior, nuts.trace.posterior)
    assert min(gibbs.mixing.ess, nuts.mixing.ess) > 400


def test_a_diagonal_component_has_the_exact_posterior_of_its_observed_cells():
    rows, random = punched(CLEAN[:20], 0.4), np.random.default_rng(0)
    fit = bm.GaussianMixture(1, family="VVI").fit(rows)
    drawn = sample(fit, rows, prior=bm.Prior(0, 2, 4, 5)).trace.posterior
    n, mean = (~np.isnan(rows)).sum(axis=0), np.nanmean(rows, axis=0)
    scatter = 5 + n * np.nanvar(rows, axis=0) + 2 * n / (2 + n) * mean**2
    variances = scatter / random.chisquare(4 + n, (4, 10_000, 1, 3))
    means = random.normal(n * mean / (2 + n), np.sqrt(variances / (2 + n)))
    dims = drawn["means"].dims
    found = {
        "means": drawn["means"].to_numpy(),
        "variances": drawn["covariances"].to_numpy().diagonal(0, 3, 4),
    }
    assert_agree(
        xr.Dataset({"means": (dims, means), "variances": (dims, variances)}),
        xr.Dataset({name: (dims, values) for name, values in found.items()}),
    )


def test_new_rows_with_missing_cells_are_averaged_over_the_draws(posterior):
    rows = punched(X, 0.3)
    joint = np.array([marginal_joint(rows, mixture) for mixture in posterior.mixtures(posterior.n_draws)])
    shares = softmax(joint, axis=2)
    np.testing.assert_allclose(posterior.predict_proba(rows), shares.mean(axis=0), atol=1e-9)
    np.testing.assert_allclose(posterior.score_samples(rows), logsumexp(joint, (0, 2)) - np.log(len(joint)))
    together = np.einsum("sik,sjk->ij", shares[..., :2], shares[..., :2]) / len(joint)
    np.fill_diagonal(together, 1)
    np.testing.assert_allclose(posterior.co_clustering(rows), together, atol=1e-9)


def test_noise_is_labelled_minus_one_throughout(posterior):
    drawn = posterior.trace.posterior
    assert drawn["weights"].sel(label=-1).mean() == pytest.approx(12 / 92, abs=0.04)
    assert (posterior.n_components_, drawn.sizes["component"], posterior.membership.shape) == (2, 2, (92, 3))
    assert (posterior.labels == LABELS).mean() > 0.95
    table, compared = posterior.membership_table(), bm.compare_membership(posterior.fit, posterior)
    np.testing.assert_allclose(table[["p0", "p1", "p_noise"]].sum(axis=1), 1)
    assert (table["cluster"] == posterior.labels).all()
    assert (compared["em_cluster"] == posterior.fit.labels_).all()
    assert (compared["posterior_cluster"] == posterior.labels).all()
    summary = posterior.summary()
    assert list(summary.tables["Weights"].index) == [0, 1, -1]
    assert summary.facts["rows in another cluster than EM's"] == str(compared["disagree"].sum())
    with pytest.raises(ValueError, match="has noise"):
        bm.compare_membership(bm.GaussianMixture(3, family="EII").fit(X), posterior)


def test_relabelling_never_swaps_noise_for_a_cluster(posterior):
    target = target_of(posterior.fit, posterior.features(), None, None)
    swapped, drowned = target.start[[1, 0, 2]], target.start.copy()
    drowned[0, 1] += 100  # Its rows fall to the noise.
    order = (
        Matcher(target.specification, target.rows, target.start)
        .match(np.stack([swapped, drowned]), target.start)
        .order
    )
    assert order.tolist() == [[1, 0, 2], [0, 1, 2]]


def test_noise_that_the_data_do_not_need_draws_no_warning():
    rows, _ = blobs((150, 100), gap=10)
    found = bm.sample_posterior(bm.GaussianMixture(2, family="VVV", noise=True).fit(rows), rows)
    assert found.weights_[-1] < 0.02


def test_the_pymc_model_has_the_marginal_likelihood_and_draws_noise():
    rows = punched(X, 0.2)
    fit = bm.GaussianMixture(family="EEE", init=LABELS, noise=True).fit(rows)
    model = bm.to_pymc(fit, rows)
    pointwise = model.compile_logp(model["X"], sum=False, mode="FAST_COMPILE")(model.initial_point())[0]
    np.testing.assert_allclose(pointwise, marginal_log_densities(rows, fit), atol=1e-6)

    with pm.Model():
        made = bm.bayes.gaussian_rows(
            "X", [0.7, 0.3], np.zeros((1, 3)), np.eye(3)[None], observed=rows, noise_box=[[50] * 3, [60] * 3]
        )
    drawn = pm.draw(made, 50, random_seed=0, mode="FAST_COMPILE")
    assert ((drawn >= 50) & (drawn <= 60)).all(axis=2).mean() == pytest.approx(0.3, abs=0.03)
