from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import bayesmix as bm
from bayesmix.cli import main


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = load_iris(as_frame=True).data.rename(index="r{}".format).rename_axis("name")
    frame.to_csv("in.csv")
    return frame


def test_the_command_gives_the_librarys_result_and_a_model_that_predicts(table, capsys):
    assert main(["cluster", "in.csv", "--out", "out"]) == 0
    fit = bm.Clustering().fit(table)
    assert str(fit.summary()) in capsys.readouterr().out
    written = pd.read_csv("out/membership.csv", index_col="name")
    pd.testing.assert_frame_equal(written, fit.membership_table(table))
    assert (
        pd.read_csv("out/alternatives.csv")["alternative 0"].tolist() == fit.alternatives_[0].labels.tolist()
    )
    assert len(list(Path("out").glob("*.png"))) == 6
    assert main(["predict", "out/model.nc", "in.csv", "--out", "new"]) == 0
    pd.testing.assert_frame_equal(pd.read_csv("new/membership.csv", index_col="name"), written)


def test_a_folder_of_parquet_files_with_a_given_count(table):
    Path("parts").mkdir()
    for part in 0, 1:
        table.iloc[part::2].to_parquet(f"parts/{part}.parquet")
    assert main(["cluster", "parts", "--out", "out", "-k", "3", "--no-plots"]) == 0
    assert pd.read_parquet("out/membership.parquet")["cluster"].nunique() == 3


def test_too_many_clusters_are_refused_in_the_commands_words(table, capsys):
    table.head(4).to_csv("in.csv")
    assert main(["cluster", "in.csv", "--out", "out", "-k", "9"]) == 1
    assert "--clusters 9 is more than" in capsys.readouterr().err
    assert not Path("out").exists()


def test_a_methylation_file_is_clustered_by_sample(table, capsys):
    values = np.random.default_rng(0).beta(np.repeat([5, 20], 15), 10, (200, 30))
    pd.DataFrame(values, [f"cg{j:08}" for j in range(200)]).add_prefix("S").to_csv("in.csv")
    assert main(["cluster", "in.csv", "--out", "out", "--no-plots"]) == 1
    assert "--methylation" in capsys.readouterr().err
    assert main(["cluster", "in.csv", "--out", "out", "--no-plots", "--methylation"]) == 0
    assert pd.read_csv("out/clusters.csv")["size"].tolist() == [15, 15]
