"""What every distribution must do. A new one adds a line to `CASES`."""

import pkgutil
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix import distributions
from bayesmix.data.coverage import counts_of, joined
from bayesmix.data.table import Table
from examples.poisson import Poisson
from tests.bayes.support import assert_agree, sample

GROUPS = np.repeat([0, 1], [180, 120])


class Case(NamedTuple):
    distribution: Any
    rows: Callable  # From a generator, three columns for the `GROUPS`.
    scipy: Callable  # From one component's variables, some columns and rows in those, their log density.
    family: str | None = None
    counted: bool = False  # Ratios with their coverage take no noise, and must be in memory.


def cellwise(logs):
    return lambda variables, seen, X: logs(X, **{name: v[seen] for name, v in variables.items()}).sum(axis=1)


LEVELS = np.array([1, 2, 3, 4, 5])


def from_levels(random, chances):
    """Three columns, given the probabilities of the `LEVELS` in each group and column."""
    return LEVELS[(random.random((300, 3, 1)) > np.cumsum(chances, axis=-1)[GROUPS]).sum(axis=-1)]


def by_level(variables, seen, X, name="probabilities"):
    chances = variables[name].reshape(-1, len(LEVELS))[seen]
    return sum(
        stats.multinomial(1, own).logpmf(cells[:, None] == LEVELS)
        for own, cells in zip(chances, X.T, strict=True)
    ) + 0 * X.sum(axis=1)


def categories(random):
    return from_levels(
        random, 0.02 + 0.45 * (np.eye(5)[[[0, 1, 4], [3, 2, 0]]] + np.eye(5)[[[2, 3, 1], [4, 0, 3]]])
    )


def ratings(random):
    return from_levels(random, softmax(np.multiply.outer([[-1, 1, -1], [1, -1, 1]], 1.2 * LEVELS), axis=-1))


def counts(random):
    rates = np.array([[3, 40, 4], [35, 4, 45]])[GROUPS]
    return random.negative_binomial(6, 6 / (6 + rates)) * (random.random((300, 3)) > 0.1)


def count_logs(X, means, rates, dispersions, extra_zeros):
    chances = stats.nbinom.pmf(X, 1 / dispersions, 1 / (1 + rates * dispersions))
    return np.log((1 - extra_zeros) * chances + extra_zeros * (X == 0))


def mixed_rows(random):
    rows = random.normal(np.array([[0, 0, 0], [4, 0, -3]])[GROUPS]) @ np.triu(np.ones((3, 3)))
    return np.column_stack([rows[:, 0], categories(random)[:, 0], rows[:, 2]])


def mixed_logs(v, seen, X):
    rows, numeric = np.zeros((len(X), 3)), seen[::2]
    rows[:, seen] = X
    logs = by_level(v, [0], rows[:, 1:2], "categorical_probabilities") if seen[1] else 0
    if not numeric.any():
        return logs
    block = stats.multivariate_normal(
        v["means"][::2][numeric], v["gaussian_covariances"][numeric][:, numeric]
    )
    return logs + block.logpdf(rows[:, ::2][:, numeric])


def piled_rows(random):
    rows = random.normal(np.array([[0, 10, 0], [4, 13, -3]])[GROUPS]) @ np.triu(np.ones((3, 3)))
    return np.where((random.random((300, 3)) < 0.2 + 0.2 * GROUPS[:, None]) & [False, True, False], 0, rows)


def piled_logs(v, seen, X):
    rows, logs = np.zeros((len(X), 3)), np.zeros(len(X))
    rows[:, seen] = X
    for at_zero, chance in enumerate(v["categorical_probabilities"] if seen[1] else [None, 1]):
        chosen, within = (rows[:, 1] == 0) == at_zero, seen & [True, not at_zero, True]
        if chosen.any() and within.any():
            block = v["means_within_limits"][within], v["gaussian_covariances"][within][:, within]
            logs[chosen] = stats.multivariate_normal(*block).logpdf(rows[chosen][:, within])
        logs[chosen] += np.log(chance or 1)
    return logs


def censored_rows(random):
    return CASES["gaussian"].rows(random).clip(None, [4.5, np.inf, np.inf])


def censored_logs(v, seen, X):
    plain, means, matrix = CASES["gaussian"].scipy, v["means"][seen], v["covariances"][seen][:, seen]
    if not seen[0]:
        return plain(v, seen, X)
    slopes = np.linalg.solve(matrix[1:, 1:], matrix[1:, 0])
    given = stats.norm(
        means[0] + (X[:, 1:] - means[1:]) @ slopes, np.sqrt(matrix[0, 0] - matrix[0, 1:] @ slopes)
    )
    rest = plain(v, seen & [False, True, True], X[:, 1:]) if seen[1:].any() else 0
    return rest + np.where(X[:, 0] == 4.5, given.logsf(4.5), given.logpdf(X[:, 0]))


CASES = {
    "censored": Case("auto", censored_rows, censored_logs, "VVV"),
    "piled": Case("auto", piled_rows, piled_logs, "VVV"),
    "categorical": Case("categorical", categories, by_level),
    "ordinal": Case("ordinal", ratings, by_level),
    "count": Case("count", counts, cellwise(count_logs)),
    "mixed": Case({1: "categorical"}, mixed_rows, mixed_logs, "VVV"),
    "gaussian": Case(
        "gaussian",
        lambda random: random.normal(np.array([[0, 0, 0], [4, 3, -3]])[GROUPS]) @ np.triu(np.ones((3, 3))),
        lambda v, seen, X: stats.multivariate_normal(
            v["means"][seen], v["covariances"][seen][:, seen]
        ).logpdf(X),
        "VVV",
    ),
    "student": Case(
        "student",
        lambda random: (
            (
                np.array([[0, 0, 0], [5, 4, -4]])[GROUPS]
                + stats.multivariate_t(np.zeros(3), df=6).rvs(300, random)
            )
            @ np.triu(np.ones((3, 3)))
        ),
        lambda v, seen, X: stats.multivariate_t(
            v["means"][seen], v["scale_matrices"][seen][:, seen], v["degrees_of_freedom"]
        ).logpdf(X),
        "VVV",
    ),
    "factor": Case(
        "factor",
        lambda random: (
            random.normal(np.array([[0, 0, 0], [4, -3, 3]])[GROUPS]) + 1.2 * random.normal(size=(300, 1))
        ),
        lambda v, seen, X: stats.multivariate_normal(
            v["means"][seen], (v["loadings"] @ v["loadings"].T + np.diag(v["uniquenesses"]))[seen][:, seen]
        ).logpdf(X),
        "EE1",
    ),
    "beta": Case(
        "beta",
        lambda random: random.beta(np.array([[3, 20, 4], [16, 4, 18]])[GROUPS], 8),
        cellwise(lambda X, means, alpha, beta: stats.beta.logpdf(X, alpha, beta)),
    ),
    "beta_binomial": Case(
        "beta_binomial",
        lambda random: joined(
            random.binomial(reads := random.poisson(60, (300, 3)), CASES["beta"].rows(random)), reads
        ),
        cellwise(lambda X, means, alpha, beta: stats.betabinom.logpmf(*counts_of(X), alpha, beta)),
        counted=True,
    ),
    "poisson": Case(
        Poisson(),
        lambda random: random.poisson(np.array([[2, 12, 3], [11, 3, 12]])[GROUPS]),
        cellwise(lambda X, means: stats.poisson.logpmf(X, means)),
    ),
}


@pytest.fixture(params=CASES)
def case(request):
    return CASES[request.param]


@pytest.fixture
def X(case):
    random = np.random.default_rng(0)
    return np.where(random.random((300, 3)) < 0.05, np.nan, case.rows(random))


def mixture(case, n_components=2, **options):
    if case.counted:
        options.pop("noise", None)
    return bm.Mixture(n_components, distribution=case.distribution, family=case.family, **options)


def scipy_log_densities(case, fit, X):
    own = {name: fit.parameters_[name].to_numpy() for name in fit.parameters_ if name != "weights"}
    logs = np.tile(np.log(fit.weights_), (len(X), 1))
    patterns, which = np.unique(~np.isnan(X), axis=0, return_inverse=True)
    for index, seen in enumerate(patterns):
        for k in range(fit.n_components_ * seen.any()):
            variables = {name: values[k] for name, values in own.items()}
            logs[which == index, k] += case.scipy(variables, seen, X[which == index][:, seen])
        if fit.noise:
            logs[which == index, -1] -= np.log(np.ptp(fit.noise_box_, axis=0)[seen]).sum()
    return logsumexp(logs, axis=1)


def test_every_built_in_distribution_has_a_case():
    assert {module.name for module in pkgutil.iter_modules(distributions.__path__) if module.ispkg} <= set(
        CASES
    )


@pytest.mark.parametrize("options", [{}, {"noise": True}, {"prior": "auto"}, {"algorithm": "cem"}], ids=str)
def test_the_search_finds_the_groups_with_the_density_that_scipy_gives(case, X, options):
    fit = mixture(case, range(1, 5), **options).fit(X)
    assert fit.n_components_ == 2
    assert adjusted_rand_score(GROUPS, fit.labels_) > 0.8
    np.testing.assert_allclose(fit.score_samples(X), expected := scipy_log_densities(case, fit, X), atol=1e-8)
    assert fit.log_likelihood_ == pytest.approx(expected.sum())


def test_em_never_falls(case, X):
    start = np.where(np.arange(300) % 3, GROUPS, 1 - GROUPS)
    reached = [mixture(case, init=start, tol=0, max_iter=n).fit(X).log_likelihood_ for n in range(1, 13)]
    assert (np.diff(reached) > -1e-8).all()
    assert reached[-1] > reached[0] + 10


def test_statistics_merge(case, X):
    result = mixture(case).fit(X).result_
    model, parts = result.specification.model, []
    for rows in X, X[:70], X[70:]:
        parts.append(model.new_statistics(2))
        result.specification.rows(Table(rows)).e_step(model, result.parameters, False, parts[-1])
    model.merge(parts[1], parts[2])
    np.testing.assert_allclose(parts[1], parts[0], rtol=1e-9, atol=1e-9)


def test_weights_count_as_copies(case, X):
    weights = np.arange(300) % 3
    weighted, repeated = (
        mixture(case).fit(X, sample_weight=weights),
        mixture(case).fit(X.repeat(weights, axis=0)),
    )
    np.testing.assert_allclose(weighted.means_, repeated.means_, rtol=1e-3, atol=1e-4)
    assert weighted.bic_ == pytest.approx(repeated.bic_)


def test_variables_pack_and_unpack(case, X):
    result = mixture(case, noise=True).fit(X).result_
    stack = {name: np.stack([values] * 2) for name, values in result.variables.items()}
    np.testing.assert_array_equal(result.specification.pack(stack)[1], result.parameters)


def test_samples_have_the_means_and_imputed_cells_lie_near_the_truth(case, X):
    fit, truth = mixture(case).fit(X), case.rows(random := np.random.default_rng(1))
    rows, labels = fit.sample(20_000)
    own = rows[labels == 0]
    assert (np.abs(own.mean(axis=0) - fit.means_[0]) < 4 * stats.sem(own)).all()
    gaps = np.arange(3) == random.integers(3, size=(300, 1))
    filled, spreads = fit.impute(np.where(gaps, np.nan, truth), return_std=True)
    assert ((filled - truth)[gaps] / spreads[gaps]).std() == pytest.approx(1, abs=0.25)


def test_marginal_densities_are_those_of_rows_with_the_other_cells_missing(case, X):
    fit, rows = mixture(case).fit(X), X[~np.isnan(X).any(axis=1)]
    specification = fit.result_.specification
    logs = specification.distribution.marginal_log_density(fit.result_.variables, [2, 0], rows[:, [2, 0]])
    np.testing.assert_allclose(
        logsumexp(logs, axis=1, b=fit.weights_), fit.score_samples(rows * [1, np.nan, 1])
    )


@pytest.mark.parametrize("options", [{}, {"noise": True, "prior": "auto"}], ids=str)
def test_a_saved_fit_and_its_posterior_answer_alike(case, X, options, tmp_path):
    fit = mixture(case, **options).fit(X)
    with warnings.catch_warnings(action="ignore"):
        posterior = bm.sample_posterior(fit, X, draws=30, chains=2, thin=1)
    for model in fit, posterior:
        bm.save(model, tmp_path / "model.nc")
        np.testing.assert_array_equal(bm.load(tmp_path / "model.nc").predict_proba(X), model.predict_proba(X))
    assert str(bm.load(tmp_path / "model.nc").fit.summary()) == str(fit.summary())


def test_the_bootstrap_and_the_posterior_agree_on_the_errors_of_the_means(case, X):
    fit = mixture(case).fit(X)
    errors = bm.bootstrap(fit, X, 200).loc["means", "se"].to_numpy()
    with warnings.catch_warnings(action="ignore"):
        spreads = (
            bm.sample_posterior(fit, X, draws=300, thin=1).trace.posterior["means"].std(["chain", "draw"])
        )
    np.testing.assert_allclose(errors, spreads.to_numpy().ravel(), rtol=0.3)


def test_dask_gives_the_fit_in_memory(case, X):
    if case.counted:
        with pytest.raises(ValueError, match="needs the reads"):
            mixture(case).fit(da.from_array(X, (70, 3)))
        return
    lazy, fit = mixture(case).fit(da.from_array(X, (70, 3))), mixture(case).fit(X)
    assert lazy.log_likelihood_ == pytest.approx(fit.log_likelihood_)
    np.testing.assert_array_equal(lazy.labels_.compute(), fit.labels_)


def test_a_few_known_labels_name_the_groups(case, X):
    names = np.array(["b", "a"], object)[GROUPS]
    fit = mixture(case, None).fit(X, known=np.where(np.arange(300) % 15, None, names))
    assert fit.component_classes_.tolist() == ["a", "b"]
    assert (fit.labels_ == names).mean() > 0.94


def test_the_plots_draw_it(case, X):
    import matplotlib.pyplot as plt

    frame = pd.DataFrame(X, columns=["a", 1, "c"])
    fit = mixture(case).fit(frame)
    assert bm.plots.density(fit, frame, columns=1).get_title() == "Marginal density"
    assert bm.plots.classification(fit, frame).axes
    plt.close("all")


@pytest.mark.slow
def test_the_gradient_matches_finite_differences(case, X):
    model = bm.to_pymc(mixture(case, noise=True).fit(X), X)
    function, random = model.logp_dlogp_function(ravel_inputs=True), np.random.default_rng(0)
    function.set_extra_values({})
    point = np.concatenate([np.ravel(value) for value in model.initial_point().values()])
    point += 0.2 * random.normal(size=len(point))
    slopes = [
        (function(point + step)[0] - function(point - step)[0]) / 2e-5 for step in 1e-5 * np.eye(len(point))
    ]
    np.testing.assert_allclose(function(point)[1], slopes, rtol=1e-4, atol=1e-4)


@pytest.mark.slow
def test_gibbs_agrees_with_nuts(case, X):
    fit = mixture(case).fit(X)
    assert_agree(sample(fit, X).trace.posterior, sample(fit, X, "nuts", draws=500).trace.posterior)


def test_a_value_outside_the_support_is_named():
    with pytest.raises(ValueError, match=r"whole numbers from 0, but row 1, column 0 is 2\.5"):
        bm.Mixture(distribution=Poisson()).fit([1, 2.5, 3])


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(ValueError, match="Choose from 'beta'"):
        bm.Mixture(distribution="cauchy").fit([1, 2.5, 3])


def test_a_known_label_holds_its_row_in_that_component():
    from bayesmix.fitting.memberships import NO_RESULTS
    from bayesmix.runtime.random import NO_RANDOM

    result = bm.GaussianMixture.from_parameters([0.5, 0.5], [0, 2], [1, 1]).result_
    block = result.specification.rows(Table(np.ones((3, 1)))).whole._replace(labels=np.array([1, -1, 0]))
    out, model = NO_RESULTS._replace(membership=np.empty((3, 2))), result.specification.model
    found, _ = block.reduce(model, result.parameters, False, NO_RANDOM, model.new_statistics(0), out)
    np.testing.assert_allclose(out.membership, [[0, 1], [0.5, 0.5], [1, 0]])
    assert found == pytest.approx(3 * stats.norm.logpdf(1) + 2 * np.log(0.5))


@pytest.mark.slow
@pytest.mark.parametrize(("name", "family"), [("student", "VVI"), ("factor", "VE1")])
def test_pymc_draws_rows_with_the_spread_of_the_fit(name, family):
    import pymc as pm

    X = CASES[name].rows(np.random.default_rng(0))
    fit = bm.Mixture(2, distribution=name, family=family).fit(X)
    model = bm.to_pymc(fit, X)
    known = {"unrotated_loadings": fit.loadings_} if name == "factor" else {}
    known |= {name: values.to_numpy() for name, values in fit.parameters_.items() if name != "loadings"}
    rows = pm.draw(pm.do(model, known)["X"], 40, random_seed=0, mode="FAST_COMPILE").reshape(-1, 3)
    for ours, theirs in zip(fit.sample(12_000)[0].T, rows.T, strict=True):
        assert stats.ks_2samp(ours, theirs).pvalue > 0.001
