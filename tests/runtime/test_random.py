import numpy as np
import pytest
from scipy import stats

from bayesmix.runtime.compiled import kernel
from bayesmix.runtime.random import binomial, exponential, gamma, normal, random_state, uniform, von_mises

UNIFORM, EXPONENTIAL, NORMAL, GAMMA, VON_MISES, BINOMIAL = range(6)


@kernel
def fill(random, kind, first, second, out):
    for index in range(len(out)):
        if kind == UNIFORM:
            out[index] = uniform(random)
        elif kind == EXPONENTIAL:
            out[index] = exponential(random)
        elif kind == NORMAL:
            out[index] = normal(random)
        elif kind == GAMMA:
            out[index] = gamma(random, first)
        elif kind == VON_MISES:
            out[index] = von_mises(random, first)
        else:
            out[index] = binomial(random, first, second)


def draws(kind, first=0, second=0, size=50_000):
    out = np.empty(size)
    fill(random_state(1), kind, float(first), float(second), out)
    return out


def test_the_stream_is_numpys():
    wanted = np.random.Generator(np.random.SFC64(1)).random(1000)
    np.testing.assert_allclose(draws(UNIFORM, size=1000), wanted, rtol=0, atol=2**-52)


@pytest.mark.parametrize(
    ("kind", "parameter", "exact"),
    [
        (EXPONENTIAL, 0, stats.expon()),
        (NORMAL, 0, stats.norm()),
        *((GAMMA, shape, stats.gamma(shape)) for shape in (0.05, 0.7, 1, 2.5, 1e9)),
        (VON_MISES, 0, stats.uniform(-np.pi, 2 * np.pi)),
        *((VON_MISES, kappa, stats.vonmises(kappa)) for kappa in (1e-6, 0.5, 4, 9e5, 1e8)),
    ],
)
def test_continuous_draws_follow_their_distributions(kind, parameter, exact):
    assert stats.kstest(draws(kind, parameter), exact.cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("trials", "chance"), [(1, 0.3), (24, 0.5), (25, 0.9), (300, 0.002), (1000, 0.999), (10**10, 0.2)]
)
def test_binomial_draws_follow_their_distribution(trials, chance):
    found, exact = draws(BINOMIAL, trials, chance), stats.binom(trials, chance)
    spread = exact.cdf(found) - np.random.default_rng(0).random(len(found)) * exact.pmf(found)
    assert stats.kstest(spread, "uniform").pvalue > 1e-3


def test_parameters_that_have_overflowed_cannot_make_a_draw_loop():
    for kind, parameter in (GAMMA, np.nan), (GAMMA, np.inf), (GAMMA, -1), (VON_MISES, np.nan):
        assert np.isnan(draws(kind, parameter, size=1)).all()
    assert not draws(BINOMIAL, 100, np.nan, size=1).any()
