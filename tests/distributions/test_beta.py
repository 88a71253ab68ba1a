import numpy as np
import pytest
from scipy import optimize, special

from bayesmix.distributions.beta.model import plain_model
from bayesmix.distributions.beta.prior import BetaPrior, with_prior
from bayesmix.fitting.rows import Rows
from bayesmix.fitting.wide import WideRows
from bayesmix.runtime.random import random_state
from tests.methylation import joint_log_densities, methylation


def estimated(model, statistics):
    parameters = model.new_parameters(len(statistics))
    assert model.maximize(statistics, parameters)[0] == 0
    return parameters


def test_shapes_are_recovered_from_their_expected_statistics_over_eight_orders_of_magnitude():
    alpha, beta = 10 ** np.random.default_rng(0).uniform(-2.5, 5.5, (2, 1, 2000))
    model = plain_model(np.full(2000, 1e6), 1e-4)
    truth = model.parameters_of(np.ones(1), alpha, beta)
    found = estimated(model, model.expected_statistics(truth, 50.0))
    np.testing.assert_allclose(model.shapes(found), (alpha, beta), rtol=1e-5)
    np.testing.assert_allclose(-found[:, 1, :2000], special.betaln(*model.shapes(found)), 1e-9, 1e-8)


@pytest.mark.parametrize(("ceiling", "precision"), [(20.0, None), (1e6, 5.0), (8.0, 50.0)])
def test_the_m_step_is_the_optimum_under_a_ceiling_and_a_prior(ceiling, precision):
    x = np.random.default_rng(1).beta(30, 70, (12, 1))
    model, rate = plain_model(np.array([ceiling]), 1e-4), 0
    if precision:
        model, rate = with_prior(model, BetaPrior(precision).for_features(1)), 2 / precision
    found = model.shapes(
        estimated(model, Rows(x, np.ones(12)).statistics_from_labels(model, np.zeros(12, int), 1))
    )

    def loss(shapes):
        return rate * shapes.sum() - joint_log_densities(x, [1], *shapes).sum()

    limit = optimize.LinearConstraint([1, 1], ub=ceiling)
    best = optimize.minimize(loss, [1, 1], bounds=[(0.01, None)] * 2, constraints=limit, tol=1e-13)
    np.testing.assert_allclose(np.ravel(found), best.x, rtol=1e-4)


@pytest.mark.parametrize("kind", [Rows, WideRows])
@pytest.mark.parametrize("d", [1, 33, 300])
def test_both_passes_agree_with_scipy_on_weighted_rows_with_holes(kind, d):
    random = np.random.default_rng(d)
    X, weights = methylation((200, 101), d, missing=0.2)[0], random.uniform(0, 2, 301)
    mixture = np.array([0.5, 0.3, 0.2]), *random.uniform(2, 2 + 3 / d**0.5, (2, 3, d))
    model = plain_model(np.full(d, 1e6), 1e-4)
    parameters, statistics = model.parameters_of(*mixture), model.new_statistics(3)
    log_likelihood, _ = kind(X, weights).e_step(model, parameters, False, statistics)

    joint = joint_log_densities(X, *mixture)
    shares = special.softmax(joint, axis=1)
    assert log_likelihood == pytest.approx(weights @ special.logsumexp(joint, axis=1))
    cells = np.nan_to_num([X * 0 + 1, np.log(X), np.log1p(-X)])
    np.testing.assert_allclose(statistics[:, 1:, :d], np.einsum("i,ik,lij->klj", weights, shares, cells))
    np.testing.assert_allclose(
        kind(X, weights).classify(model, parameters, "membership")[3], shares, 0, 1e-10
    )


@pytest.mark.parametrize("n", [0, 1, 2, 5, 40, 3000])
@pytest.mark.parametrize("shapes", [(0.3, 0.5), (0.6, 40), (30, 70)])
def test_metropolis_draws_follow_the_posterior_found_by_quadrature(n, shapes):
    x, chains = np.random.default_rng(n).beta(*shapes, n), 4096
    sums, rate = np.array([n, np.log(x).sum(), np.log1p(-x).sum()]), 2 / sum(shapes)
    model = with_prior(plain_model(np.full(chains, 1e6), 1e-4), BetaPrior(2 / rate).for_features(chains))
    statistics = model.new_statistics(1)
    statistics[0, 1:] = sums[:, None]
    parameters = model.parameters_of(np.ones(1), *np.multiply.outer(shapes, np.ones((1, chains))))
    random = random_state(0)
    for _ in range(30):
        before = parameters.copy()
        model.draw(statistics, parameters, random)
    assert (parameters != before)[0, 2].mean() > 0.8

    logs = np.log(model.shapes(parameters))[:, 0]
    grid = np.array(np.meshgrid(*(np.log(s) + np.linspace(-16, 10, 600) / (1 + n) ** 0.5 for s in shapes)))
    a, b = np.exp(grid)
    mass = special.softmax(
        a * (sums[1] - rate) + b * (sums[2] - rate) - n * special.betaln(a, b) + grid.sum(0)
    )
    for drawn, exact in zip([*logs, logs[0] - logs[1]], [*grid, grid[0] - grid[1]], strict=True):
        mean = (mass * exact).sum()
        spread = np.sqrt((mass * (exact - mean) ** 2).sum())
        assert drawn.mean() == pytest.approx(mean, abs=4 * spread / chains**0.5)
        assert drawn.std() == pytest.approx(spread, rel=0.06)
