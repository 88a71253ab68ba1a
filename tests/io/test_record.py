import datetime

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from tests.support import blobs

DAYS = pd.date_range("2024-03-30", periods=3)


@pytest.mark.parametrize(
    "names",
    [
        DAYS,
        DAYS.tz_localize("Europe/Berlin"),
        DAYS.date,
        DAYS - DAYS[0],
        pd.period_range("2024Q1", periods=3, freq="Q"),
        [datetime.time(hour) for hour in (6, 12, 18)],
        ["mass", DAYS[0], 7],
        pd.MultiIndex.from_product([["mass"], DAYS]),
    ],
    ids=["days", "zoned", "dates", "durations", "quarters", "times", "mixed", "levels"],
)
def test_columns_named_by_times_are_matched_after_loading(tmp_path, names):
    X = pd.DataFrame(blobs()[0], columns=names)
    bm.save(fit := bm.KMeans(3).fit(X), tmp_path / "model.nc")
    np.testing.assert_array_equal(bm.load(tmp_path / "model.nc").predict(X.iloc[:, ::-1]), fit.labels_)
