import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

from bayesmix.data.sample import standard_sample, standardized
from bayesmix.data.table import as_table
from bayesmix.estimators.checks import training_rows
from bayesmix.fitting.partitions import Partitions
from tests.support import blobs


def with_holes(X, share=0.2, seed=0):
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X)


def test_missing_cells_are_counted_where_allowed_and_refused_elsewhere():
    frame = pd.DataFrame({"a": pd.array([1, None, 3], dtype="Int64"), "b": [np.nan, 2.0, 1.0]})
    assert as_table(frame, allow_missing=True).n_missing == 2
    assert as_table(frame.fillna(0), allow_missing=True).n_missing == 0
    with pytest.raises(ValueError, match=r"missing value \(NaN\) at row 0, column 'b'"):
        as_table(frame)


def test_infinity_is_found_behind_a_missing_cell():
    with pytest.raises(ValueError, match="infinity at row 1, column 1"):
        as_table([[np.nan, 1], [2, -np.inf]], allow_missing=True)


def test_an_empty_column_is_named():
    frame = pd.DataFrame({"a": [1.0, 2, 3], "b": [np.nan, np.nan, 1]})
    training_rows(frame, None, None, allow_missing=True)
    with pytest.raises(ValueError, match="no values in column 'b'"):
        training_rows(frame[:2], None, None, allow_missing=True)
    with pytest.raises(ValueError, match="rows of positive weight in column 'b'"):
        training_rows(frame, None, [1, 1, 0], allow_missing=True)


def test_columns_are_standardized_on_their_observed_cells():
    X = with_holes(blobs()[0] + 1e6)
    expected = np.nan_to_num((X - np.nanmean(X, axis=0)) / np.nanstd(X, axis=0))
    np.testing.assert_allclose(standardized(X, np.ones(len(X))), expected, atol=1e-8)


def test_the_sample_pools_rows_with_the_same_holes_whatever_their_order():
    random = np.random.default_rng(0)
    X = with_holes(blobs(d=8)[0])
    X[0] = np.nan
    counts = random.integers(1, 4, len(X))
    repeated = random.permutation(X.repeat(counts, axis=0))
    weighted, pooled = standard_sample(X, counts * 1.0), standard_sample(repeated, np.ones(len(repeated)))
    np.testing.assert_array_equal(pooled.values, weighted.values)
    np.testing.assert_array_equal(pooled.weights, weighted.weights)


def test_starts_find_groups_when_no_row_is_complete():
    random = np.random.default_rng(0)
    X = with_holes(random.standard_normal((150, 12)) + 8.0 * (np.arange(150) % 2)[:, None])
    X[np.arange(150), random.integers(12, size=150)] = np.nan
    sample = standard_sample(X, np.ones(150))
    truth = np.nanmean(sample.values, axis=1) > 4
    starts = Partitions(sample, 2).standard(2, random)
    assert max(adjusted_rand_score(truth, labels) for labels in starts) == 1
