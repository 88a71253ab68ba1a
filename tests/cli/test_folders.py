"""The commands on a folder of Parquet files, against the library on the same rows in memory."""

import socket
from pathlib import Path

import dask
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli import folders, main, parquet
from tests.support import blobs

QUICK = ["--family", "VVV", "--components", "3", "--no-plots"]
CUTS = {"part.2": (0, 700), "part.9": (700, 700), "part.10": (700, 701), "site=b/part.0": (701, 1900)}


def write(frame):
    for name, (start, end) in CUTS.items():
        (path := Path("in", f"{name}.parquet")).parent.mkdir(parents=True, exist_ok=True)
        frame.iloc[start:end].to_parquet(path, row_group_size=200)


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(parquet, "_PIECE_CELLS", 3000)
    frame = pd.DataFrame(blobs((900, 600, 400))[0], np.arange(1900) ** 2, list("abc"))
    frame = frame.assign(id=range(7, 1907), cluster=pd.Categorical(["x", "y"] * 950))
    frame.iloc[::17, 1] = np.nan
    write(frame)
    Path("in/_metadata.parquet").write_text("Not data.")
    return frame


def fit(*arguments):
    return main(["fit", "in", "--out", "out", *arguments])


def test_a_folder_gives_the_fit_in_memory_beside_each_rows_place(table, capsys, monkeypatch):
    monkeypatch.setattr(folders, "PLOTTED_ROWS", 500)
    assert fit("--components", "2-4", "--family", "VVV") == 0
    printed = capsys.readouterr().out
    assert "Files: 3\nColumns used: a, b, c\n" in printed
    assert 400 < int(printed.split("random sample of ")[1].split()[0]) < 600
    model = bm.GaussianMixture(range(2, 5), family="VVV").fit(table[list("abc")])
    written = pd.read_parquet("out/membership.parquet")
    assert list(written)[:6] == ["file", "row", "id", "input_cluster", "__index_level_0__", "cluster"]
    assert list(written["id"]) == list(table["id"])
    assert list(written["input_cluster"]) == list(table["cluster"])
    assert written.iloc[-1, :2].tolist() == ["site=b/part.0.parquet", 1199]
    np.testing.assert_allclose(written.iloc[:, 5:], model.membership_table(table), atol=1e-6)
    assert bm.load("out/model.nc").bic_ == pytest.approx(model.bic_)
    assert len(list(Path("out").glob("*.png"))) == 4


def test_the_plots_count_the_weights(table, capsys):
    write(table.assign(n=np.resize([0, 1, 3], 1900)))
    assert fit("--weights", "n", "--family", "VVV", "-k", "3") == 0
    assert "Warning" not in capsys.readouterr().err


def test_weights_and_a_column_that_begins_empty_are_used(table):
    table = table.assign(n=np.resize([0, 1, 3], 1900), c=table["c"].where(table["id"] > 800))
    write(table)
    assert fit("--weights", "n", *QUICK) == 0
    model = bm.GaussianMixture(3, family="VVV").fit(table[list("abc")], sample_weight=table["n"])
    assert bm.load("out/model.nc").bic_ == pytest.approx(model.bic_)


@pytest.mark.parametrize("model", [bm.GaussianMixture(3, family="VVV"), bm.KMeans(3)])
def test_a_folder_is_predicted_as_one_file_is(table, model):
    bm.save(model.fit(table[["c", "a"]]), "model.nc")
    table.to_parquet("whole.parquet")
    for source in "in", "whole.parquet":
        assert main(["predict", "model.nc", source, "--out", f"{source}-out"]) == 0
    np.testing.assert_array_equal(pd.read_parquet("in-out/membership.parquet")["cluster"], model.labels_)
    ours, theirs = (Path(f"{name}-out/summary.txt").read_text() for name in ("in", "whole.parquet"))
    assert ours.partition("Predicted by")[2] == theirs.partition("Predicted by")[2] != ""


@pytest.mark.parametrize("model", [bm.BetaMixture(2), bm.RPMM(max_depth=1)])
def test_a_file_that_the_model_was_fitted_to_gets_the_columns_of_the_rest(table, model):
    values = 1 / (1 + np.exp(-table[["a", "c"]] / 3))
    write(values)
    bm.save(model.fit(values.iloc[:700]), "model.nc")
    assert main(["predict", "model.nc", "in", "--out", "out"]) == 0
    np.testing.assert_array_equal(pd.read_parquet("out/membership.parquet")["cluster"], model.predict(values))


def test_partition_columns_are_carried_or_clustered(table):
    table = table.assign(site=np.resize(["a/b", "c d"], 1900), n=np.resize([1, 2, 3], 1900))
    table.to_parquet("hive", partition_cols=["site", "n"], index=False)
    assert main(["fit", "hive", "--out", "out", *QUICK]) == 0
    written = pd.read_parquet("out/membership.parquet").sort_values("id")
    assert written[["site", "n"]].to_numpy().tolist() == table[["site", "n"]].astype(str).to_numpy().tolist()
    assert bm.load("out/model.nc").columns_ == ("a", "b", "c")
    assert main(["fit", "hive", "--out", "weighed", "--weights", "n", "--exclude", "site", *QUICK]) == 0
    model = bm.GaussianMixture(3, family="VVV").fit(table[list("abc")], sample_weight=table["n"])
    assert bm.load("weighed/model.nc").bic_ == pytest.approx(model.bic_)


def extra(frame):
    frame.to_parquet("in/z.parquet")


@pytest.mark.parametrize(
    ("spoil", "arguments", "message"),
    [
        (lambda t: extra(t.assign(a=np.inf)), [], "infinity at row 1, column 'a'. Drop such rows or correct"),
        (lambda t: extra(t.assign(a=np.inf)), [], "That is in rows 1 to 1,900 of z.parquet."),
        (lambda t: extra(t.drop(columns="b")), [], "z.parquet and part.2.parquet differ in the columns b."),
        (lambda t: extra(t.assign(a="text")), [], "differ in a column's type"),
        (lambda t: Path("in/z.parquet").write_text("PAR1"), [], "z.parquet cannot be read as Parquet"),
        (lambda t: write(t.iloc[:0]), [], "have no rows"),
        (lambda t: [path.unlink() for path in Path("in").rglob("*.parquet")], [], "holds no Parquet files"),
        (len, ["--columns", "e"], "There is no column 'e'"),
        (len, ["--posterior"], "needs the rows in memory"),
        (len, ["--out", "in/out"], "would be read as data"),
    ],
)
def test_a_bad_folder_is_named_and_nothing_is_written(table, capsys, spoil, arguments, message):
    spoil(table)
    assert fit(*QUICK, *arguments) == 1
    assert message in capsys.readouterr().err
    assert not list(Path().rglob("out"))


def test_a_scheduler_needs_a_folder_and_must_answer(table, capsys):
    with socket.socket() as closed, dask.config.set({"distributed.comm.timeouts.connect": "200ms"}):
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        assert fit("--scheduler", address) == 1
        assert "No Dask scheduler answers" in capsys.readouterr().err
        assert main(["fit", "in/part.2.parquet", "--out", "out", "--scheduler", address]) == 1
        assert "is for a folder" in capsys.readouterr().err
