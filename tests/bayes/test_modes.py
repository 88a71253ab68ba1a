"""Chains that cross between modes, and what is said of the modes."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import brentq
from scipy.special import expit, gammaln, softmax

import bayesmix as bm
from bayesmix.bayes import convergence, sampling
from bayesmix.bayes.explorer import Explorer
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.jumps import Jumps
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.relabel import Matcher
from bayesmix.bayes.rivals import Rivals
from bayesmix.bayes.singletons import Singletons
from bayesmix.bayes.target import target_of
from bayesmix.fitting.multistart import Plan
from tests.bayes import calibration
from tests.bayes.exact import PRIOR, marginal_of
from tests.bayes.mirrored import CASES, two_modes
from tests.bayes.support import SLOW, sample

CORNERS = np.repeat([[-1, -1], [-1, 1], [1, -1], [1, 1]], 15, axis=0)
SIDES = (CORNERS.T > 0).astype(int)


def rectangle(stretch):
    """Four tight groups, which two components pair off by the first column or by the second."""
    return CORNERS * [6 * stretch, 6] + np.random.default_rng(0).normal(0, 0.7, CORNERS.shape)


def with_mass(share, family):
    """The rectangle on which pairing by the first column has this share of the two pairings' mass."""

    def gap(stretch):
        marginal = marginal_of(rectangle(stretch), family, 2)
        return expit(marginal(SIDES[0]) - marginal(SIDES[1])) - share

    return rectangle(brentq(gap, 0.7, 1.4, xtol=1e-5))


@pytest.mark.parametrize("family", ["VVV", pytest.param("VEI", marks=SLOW)])
def test_modes_of_known_mass_get_their_shares(family):
    X = with_mass(0.7, family)
    fit = bm.GaussianMixture(2, family=family, init=SIDES[1]).fit(X)
    posterior = sample(fit, X, prior=PRIOR)
    assert posterior.mixing.rhat < 1.01
    assert not [note for note in posterior.notes if "LOO" not in note]
    np.testing.assert_allclose(posterior.modes["share"][:2], [0.7, 0.3], atol=0.05)
    assert posterior.modes["rows_unlike_em"][:2].tolist() == [30, 0]
    assert posterior.co_clustering(X[[0, 15]])[0, 1] == pytest.approx(0.7, abs=0.05)
    assert "Modes" in posterior.summary().tables


@pytest.mark.parametrize(
    "distribution",
    [
        "beta",
        "beta_binomial",
        *(pytest.param(name, marks=SLOW) for name in ("student", "ordinal", "censored")),
    ],
)
def test_other_distributions_modes_get_their_known_shares(distribution):
    fit, X, _, share = two_modes(distribution)
    posterior = sample(fit, X, prior=CASES[distribution].prior, draws=300 if "beta" in distribution else 600)
    assert share == pytest.approx(0.7, abs=0.02)
    np.testing.assert_allclose(posterior.modes["share"][:2], [share, 1 - share], atol=0.05)
    assert posterior.modes["rows_unlike_em"][0] == 0
    assert "Modes" in posterior.summary().tables


@SLOW
@pytest.mark.parametrize(
    ("distribution", "n_moves", "most_error"),
    [("count", 200, 0.2), ("piled", 200, 0.25), ("factor", 40, 0.9)],
)
def test_a_jump_has_the_known_odds_of_two_modes_on_average(distribution, n_moves, most_error):
    fit, X, sides, share = two_modes(distribution)
    target = target_of(fit, X, CASES[distribution].prior, None)
    chains, groups = Chains(target, 1, 0), []
    for labels in sides:
        start = bm.Mixture(2, distribution=distribution, family=CASES[distribution].family, init=labels).fit(
            X
        )
        chains.states[0] = target_of(start, X, CASES[distribution].prior, None).start
        groups.append(chains.advance(n_moves + 10, 10)[0, 10:])
    random = chains.randoms[0][0]
    jumps = Jumps(target, groups, [1, 1]).tuned(groups[0], random)
    there, back = (jumps.trials(group, random, range(n_moves)) for group in groups)
    # Bennett's estimate of the log odds, which balances the flow each way.
    found = brentq(lambda gap: expit(there - gap).sum() - expit(back + gap).sum(), -9, 9)
    chances = expit(np.r_[there - found, back + found])
    error = np.sqrt(1 / np.sum(chances * (1 - chances)))
    assert error < most_error
    assert found == pytest.approx(np.log(1 / share - 1), abs=2.5 * error)


def test_scouting_keeps_within_the_budget_for_draws(monkeypatch):
    fit, X, _, share = two_modes("beta")
    held, learn = [], Explorer.learn

    def counted(explorer, *arguments):
        again = learn(explorer, *arguments)
        held.append(sum(group.nbytes for group in explorer._groups))
        return again

    monkeypatch.setattr(Explorer, "learn", counted)
    monkeypatch.setattr(sampling, "DRAWS_BYTES", budget := 10**6)
    posterior = sample(fit, X, prior=CASES["beta"].prior)
    assert 0 < max(held) < (budget - posterior.draws.parameters.nbytes) / 3
    assert posterior.modes["share"][0] == pytest.approx(share, abs=0.15)


@SLOW
@pytest.mark.parametrize("family", ["EVE", "VVV"])
def test_calibration_holds_with_jumps(family):
    assert calibration.least_p_value(family, 150, thin=6, jumps=True) > 0.002


def test_a_missed_optimum_is_not_called_overstatement():
    X = rectangle(1.5)
    lesser, best = (bm.GaussianMixture(2, family="VVV", init=labels).fit(X) for labels in SIDES[::-1])
    posterior = sample(lesser, X, prior=PRIOR)
    table = bm.compare_membership(lesser, posterior)
    assert table["disagree"].sum() == (table["missed_optimum"] > 0.99).sum() == 30
    assert table["overstatement"].abs().max() < 0.02
    explained = table["overstatement"] + table["missed_optimum"]
    np.testing.assert_allclose(explained, table["em_certainty"] - table["posterior_certainty"], atol=1e-12)
    assert not bm.compare_membership(best, posterior)["missed_optimum"].any()
    gain = best.log_likelihood_ - lesser.log_likelihood_
    assert f"ends {gain:.1f} higher" in " ".join(posterior.summary().notes)
    again = bm.GaussianMixture(2, family="VVV", init=posterior.labels).fit(X)
    assert again.log_likelihood_ == pytest.approx(best.log_likelihood_)


def test_a_slight_disagreement_is_told_from_a_grave_one():
    slight, grave = (convergence.mixing_notes(convergence.Mixing(r, "w", 500, "w")) for r in (1.02, 1.7))
    assert "rough but usable" in slight[0]
    assert "may be far off" in grave[0]


def test_the_thinning_that_a_warning_advises_removes_it():
    X = np.random.default_rng(0).normal(np.repeat([0, 2], 300))
    fit = bm.GaussianMixture(2, family="E").fit(X)
    advice = next(note for note in sample(fit, X, thin=1).notes if "too alike" in note)
    assert not sample(fit, X, thin=int(advice.split("thin=")[1].split(",")[0])).notes


@SLOW
def test_every_seed_finds_the_mode_in_which_a_component_is_empty(shared):
    X = pd.read_csv(shared / "data/labelled/olive.csv").drop(columns="label")
    fit = bm.GaussianMixture(8, family="VVV").fit(X)
    one, other = (sample(fit, X, random_state=seed) for seed in (0, 3))
    assert np.abs(one.co_clustering() - other.co_clustering()).max() < 0.9
    assert all(any("is empty in" in note for note in found.notes) for found in (one, other))


def test_a_longer_search_finds_a_better_mode_that_the_first_starts_missed(monkeypatch):
    monkeypatch.setattr("bayesmix.bayes.rivals._PLAN", Plan(relabellings=1))
    groups = np.repeat(np.arange(4), 40)
    X = np.random.default_rng(0).normal(np.array([[0, 0], [12, 0], [0, 60], [60, 60]])[groups])
    # One component takes two groups, and two others share one.
    labels = np.where(groups == 1, 0, np.where((groups == 3) & (X[:, 0] > 60), 1, groups))
    target = target_of(bm.GaussianMixture(4, family="EII", init=labels).fit(X), X, None, None)
    rivals, draws = (
        Rivals(target, Matcher(target.specification, target.rows, target.start)),
        target.start[None],
    )
    monkeypatch.setattr(rivals, "_optima", rivals._optima[-1:])
    assert rivals.worst_missed(draws) is None
    rivals.search(draws, 1e9)
    assert rivals.worst_missed(draws)[0] > 100
    (better,) = rivals.untried(draws, 1)
    np.testing.assert_allclose(target.specification.unpack(better)["weights"], 0.25, atol=0.01)


def test_outliers_have_a_spare_component_as_often_as_they_should():
    groups = np.r_[np.repeat([0, 1], 30), 0, 1]
    X = np.random.default_rng(0).normal(np.array([[-4, 0], [4, 0]])[groups], 0.5)
    X[60:] = [-4, 2.6], [4, -3.1]
    marginal, states = (
        marginal_of(X, "VVV", 3),
        [np.where(np.arange(62) == row, 2, groups) for row in (-1, 60, 61)],
    )
    # Under a flat prior of the weights, a partition's prior is the product of its sizes' factorials.
    exact = softmax([marginal(labels) + gammaln(np.bincount(labels) + 1).sum() for labels in states])
    fit = bm.GaussianMixture.from_parameters(
        [0.5, 0.5 - 1e-9, 1e-9], [[-4, 0], [4, 0], [99, 99]], [np.eye(2)] * 3, family="VVV"
    )
    target = target_of(fit, X, PRIOR, None)
    chains = Chains(target, 1, 0)
    chains.states[0] = target.start
    assert {60, 61} <= set(Singletons(target, np.empty(0, int)).extended(chains.states, *chains.randoms[0]))
    chains.move = Singletons(target, np.array([60, 61]))
    chains.move.work = 1
    shares = Pointwise(target.model, chains.advance(3000, 1)[0], X).memberships()
    found = [
        sum(
            shares[:, np.array(order)[labels], np.arange(62)].prod(axis=1).sum()
            for order in permutations(range(3))
        )
        for labels in states
    ]
    assert exact.min() > 0.03
    np.testing.assert_allclose(found / np.sum(found), exact, atol=0.05)
