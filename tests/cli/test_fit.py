import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli import main, options
from tests.support import blobs

QUICK = ["--family", "VVV", "--components", "3", "--no-plots"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = pd.DataFrame(blobs()[0], columns=["a", "$b$", "c, d"]).rename(index="r{}".format)
    frame = frame.rename_axis("name").assign(cluster="=1+1", n=range(130))
    frame.to_csv("in.csv")
    return frame


def fit(*arguments):
    return main(["fit", "in.csv", "--out", "out", *arguments])


def test_the_command_gives_the_librarys_result_beside_the_carried_columns(table, capsys):
    assert fit("--components", "1-4", "--family", "EII,vvv") == 0
    printed = capsys.readouterr()
    model = bm.GaussianMixture(range(1, 5), family=["EII", "VVV"]).fit(table.iloc[:, :3])
    assert str(model.summary()) in printed.out
    assert "Columns used: a, $b$, c, d\n" in printed.out
    written = pd.read_csv("out/membership.csv", index_col="name")
    assert list(written) == ["input_cluster", "n", "cluster", "uncertainty", "p0", "p1", "p2"]
    assert set(written["input_cluster"]) == {"'=1+1"}
    pd.testing.assert_frame_equal(written.iloc[:, 2:], model.membership_table(table))
    pd.testing.assert_frame_equal(pd.read_csv("out/selection.csv"), model.selection_)
    assert len(list(Path("out").glob("*.png"))) == 4


def test_columns_and_weights_are_those_named(table):
    table = table.assign(bad=["<0.5", *range(129)], n=range(1, 131))
    table.to_csv("in.csv")
    assert fit("--columns", 'A,"c, d"', "--weights", "n", *QUICK) == 0
    model = bm.GaussianMixture(3, family="VVV").fit(table[["a", "c, d"]], sample_weight=table["n"])
    assert pd.read_csv("out/selection.csv")["bic"].item() == pytest.approx(model.bic_)
    assert fit("--exclude", "bad,$b$", "--weights", "n", "--overwrite", *QUICK) == 0
    assert pd.read_csv("out/selection.csv")["bic"].item() == pytest.approx(model.bic_)


def test_survey_weights_count_as_their_effective_sample(table, capsys):
    table = table.assign(n=np.resize([1000.5, 3000.5], 130))
    table.to_csv("in.csv")
    assert fit("--weights", "n", *QUICK) == 0
    assert "pass --survey-weights." in capsys.readouterr().err
    assert fit("--weights", "n", "--survey-weights", "--overwrite", *QUICK) == 0
    weights = table["n"] * table["n"].sum() / (table["n"] ** 2).sum()
    model = bm.GaussianMixture(3, family="VVV").fit(table.iloc[:, :3], sample_weight=weights)
    assert bm.load("out/model.nc").bic_ == pytest.approx(model.bic_)


def test_a_readers_advice_names_options_and_leaves_the_files_text_alone(table, capsys):
    table.assign(**{"noise=True": ["<0.5", *np.arange(129) / 7]}).to_csv("in.csv")
    assert fit(*QUICK) == 1
    error = capsys.readouterr().err
    assert "Column 'noise=True' has '<0.5'" in error
    assert error.endswith("as text with --exclude.\n")


def test_unnamed_rows_are_numbered_from_one(table):
    np.savetxt("in.csv", blobs()[0])
    assert fit(*QUICK) == 0
    assert pd.read_csv("out/membership.csv")["row"].tolist() == list(range(1, 131))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--columns", "z"], "no column 'z'"),
        (["--columns", "cluster"], "'=1+1' in data row 1"),
        (["--components", "9-1"], "--components takes"),
        (["--family", "ABC"], "--family ABC"),
        (["--criterion", "x"], "--criterion x"),
        (["--weights", "a"], "not negative"),
        (["--exclude", 'a,$b$,"c, d"'], "no column of measurements"),
        (["--colour"], "No such option"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(table, capsys, arguments, cause):
    assert fit(*arguments) != 0
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert cause in line
    assert not Path("out").exists()


def test_a_warning_is_a_plain_line_that_names_the_option(table, capsys):
    assert fit("-k", "1-2", "--family", "EII", "--no-plots") == 0
    (line,) = (line for line in capsys.readouterr().err.splitlines() if line.startswith("Warning: "))
    assert line.endswith("Try --components 1-4.")


def test_earlier_results_survive_a_rerun_and_an_interrupt(table, capsys, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    assert fit(*QUICK) == 0
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert fit("-k", "2") == 1
    assert "--overwrite" in capsys.readouterr().err
    monkeypatch.setattr("bayesmix.plots.style.save", interrupt)
    assert fit("-k", "2", "--family", "EII", "--overwrite") == 130
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_cut_file_is_not_taken_for_an_interrupt(table, capsys, monkeypatch):
    def cut(*_, **__):
        raise EOFError("Ran out of input")

    monkeypatch.setattr(bm.GaussianMixture, "fit", cut)
    assert fit(*QUICK) == 1
    assert capsys.readouterr().err.startswith("Error: A file is cut short (Ran out of input).")


def test_columns_that_look_like_codes_are_named(table, capsys):
    random = np.random.default_rng(0)
    days = pd.Timestamp("2021") + pd.to_timedelta(random.integers(0, 900, 130), "D")
    table.assign(
        site=random.integers(1, 4, 130),
        born=random.integers(1940, 2005, 130),
        area=random.integers(10_001, 99_950, 130),
        PLZ=random.integers(1010, 9992, 130),
        seen=days.strftime("%Y%m%d"),
        at=days.as_unit("s").astype(int),
        age=random.integers(18, 90, 130),
        pay=random.integers(200, 900, 130) * 100,
    ).to_csv("in.csv")
    assert fit("-k", "1", "--family", "VVI", "--no-plots") == 0
    assert (
        "measurements: site (3 whole values), born (years), area (postcodes or a spreadsheet's dates), "
        "PLZ (postcodes), seen (dates), at (timestamps). Leave"
    ) in capsys.readouterr().err
    assert fit("-k", "1", "--family", "VVI", "--no-plots", "--overwrite", "--columns", "a,born") == 0
    assert "codes" not in capsys.readouterr().err


def test_counts_are_numbers_ranges_or_both():
    assert options.counts("-k", "7, 2-4,3", 9) == [2, 3, 4, 7]


def test_help_loads_nothing_heavy():
    code = "import sys; from bayesmix.cli import main; main(['fit', '--help']); print(*sys.modules)"
    words = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert "--components" in words
    assert not {"numpy", "pandas", "numba", "matplotlib"} & set(words)


def test_the_demo_finds_the_grape_varieties(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "demo.py"))
    printed = capsys.readouterr().out
    assert float(printed.split("Rand index: ")[1].split()[0]) > 0.9
    assert float(printed.split("Rand index: ")[2].split()[0]) > 0.7
    assert float(printed.split("Largest R-hat ")[1].split(";")[0]) <= 1.01
    by_em, by_posterior, _ = (int(n) for n in re.findall(r"\b(\d+)\b(?!%)", printed.splitlines()[-1]))
    assert by_em < by_posterior
    assert len(list(Path("demo-output").glob("*.png"))) == 13
