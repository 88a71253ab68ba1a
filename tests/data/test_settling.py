"""Which kind each column is given."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bayesmix.data.kinds import Kind
from bayesmix.data.settling import settle_kinds

N = 200
RANDOM = np.random.default_rng(0)
AGREEMENT = ["disagree", "neutral", "agree"]
COLUMNS = {
    "height": (RANDOM.normal(170, 9, N), "gaussian"),
    "age": (RANDOM.integers(18, 90, N), "gaussian"),
    "smoker": (RANDOM.random(N) < 0.3, "categorical"),
    "sex": (RANDOM.integers(1, 3, N), "categorical"),
    "answered": (RANDOM.choice(np.array([True, False, None]), N), "categorical"),
    "region": (RANDOM.choice(["north", "south", "east", ""], N), "categorical"),
    "ward": (pd.Categorical(RANDOM.choice([11, 52, 30], N)), "categorical"),
    "rating": (pd.array(RANDOM.choice(np.array([1, 2, 3, 4, 5, None]), N), "Int64"), "ordinal"),
    "balance": (RANDOM.integers(-3, 4, N), "ordinal"),
    "view": (pd.Categorical(RANDOM.choice(AGREEMENT, N), [*AGREEMENT, "other"], ordered=True), "ordinal"),
    "visits": (RANDOM.negative_binomial(1, 0.2, N), "count"),
    "signal": (RANDOM.normal(5, 1, N).clip(None, 6), "censored"),
    "rain": (RANDOM.normal(1, 1, N).clip(0), "censored"),
    "spending": (RANDOM.gamma(8, 5, N) * (RANDOM.random(N) < 0.8), "piled"),
    "rounded": (np.abs(RANDOM.normal(size=N)).round(1), "gaussian"),
    "quoted": (RANDOM.normal(size=N).round(3).astype(str), "gaussian"),
    "row": (np.arange(1, N + 1), "identifier"),
    "patient_id": (RANDOM.integers(10**6, size=N), "identifier"),
    "code": ([f"P{i:03}" for i in range(N)], "identifier"),
    "comment": ([f"said {i % 150} things" for i in range(N)], "text"),
    "tags": ([[i] for i in range(N)], "text"),
    "seen": (pd.date_range("2020-01-01", periods=N), "date"),
    "country": (["NZ"] * N, "constant"),
}
FRAME = pd.DataFrame({name: values for name, (values, _) in COLUMNS.items()})


def test_each_column_gets_the_kind_that_its_type_and_values_show():
    kinds = dict(zip(FRAME, settle_kinds(FRAME), strict=True))
    assert {name: kind.name for name, kind in kinds.items()} == {
        name: own[1] for name, own in COLUMNS.items()
    }
    assert kinds["view"].levels == tuple(AGREEMENT)
    assert kinds["region"].levels == ("east", "north", "south")
    assert kinds["ward"].levels == (11, 30, 52)


def test_blocks_on_dask_give_the_same_kinds():
    frame = FRAME.drop(columns=["tags", "answered"]).sort_values("region").reset_index(drop=True)
    assert settle_kinds(dd.from_pandas(frame, 7)) == settle_kinds(frame)


def test_a_dict_overrides_some_columns_by_name_or_by_position():
    kinds = settle_kinds(FRAME[["rating", "age", "visits"]], {"rating": "Gaussian", "age": "ignore"})
    assert kinds == (Kind("gaussian"), Kind("ignore"), Kind("count"))
    assert settle_kinds(np.array([[0.5, 7], [1.5, 9], [2.5, 8]]), {1: "ordinal"})[1] == ("ordinal", (7, 8, 9))


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"regoin": "categorical"}, "column 'regoin', which X lacks"),
        ({"region": "ordinal"}, "order of its levels is not known"),
        ({"seen": "categorical"}, "'seen' has dates"),
        ({"age": 3}, "must be a name"),
    ],
)
def test_a_kind_that_cannot_be_is_refused(wanted, message):
    with pytest.raises(ValueError, match=message):
        settle_kinds(FRAME, wanted)
