import csv

import numpy as np
import pandas as pd
import pytest

from bayesmix.io.results import write_csv


@pytest.mark.parametrize("kind", [object, "str", "category"])
def test_formulas_become_text_and_numbers_stay(tmp_path, kind):
    names = ["=1+1", "+A1", "-2+3", "@SUM(A1)", " =1", "-1.5", 'a,"b"\né', None]
    frame = pd.DataFrame({"=name": pd.Series(names, dtype=kind), "x": -1.5}).set_axis(["-r"] * 8)
    write_csv(frame, tmp_path / "t.csv")
    with open(tmp_path / "t.csv", encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["row", "'=name", "x"]
    assert [row[1] for row in rows] == ["'" + name for name in names[:5]] + [*names[5:7], ""]
    assert {(row[0], row[2]) for row in rows} == {("'-r", "-1.5")}


def test_numbers_come_back_bit_for_bit(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.standard_normal(99) * 10.0 ** random.integers(-99, 99, 99), "k": -1})
    frame.loc[3, "x"] = np.nan
    write_csv(frame, tmp_path / "t.csv", index=False)
    back = pd.read_csv(tmp_path / "t.csv", engine="pyarrow")
    pd.testing.assert_frame_equal(back, frame, check_exact=True)


def test_rows_written_in_many_batches_keep_their_order_under_one_header(tmp_path, monkeypatch):
    monkeypatch.setattr("bayesmix.io.results._CELLS_AT_ONCE", 10)
    frame = pd.DataFrame({"x": [i / 8 for i in range(500)]}).rename_axis("row")
    write_csv(frame, tmp_path / "a.csv")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "a.csv", index_col=0), frame)
    write_csv(frame[:0], tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text() == '"row","x"\n'
