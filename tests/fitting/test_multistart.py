from dataclasses import replace

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.data.sample import standard_sample
from bayesmix.fitting import neighbours
from bayesmix.fitting.budget import NORMAL
from bayesmix.fitting.em import Rules
from bayesmix.fitting.model import COUNT
from bayesmix.fitting.multistart import Origins, Plan, basin_hopping, local_optima, multistart
from bayesmix.fitting.partitions import Partitions
from bayesmix.fitting.rows import Rows
from tests.support import blobs, same_partition

RULES = Rules(1e-4, 500, finalists=3)
X, LABELS = blobs((60, 50, 40, 30), gap=12)
ROWS = Rows(X, np.ones(len(X)))
MODEL = bm.GaussianMixture(family="VVV", init=LABELS).fit(X).result_.specification.model


def from_labels(labels):
    k = labels.max() + 1
    given = [ROWS.statistics_from_labels(MODEL, labels, k)[None]]
    return multistart(MODEL, ROWS, Origins(k, np.random.default_rng(0), given=given), Plan(), RULES)


def labels_of(fit):
    return ROWS.classify(MODEL, fit.parameters, "labels").labels


@pytest.fixture
def stuck():
    """A fit in which one component covers two groups and two share another."""
    fit = from_labels(np.where(LABELS == 0, 3 * (X[:, 0] > 12), np.minimum(LABELS, 2)))
    assert not same_partition(labels_of(fit), LABELS)
    return fit


def test_rounds_of_moves_leave_a_local_optimum(stuck):
    origins = Origins(4, np.random.default_rng(0), fit=stuck)
    assert same_partition(
        labels_of(multistart(MODEL, ROWS, origins, Plan(relocations=8, rounds=5), RULES)), LABELS
    )


def test_a_fit_with_one_component_fewer_is_split():
    origins = Origins(4, np.random.default_rng(0), fewer=from_labels(np.minimum(LABELS, 2)))
    assert same_partition(labels_of(multistart(MODEL, ROWS, origins, Plan(standard=True), RULES)), LABELS)


def test_the_best_fit_stands_when_no_start_beats_it():
    origins = Origins(4, np.random.default_rng(0), fit=from_labels(LABELS))
    assert multistart(MODEL, ROWS, origins, Plan(relocations=4, rounds=5), RULES) is origins.fit


def test_local_optima_are_all_those_above_the_lead(stuck):
    partitions = Partitions(standard_sample(X, ROWS.weights), 4)
    origins = Origins(4, np.random.default_rng(0), partitions, given=[stuck.statistics[None]])
    found = local_optima(MODEL, ROWS, origins, Plan(standard=True, drawn=6), RULES, stuck.objective - 1)
    objectives = [fit.objective for fit in found]
    assert max(objectives) == pytest.approx(from_labels(LABELS).objective, abs=1e-3)
    assert stuck.objective - 1 < min(objectives) < stuck.objective + 0.01


def test_basin_hopping_leaves_a_local_optimum_and_stops_long_before_its_limit(stuck):
    hops = []
    rows, origins = (
        Rows(X, ROWS.weights, lambda: hops.append(1)),
        Origins(4, np.random.default_rng(0), fit=stuck),
    )
    found = basin_hopping(MODEL, rows, origins, NORMAL, RULES, 10_000, lambda fit: 6.0)
    assert same_partition(labels_of(found), LABELS)
    assert len(hops) < 500


def test_a_tiny_component_does_not_take_every_merge():
    """One group is cut in two, and a far group of a few rows costs less to merge with any other."""
    values, labels = blobs((3000, 3000, 6), gap=8)
    cut = np.where((labels == 0) & (values[:, 0] > 8), 3, labels)
    fit = replace(
        from_labels(LABELS), statistics=Rows(values, np.ones(len(cut))).statistics_from_labels(MODEL, cut, 4)
    )
    assert [6, 3000, 3000] in [sorted(start[:, COUNT, 0]) for start in neighbours.merges(fit, 2)]
