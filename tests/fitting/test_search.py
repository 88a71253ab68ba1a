import functools
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine, make_blobs

import bayesmix as bm
from bayesmix.distributions.gaussian.family import Family
from bayesmix.fitting import early_exit, grid, multistart, search
from bayesmix.fitting.em import Rules
from tests.support import blobs, same_partition

NAMES = "acidity", "banknote", "diabetes", "faithful", "iris", "lecture"


@pytest.fixture(scope="module")
def searched(dataset):
    return functools.cache(lambda name: bm.GaussianMixture().fit(dataset(name)[0]))


@pytest.fixture(scope="module")
def cells(shared, searched):
    reference = pd.read_csv(shared / "reference/mclust_search.csv")
    ours = pd.concat(
        [searched(name).selection_.assign(data=name, d=searched(name).n_features_in_) for name in NAMES]
    )
    return reference.merge(ours, on=["data", "family", "n_components"], suffixes=("", "_ours"), how="left")


def test_the_lecture_has_a_better_optimum_than_mclust_finds(searched):
    fit = searched("lecture")
    assert (fit.family_, fit.n_components_) == ("VEV", 3)
    assert fit.bic_ <= 2956.5
    assert fit.criterion_table().loc[3, "VVV"] <= 2959.5
    assert fit.criterion_table().loc[2, "VVV"] <= 3036.8


def test_a_component_on_tied_rows_does_not_win_on_faithful(searched):
    assert (searched("faithful").family_, searched("faithful").n_components_) == ("EEE", 3)


def test_parameter_counts_match_mclust(cells):
    assert (cells.n_parameters == cells.n_parameters_ours).all()


def test_optima_are_as_good_as_those_of_mclust_with_restarts(cells):
    winners = cells.groupby("data")[["bic", "bic_ours"]].min()
    assert (winners.bic_ours <= winners.bic + 1e-3).all()  # The reference has three decimals.
    sound = cells[cells.smallest >= cells.d + 1]
    assert (sound.bic_ours <= sound.bic + 2).mean() >= 0.95
    assert (sound.bic_ours <= sound.restart_bic + 2).mean() >= 0.85


@pytest.mark.parametrize("name", NAMES)
def test_a_richer_family_never_fits_worse(searched, name):
    table = searched(name).selection_.pivot(index="n_components", columns="family", values="log_likelihood")
    for rich in table:
        for simple in table:
            if Family.named(rich).contains(Family.named(simple)):
                assert not (table[rich] < table[simple] - 1e-6).any(), (rich, simple)


@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
def test_the_winner_is_the_least_of_its_criterion(criterion):
    X, _ = blobs(gap=2.5)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        fit = bm.GaussianMixture(criterion=criterion).fit(X)
    assert getattr(fit, f"{criterion}_") == pytest.approx(fit.selection_[criterion].min(), abs=1e-6)
    assert getattr(fit, criterion)(X) == pytest.approx(getattr(fit, f"{criterion}_"))
    assert fit.icl_ == pytest.approx(fit.bic_ - 2 * np.log(fit.membership_.max(axis=1)).sum())
    assert fit.converged_


@pytest.mark.parametrize(("counts", "side"), [([1, 2], "most"), ([3, 4], "fewest")])
def test_a_winner_at_the_edge_of_the_range_is_announced(counts, side):
    with pytest.warns(UserWarning, match=f"the {side} that were tried"):
        fit = bm.GaussianMixture(counts).fit(blobs(gap=9)[0])
    assert "may lie beyond" in " ".join(str(fit.summary()).split())


def test_many_components_are_found():
    random = np.random.default_rng(0)
    centres = 12.0 * np.argwhere(np.ones((6, 5)))
    X = np.repeat(centres, 40, axis=0) + random.standard_normal((1200, 2))
    fit = bm.GaussianMixture(30, family="VVV").fit(X)
    assert (np.bincount(fit.labels_) == 40).all()


@pytest.mark.parametrize(("k", "short"), [(2, False), (3, False), (4, True), (5, False)])
def test_the_early_exit_is_taken_only_at_the_true_count_and_loses_nothing(k, short, monkeypatch):
    X, _ = blobs((150, 120, 90, 60), gap=9)
    verdicts, judge = [], early_exit.at_elbow
    monkeypatch.setattr(early_exit, "at_elbow", lambda *given: verdicts.append(judge(*given)) or verdicts[-1])
    quick = bm.GaussianMixture(k, family="VVV").fit(X)
    assert verdicts == [short]
    monkeypatch.setattr(early_exit, "at_elbow", lambda *_: False)
    assert quick.log_likelihood_ == pytest.approx(bm.GaussianMixture(k, family="VVV").fit(X).log_likelihood_)


def test_a_shared_axis_cannot_turn_to_a_component_of_fewer_rows_than_features():
    X, _ = blobs((100, 100, 8), d=10, gap=9)
    for family in "EVE", "VVE":
        assert bm.GaussianMixture(3, family=family).fit(X).weights_.min() * len(X) > 10.5


def test_a_fit_that_degenerates_only_under_tight_rules_does_not_come_back_for_ever(monkeypatch):
    refinements = []

    def fails_when_tight(run):
        def patched(first, rows, *rest):
            model, rules = getattr(first, "model", first), next(r for r in rest if isinstance(r, Rules))
            if model.lines == 1 or rules.tolerance > 0.01:
                return run(first, rows, *rest)
            refinements.append(rules)
            assert len(refinements) < 50, "The search goes round in circles."
            return "a covariance became singular"

        return patched

    monkeypatch.setattr(grid, "multistart_em", fails_when_tight(grid.multistart_em))
    monkeypatch.setattr(multistart, "multistart_em", fails_when_tight(multistart.multistart_em))
    monkeypatch.setattr(grid, "resume", fails_when_tight(grid.resume))
    fit = bm.GaussianMixture(3, family=["VVI", "VVV"]).fit(blobs()[0])
    assert refinements
    assert fit.family_ == "VVI"


@pytest.mark.filterwarnings("ignore:The best model has 9 components")
@pytest.mark.parametrize("name", ["wine", "athletes", "olive", "satellite"])
def test_seeds_agree_on_the_winner_of_a_table_with_many_optima(shared, name):
    X = pd.read_csv(shared / f"data/labelled/{name}.csv").drop(columns="label")
    assert np.ptp([bm.GaussianMixture(random_state=seed).fit(X).bic_ for seed in range(3)]) < 5


def test_one_count_alone_is_fitted_as_well_as_in_the_full_search():
    X = load_wine().data
    best = bm.GaussianMixture().fit(X).criterion_table().loc[3].min()
    assert bm.GaussianMixture(3).fit(X).bic_ <= best + 1
    assert bm.GaussianMixture(3, family="VVE", random_state=2).fit(X).bic_ <= best + 1


def test_a_fit_that_degenerates_as_it_converges_gives_way_to_the_one_before(monkeypatch):
    grids, resume = [], grid.resume
    monkeypatch.setattr(search, "polish", lambda found, *_: grids.append(found))
    with warnings.catch_warnings(action="ignore"):
        bm.GaussianMixture(3, family="VVV").fit(blobs()[0])
    (found,), cell = grids, grid.Cell("VVV", 3)
    sound = found.fits[cell]
    found.record(cell, doomed := replace(sound, objective=sound.objective + 50))
    monkeypatch.setattr(
        grid, "resume", lambda fit, *rest: "singular" if fit is doomed else resume(fit, *rest)
    )
    found.refine(cell, found.final_rules)
    assert found.fits[cell].objective == pytest.approx(sound.objective, abs=0.1)


def test_the_early_exit_sees_a_far_cluster_that_its_sample_lacks():
    random = np.random.default_rng(0)
    X = random.standard_normal((30_000, 3)) + 7 * np.eye(3)[random.integers(3, size=30_000)]
    X[:15] = 2000 + random.standard_normal((15, 3))
    labels = bm.GaussianMixture(3, family="EEE").fit(X).labels_
    assert np.count_nonzero(labels == labels[0]) == 15


def test_needless_components_do_not_reach_all_of_many_rows():
    X, _ = make_blobs(400_000, 3, random_state=0)
    fit = bm.GaussianMixture(family=["EII", "VII", "EEE", "VVV"]).fit(X)
    assert (fit.family_, fit.n_components_) == ("EII", 3)
    assert fit.selection_.query("final").n_components.max() <= 4


def test_rare_clusters_that_lie_together_in_many_rows_are_told_apart():
    random = np.random.default_rng(0)
    labels = random.integers(3, size=300_000)
    X = random.standard_normal((len(labels), 5)) + 7 * np.eye(5)[labels]
    X[:60] += 20
    labels[:60] += 3
    fit = bm.GaussianMixture(family=["EII", "VII", "VVI"]).fit(X)
    assert (fit.family_, fit.n_components_) == ("EII", 6)
    assert same_partition(fit.labels_[:60], labels[:60])
