"""The commands on a file with text columns."""

from pathlib import Path

import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli import main
from tests.estimators.test_mixed_tables import survey

FIT = ["fit", "in.csv", "--out", "out", "-k", "2", "--no-plots"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = survey()[["region", "age", "income", "view", "id"]].astype({"view": str})
    frame["view"] = frame["view"].replace("unsure", "None")
    frame.to_csv("in.csv", index=False, na_rep="NA")
    return frame


def kinds():
    return bm.load("out/model.nc").column_kinds_


def test_auto_gives_the_librarys_fit_and_predicts_from_any_rows(table, capsys):
    assert main([*FIT[:-1], "--distribution", "auto"]) == 0
    fit = bm.Mixture(2).fit(table.drop(columns="id"))
    assert str(fit.summary()) in capsys.readouterr().out
    assert Path("out/column_profiles.png").exists()
    # In so few rows no region repeats, so that they look like the rows' names.
    (few := table.dropna().drop_duplicates("region").drop(columns="id")).to_csv("few.csv", index=False)
    assert main(["predict", "out/model.nc", "few.csv", "--out", "new"]) == 0
    assert pd.read_csv("new/membership.csv")["p0"].tolist() == pytest.approx(fit.predict_proba(few)[:, 0])


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], {"age": "gaussian", "income": "gaussian"}),
        (["--columns", "View,age"], {"view": "categorical", "age": "gaussian"}),
        (["--exclude", "age,income"], {"region": "categorical", "view": "categorical"}),
        (
            ["--kinds", "Age=ignore", "--exclude", "view"],
            {"region": "categorical", "age": "ignore", "income": "gaussian"},
        ),
    ],
)
def test_text_is_only_carried_along_unless_it_is_asked_for_or_is_all_there_is(options, expected):
    assert main([*FIT, *options]) == 0
    assert kinds() == expected


def test_a_kind_without_a_column_is_explained(capsys):
    assert main([*FIT, "--kinds", "categorical"]) == 1
    assert "--kinds takes COLUMN=KIND" in capsys.readouterr().err


def test_cluster_takes_text_from_a_file_and_from_a_folder(table):
    Path("parts").mkdir()
    table.iloc[:150].to_parquet("parts/0.parquet", index=False)
    table.iloc[150:].to_parquet("parts/1.parquet", index=False)
    assert main(["cluster", "in.csv", "--out", "out"]) == 0
    assert list(kinds()) == ["region", "age", "income", "view"]
    assert main(["cluster", "parts", "--out", "lazy", "--no-plots"]) == 0
    assert main(["predict", "out/model.nc", "parts", "--out", "new"]) == 0
    for folder in "lazy", "new":
        written = pd.read_parquet(f"{folder}/membership.parquet")
        assert written["cluster"].tolist() == pd.read_csv("out/membership.csv")["cluster"].tolist()
        assert written["id"].tolist() == table["id"].tolist()
