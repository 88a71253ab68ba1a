"""A posterior over the number of components."""

import math

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import gammaln, softmax

import bayesmix as bm
from bayesmix.bayes.counts import CountingChains, roomy_target, sorted_draws
from bayesmix.bayes.pointwise import Pointwise
from bayesmix.bayes.target import target_of
from tests.bayes.exact import PRIOR, marginal_of, partitions
from tests.bayes.support import SLOW, sample
from tests.support import blobs

ODDS = np.array([0.3, 0.25, 0.2, 0.15, 0.1])
EIGHT = np.random.default_rng(3).normal([[-2.5, 0]] * 3 + [[2, 2]] * 3 + [[1, -3]] * 2, 0.9)


def enumerated(X, family):
    """The exact probabilities of each count, and of each pair's sharing a cluster."""
    every = np.array([labels for labels in partitions(len(X)) if labels.max() < len(ODDS)])
    marginal, logs = marginal_of(X, family, len(ODDS)), []
    for labels in every:
        sizes = np.bincount(labels)
        ways = sum(
            p * math.perm(k, len(sizes)) / math.perm(len(X) + k - 1, len(X)) for k, p in enumerate(ODDS, 1)
        )
        logs.append(np.log(ways) + gammaln(sizes + 1).sum() + marginal(labels))
    chances = softmax(logs)
    return np.bincount(every.max(axis=1), chances), np.tensordot(
        chances, every[:, None] == every[..., None], 1
    )


def one_component(family):
    return bm.GaussianMixture.from_parameters([1], [[0, 0]], [4 * np.eye(2)], family=family)


def test_counts_and_pairs_of_eight_rows_are_the_exact_ones():
    counts, pairs = enumerated(EIGHT, "VVV")
    found = bm.sample_posterior(
        one_component("VVV"), EIGHT, n_components="infer", count_prior=[*ODDS, 1e-12], prior=PRIOR
    )
    assert counts.max() < 0.6
    np.testing.assert_allclose(found.n_clusters_probability, counts, atol=0.03)
    np.testing.assert_allclose(found.co_clustering(), pairs, atol=0.035)


@SLOW
@pytest.mark.parametrize("family", ["VVV", "VEI"])
def test_splits_and_merges_at_every_sweep_keep_the_exact_posterior(family):
    X = EIGHT.copy()
    if family == "VEI":  # It is annealed, here with drawn cells in its statistics.
        X[[0, 4], [1, 0]] = np.nan
    counts, pairs = enumerated(X, family)
    target = roomy_target(target_of(one_component(family), X, PRIOR, None), PRIOR, len(ODDS))
    chains = CountingChains(target, 1, 0, ODDS)
    chains.move.work = 1
    found, n_clusters, _ = sorted_draws(chains.advance(6000, 1), len(ODDS))
    np.testing.assert_allclose(np.bincount(n_clusters[0])[1:] / 6000, counts, atol=0.03)
    shares = Pointwise(target.model, found[0], X).memberships()
    together = np.einsum("ski,skj->ij", shares, shares) / 6000
    np.testing.assert_allclose(together[np.triu_indices(8, 1)], pairs[np.triu_indices(8, 1)], atol=0.035)


@SLOW
def test_the_true_count_has_a_uniform_rank_among_the_draws():
    random, ranks = np.random.default_rng(0), []
    prior = bm.Prior(mean=0, shrinkage=0.05, dof=4, scale=2, concentration=1)
    for seed in range(200):
        k = random.choice(len(ODDS), p=ODDS) + 1
        spreads = np.sqrt(2 / random.chisquare(4, (k, 2)))
        labels = random.choice(k, 15, p=random.dirichlet(np.ones(k)))
        X = random.normal(random.normal(0, spreads / np.sqrt(0.05))[labels], spreads[labels])
        target = roomy_target(target_of(one_component("VVI"), X, prior, None), prior, len(ODDS))
        chains = CountingChains(target, 1, seed, ODDS)
        chains.move.work = 50 * chains.sweep_work
        drawn = sorted_draws(chains.advance(11, 100), len(ODDS))[1][0, 2:]
        true = len(set(labels))
        ranks.append((drawn < true).sum() + random.integers((drawn == true).sum() + 1))
    assert stats.chisquare(np.bincount(np.array(ranks) // 2, minlength=5)).pvalue > 0.01


@pytest.fixture(scope="module")
def X():
    return blobs((90, 60, 50), d=5, gap=8)[0]


@pytest.fixture(scope="module")
def inferred(X):
    return sample(bm.GaussianMixture(1, family="VVV").fit(X), X, n_components="infer", draws=300)


def test_chains_from_one_and_from_ten_components_agree(X, inferred):
    ten = bm.GaussianMixture.from_parameters(
        np.full(10, 0.1), X[::20], np.tile(np.eye(5), (10, 1, 1)), family="VVV"
    )
    other = sample(ten, X, n_components="infer", draws=300)
    assert inferred.n_clusters_probability.idxmax() == other.n_clusters_probability.idxmax() == 3
    assert inferred.n_clusters_probability.sub(other.n_clusters_probability, fill_value=0).abs().max() < 0.06
    np.testing.assert_allclose(inferred.co_clustering(), other.co_clustering(), atol=0.1)


# One row has a Pareto k of 0.6 to 0.9, depending on the draws.
@pytest.mark.filterwarnings("ignore:LOO is unreliable", "ignore:Estimated shape parameter of Pareto")
def test_a_chosen_count_is_relabelled_and_the_rest_uses_every_draw(X, inferred):
    three = inferred.given(3)
    assert three.mixing.rhat < 1.02
    np.testing.assert_allclose(three.weights_, [0.45, 0.3, 0.25], atol=0.01)
    assert (inferred.labels == np.repeat([0, 1, 2], [90, 60, 50])).all()
    assert three.n_draws <= inferred.n_draws == inferred.trace.posterior["n_clusters"].size == 1200
    assert inferred.loo().elpd == pytest.approx(az.loo(inferred.trace).elpd, abs=0.1)
    assert inferred.loo().elpd == pytest.approx(three.loo().elpd, abs=3)
    assert "Number of clusters" in inferred.summary().tables
    assert three.n_clusters_probability is None
    with pytest.raises(ValueError, match="Only 0 of the 1,200 draws have 9"):
        inferred.given(9)


def test_it_is_saved_whole(X, inferred, tmp_path):
    bm.save(inferred, tmp_path / "p.nc")
    loaded = bm.load(tmp_path / "p.nc", X)
    pd.testing.assert_series_equal(loaded.n_clusters_probability, inferred.n_clusters_probability)
    np.testing.assert_allclose(loaded.score_samples(), inferred.score_samples(), rtol=1e-12)
    np.testing.assert_allclose(loaded.membership, inferred.membership, atol=1e-12)


def test_noise_is_no_cluster():
    X = np.vstack([blobs((80, 60), d=2, gap=8)[0], np.random.default_rng(0).uniform(-40, 40, (15, 2))])
    found = sample(bm.GaussianMixture(1, family="EII", noise=True).fit(X), X, n_components="infer", draws=100)
    assert found.n_clusters_probability.idxmax() == 2
    assert found.weights_[-1] == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 3}, "infer"),
        ({"count_prior": [1, 1]}, "Pass n_components='infer'"),
        ({"n_components": "infer", "count_prior": [1, 0]}, "positive odds"),
        ({"n_components": "infer", "sampler": "nuts"}, "Only the Gibbs sampler"),
    ],
)
def test_options_that_cannot_be_met_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        bm.sample_posterior(one_component("VVV"), EIGHT, **options)


@SLOW
def test_a_mixed_table_gets_its_count_from_one_component():
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], 50)
    answers = np.where(random.random((150, 3)) < 0.9, labels[:, None], random.integers(3, size=(150, 3)))
    table = pd.DataFrame(np.array(list("abc"))[answers]).add_prefix("q").assign(x=random.normal(3 * labels))
    found = sample(bm.Mixture(1).fit(table), table, n_components="infer", draws=100, thin=10)
    assert found.n_clusters_probability.idxmax() == 3
    assert not any("no moves" in note for note in found.notes)
