from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli import main
from tests.io.make_saved import measurements, proportions

QUICK = ["--family", "VVV", "-k", "2"]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path):
    return pd.read_csv(path, index_col=0)


def predict(model, *arguments):
    return main(["predict", model, "new.csv", "--out", "new", *arguments])


def test_new_rows_are_matched_by_name_and_get_the_fits_own_answers(capsys):
    X = measurements(0.05, 8)
    X.assign(constant=1.5).to_csv("in.csv")
    assert main(["fit", "in.csv", "--out", "out", "--noise", "--no-plots", *QUICK]) == 0
    new = X.iloc[::-1, ::-1].rename(columns=str.upper).assign(extra=np.linspace(0, 1, 58), site="=A")
    new.to_csv("new.csv", sep=";", decimal=",")
    assert predict("out/model.nc") == 0
    found, fitted = read("new/membership.csv"), read("out/membership.csv")
    assert (fitted["cluster"].iloc[50:] == -1).sum() >= 6
    assert set(found.pop("site")) == {"'=A"}
    pd.testing.assert_frame_equal(found, fitted.iloc[::-1])
    assert "Not used: extra" in capsys.readouterr().out


def test_a_lacking_column_or_a_wrong_model_is_one_line(capsys):
    X = measurements()
    X.iloc[:, 1:].to_csv("new.csv")
    bm.save(bm.GaussianMixture(2).fit(X), "model.nc")
    bm.save(bm.ModelHierarchy().fit(X), "tree.nc")
    causes = {
        "model.nc": "no column 'é0'",
        "tree.nc": "hierarchy",
        "new.csv": "not a saved",
        "x.nc": "No such",
    }
    for model, cause in causes.items():
        capsys.readouterr()
        assert predict(model) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert cause in line
        assert not Path("new").exists()


def test_kmeans_without_names_goes_by_position_and_says_so(capsys):
    X = measurements()
    X.to_csv("new.csv")
    bm.save(fit := bm.KMeans(2).fit(X.to_numpy()), "model.nc")
    assert predict("model.nc") == 0
    assert "by position" in capsys.readouterr().err
    found = read("new/membership.csv")
    assert found["cluster"].tolist() == fit.labels_.tolist()
    assert (found["distance"] ** 2).sum() == pytest.approx(fit.inertia_)


@pytest.mark.parametrize(
    ("X", "options", "pictures"),
    [(measurements(), QUICK, 9), (proportions(), ["--distribution", "beta", "-k", "3"], 8)],
)
def test_the_posterior_is_set_against_em_and_can_predict(X, options, pictures, capsys):
    X.to_csv("new.csv")
    assert main(["fit", "new.csv", "--out", "out", "--posterior", "--draws", "200", *options]) == 0
    assert "Rows whose certainty EM overstates most" in capsys.readouterr().out
    assert len(list(Path("out").glob("*.png"))) == pictures
    em, both = read("out/membership.csv"), read("out/posterior_membership.csv")
    np.testing.assert_allclose(both["em_certainty"], 1 - em["uncertainty"])
    weights = read("out/estimates.csv").loc["weights"]
    np.testing.assert_allclose(weights["EM"], bm.load("out/model.nc").weights_)
    assert predict("out/posterior.nc") == 0
    found = read("new/membership.csv")
    pd.testing.assert_frame_equal(found, both[found.columns])
    assert main(["fit", "new.csv", "--out", "out", "--overwrite", "--no-plots", *options]) == 0
    assert not Path("out/posterior.nc").exists()


@pytest.mark.parametrize("distribution", ["beta", "gaussian"])
def test_a_tree_classifies_a_methylation_table_on_its_own_scale(distribution, capsys):
    X = proportions(30).set_axis([f"cg{j:08}" for j in range(30)], axis=1).clip(1e-6, 1 - 1e-6)
    X.T.to_csv("in.csv")
    options = ["--distribution", distribution, "--top", "20", "--no-plots"]
    assert main(["rpmm", "in.csv", "--out", "out", *options]) == 0
    fitted, probes = read("out/membership.csv").iloc[10:], list(bm.load("out/model.nc").columns_)
    assert fitted["leaf"].nunique() > 1
    X.iloc[10:, ::-1].to_csv("new.csv")
    assert predict("out/model.nc") == 0
    found = read("new/membership.csv")
    pd.testing.assert_frame_equal(found, fitted[found.columns], check_dtype=False)

    X.iloc[10:].drop(columns=probes[:2]).T.to_csv("new.csv")
    assert predict("out/model.nc", "--overwrite") == 0
    assert "no values for 2 of the model's 20 probes" in capsys.readouterr().err
    assert (read("new/membership.csv")["leaf"] == fitted["leaf"]).mean() > 0.8
    for absent, cause in (11, "same kind of array"), (20, "none of the 20"):
        X.drop(columns=probes[:absent]).T.to_csv("new.csv")
        assert predict("out/model.nc", "--overwrite") == 1
        assert cause in capsys.readouterr().err
