from itertools import combinations

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import silhouette_score

import bayesmix as bm
from tests.support import blobs, same_partition

TERMS = {
    "squared": lambda a, b: (a - b) ** 2,
    "absolute": lambda a, b: abs(a - b),
    "mismatch": lambda a, b: a != b,
}
DEFAULTS = {
    "height": "squared",
    "visits": "squared",
    "city": "mismatch",
    "smoker": "mismatch",
    "plan": "mismatch",
}


def mixed(n=25, missing=0.0):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "height": random.normal(170, 10, n),
            "visits": pd.array(random.integers(0, 5, n), "Int64"),
            "city": random.choice(["Oslo", "Lima", "Pune"], n),
            "smoker": pd.array(random.random(n) < 0.4, "boolean"),
            "plan": pd.Categorical(random.choice([10, 20, 30], n)),
        }
    )
    holes = random.random(frame.shape) < missing
    holes[:, 4] = False
    return frame.mask(holes)


def double_loop(frame, kinds, weights):
    weights, sums = {name: weights.get(name, 1) for name in frame}, []
    for a, b in combinations(frame.to_dict("records"), 2):
        shared = [name for name in frame if not (pd.isna(a[name]) or pd.isna(b[name]))]
        total = sum(weights[name] * TERMS[kinds[name]](a[name], b[name]) for name in shared)
        sums.append(total * sum(weights.values()) / sum(weights[name] for name in shared))
    return sums


@pytest.mark.parametrize("missing", [0.0, 0.25])
@pytest.mark.parametrize("kinds", [{}, {"height": "absolute", "visits": "mismatch"}])
@pytest.mark.parametrize("weights", [{}, {"height": 0.01, "city": 3, "smoker": 0}])
def test_it_equals_a_double_loop(missing, kinds, weights):
    frame = mixed(missing=missing)
    expected = double_loop(frame, DEFAULTS | kinds, weights)
    np.testing.assert_allclose(bm.dissimilarity(frame, kinds or None, weights or None), expected)


def test_missing_cells_follow_the_same_rule_in_every_strip():
    frame = mixed(270, missing=0.1)
    np.testing.assert_allclose(bm.dissimilarity(frame), double_loop(frame, DEFAULTS, {}))


@pytest.mark.parametrize(("kind", "metric"), [(None, "sqeuclidean"), ("absolute", "cityblock")])
def test_numbers_give_scipys_distances(kind, metric):
    X = np.random.default_rng(0).random((700, 3)) + 1e8
    np.testing.assert_allclose(bm.dissimilarity(X, kind, [1, 2, 3]), pdist(X, metric, w=[1, 2, 3]))
    np.testing.assert_allclose(bm.dissimilarity(X[:, 0], kind), pdist(X[:, :1], metric))


def test_polars_and_lists_give_what_pandas_gives():
    frame = mixed(missing=0.2).astype({"plan": str})
    expected = bm.dissimilarity(frame)
    np.testing.assert_allclose(bm.dissimilarity(pl.from_pandas(frame)), expected)
    np.testing.assert_allclose(bm.dissimilarity(frame.to_numpy().tolist()), expected)


def test_scaling_frees_the_result_from_units():
    X = np.random.default_rng(0).random((20, 3)) * [1, 1e6, 1e-6]
    with_constant = np.column_stack([X, np.full(20, 0.1)])
    np.testing.assert_allclose(bm.dissimilarity(with_constant, scale="std"), pdist(X, "seuclidean") ** 2)
    ranged = pdist(X / np.ptp(X, axis=0), "cityblock")
    np.testing.assert_allclose(bm.dissimilarity(with_constant, "absolute", scale="range"), ranged)


def test_ordered_categories_can_count_by_rank():
    sizes = pd.Categorical(["small", "large", "medium"], ["small", "medium", "large"], ordered=True)
    assert bm.dissimilarity(pd.Series(sizes), "absolute").tolist() == [2, 1, 1]
    assert bm.dissimilarity(pd.Series(sizes)).tolist() == [1, 1, 1]


def test_it_feeds_linkage_and_the_silhouette():
    X, truth = blobs(gap=12.0)
    found = bm.dissimilarity(pd.DataFrame(X).assign(group=truth.astype(str)))
    assert same_partition(fcluster(linkage(found, "average"), 3, "maxclust"), truth)
    assert silhouette_score(squareform(found), truth, metric="precomputed") > 0.9


@pytest.mark.parametrize(
    ("table", "options", "cause"),
    [
        (np.zeros(3_000_000), {}, "3,000,000 rows need 36,000.0 GB"),
        ([[1, 2]], {}, "two rows"),
        (np.zeros((2, 2, 2)), {}, "rows x columns"),
        (mixed(), {"kind": "cosine"}, "Choose from"),
        (mixed(), {"kind": "squared"}, "at row 0, column 'city'"),
        (mixed(), {"kind": {"town": "mismatch"}}, "'town'"),
        (mixed(), {"weights": [1, 2]}, "each of the 5 columns"),
        (mixed(), {"weights": {"city": -1}}, "not negative"),
        (mixed(), {"scale": "mad"}, "scale"),
        ({"a": [1, np.inf]}, {}, "infinity at row 1, column 'a'"),
        ({"a": [1.5, "n/a", 2]}, {}, "'n/a' at row 1"),
        ({"a": [1, 2], "b": [np.nan, np.nan]}, {}, "'b' has no values"),
        (pd.DataFrame({"a": [1, 2, None], "b": [1, None, 3]}, list("xyz")), {}, "Rows 'y' and 'z'"),
    ],
)
def test_bad_input_is_refused_with_the_cause(table, options, cause):
    with pytest.raises(ValueError, match=cause):
        bm.dissimilarity(table, **options)
