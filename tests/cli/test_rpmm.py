from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm
from bayesmix.cli import main
from tests.methylation import methylation


@pytest.fixture
def X(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values, labels = methylation(missing=0.03)
    frame = pd.DataFrame(values).rename(index="s{}".format, columns="cg{:08}".format)
    frame.T.to_csv("beta.tsv.gz", sep="\t", index_label=False, na_rep="NA")
    known = pd.DataFrame({"sample": frame.index, "batch": labels * 7, "age": frame.index.str.len() * 20.5})
    known[::-1].to_csv("samples.csv", index=False)
    return frame


def rpmm(*arguments):
    return main(["rpmm", "beta.tsv.gz", "--out", "out", *arguments])


def test_the_command_writes_the_librarys_tree_its_tests_and_its_plots(X, capsys):
    assert rpmm("--top", "50", "--covariates", "samples.csv", "--categorical", "batch", "--refits", "2") == 0
    tree = bm.RPMM().fit(X[X.var().nlargest(50).index])
    assert str(tree) in capsys.readouterr().out
    written = pd.read_csv("out/membership.csv", index_col=0)
    assert written["leaf"].to_dict() == tree.membership_table()["leaf"].to_dict()
    assert written[["loo_membership", "stability", "refit_stability"]].min(axis=None) > 0.9
    pd.testing.assert_frame_equal(pd.read_csv("out/nodes.csv", index_col=0), tree.nodes_, check_dtype=False)
    tests = pd.read_csv("out/associations.csv", index_col=0)
    assert tests.loc["batch", ["kind", "effect"]].tolist() == ["categorical", pytest.approx(1)]
    assert {path.stem for path in Path("out").glob("*.png")} == {"tree", "heatmap", "probe"}


def test_the_probes_are_ranked_for_every_split(X):
    assert rpmm("--no-plots") == 0
    tree, ranked = bm.load("out/model.nc"), pd.read_csv("out/probes.csv", index_col=0)
    assert ranked["split"].value_counts(sort=False).to_dict() == dict.fromkeys(
        tree.nodes_.query("status == 'split'").index, 60
    )
    last = ranked["split"].iloc[-1]
    expected = bm.separating_probes(bm.RPMM().fit(X), X, f"{last}L", f"{last}R")
    np.testing.assert_allclose(ranked["score"][-60:], expected["score"], rtol=1e-5)


def test_a_covariate_is_taken_out_and_the_model_then_refuses_raw_values(X, capsys):
    assert rpmm("--adjust", "batch") == 1
    assert "Give that file too" in capsys.readouterr().err
    assert rpmm("--covariates", "samples.csv", "--categorical", "batch", "--adjust", "batch") == 0
    assert "with 1 leaf" in capsys.readouterr().out
    assert main(["predict", "out/model.nc", "beta.tsv.gz", "--out", "new"]) == 1
    assert "adjusted for batch" in capsys.readouterr().err


def test_a_450k_model_classifies_an_epic_v2_file_and_rejects_noise(X):
    assert rpmm("--no-plots") == 0
    X.iloc[0] = np.random.default_rng(1).random(60)
    pd.concat([X.add_suffix("_TC21"), X.iloc[:, :9].add_suffix("_TC22")], axis=1).T.to_csv("v2.csv")
    assert main(["predict", "out/model.nc", "v2.csv", "--out", "new"]) == 0
    fitted, found = (pd.read_csv(f"{folder}/membership.csv")["leaf"].tolist() for folder in ("out", "new"))
    assert found == ["no match", *fitted[1:]]


def test_probes_are_excluded_and_m_values_fitted_to_a_depth(X, capsys):
    Path("skip.csv").write_text('"probe","chr"\n"cg00000001","X"\n"cg00000002","Y"\n')
    assert rpmm("--exclude", "skip.csv", "--distribution", "Gaussian", "--max-depth", "1", "--no-plots") == 0
    printed = capsys.readouterr().out
    assert "2 excluded" in printed
    assert "Gaussian components with 2 leaves" in printed


def test_a_folder_of_samples_is_masked_clustered_and_predicted(X, capsys):
    Path("samples").mkdir()
    failed = np.random.default_rng(0).random(X.shape) < 0.02
    for (name, beta), p in zip(X.iterrows(), failed * 0.3, strict=True):
        pd.DataFrame({"beta_value": beta, "poobah_pval": p}).to_csv(f"samples/{name}.csv")
    reading = ["--max-detection-p", "0.05", "--drop", "s3"]
    assert main(["rpmm", "samples", "--out", "out", "--max-missing", "1", "--no-plots", *reading]) == 0
    expected = bm.RPMM().fit(X.mask(failed).drop("s3")).membership_table()["leaf"].to_dict()
    assert pd.read_csv("out/membership.csv", index_col=0)["leaf"].to_dict() == expected
    assert main(["predict", "out/model.nc", "samples", "--out", "new", *reading]) == 0
    assert pd.read_csv("new/membership.csv", index_col=0)["leaf"].to_dict() == expected
    assert main(["rpmm", "samples", "--out", "samples/out"]) == 1
    assert "would be read as data" in capsys.readouterr().err


def test_an_anndata_file_gives_the_values_and_the_covariates(X):
    known = pd.read_csv("samples.csv", index_col=0).loc[X.index].astype({"batch": "category"})
    anndata.AnnData(X.rename_axis("sample"), known).write_h5ad("beta.h5ad")
    assert main(["rpmm", "beta.h5ad", "--covariates", "beta.h5ad", "--out", "out", "--no-plots"]) == 0
    assert pd.read_csv("out/associations.csv", index_col=0).loc["batch", "effect"] == pytest.approx(1)
    assert main(["fit", "beta.h5ad", "--distribution", "beta", "-k", "3", "--out", "fit", "--no-plots"]) == 0
    written = pd.read_csv("fit/membership.csv", index_col="sample")
    assert written["cluster"].tolist() == bm.BetaMixture(3).fit(X).labels_.tolist()
    assert written["batch"].tolist() == known["batch"].tolist()


def test_a_failure_names_its_cause_and_leaves_nothing(X, capsys):
    Path("samples.csv").write_text("sample,age\nx,1.5\ny,2.5\n")
    assert rpmm("--covariates", "samples.csv") == 1
    assert "No fitted sample is in covariates" in capsys.readouterr().err
    bm.beta_to_m(X).T.to_csv("beta.tsv.gz", sep="\t")
    assert rpmm() == 1
    assert "M-values" in capsys.readouterr().err
    assert not Path("out").exists()


@pytest.mark.parametrize("n_probes", [1, 2, 60])
def test_fit_takes_beta_components(X, n_probes, capsys):
    X = X.iloc[:, :n_probes].rename_axis("sample").assign(note="text")
    X.to_csv("rows.csv")
    arguments = ["fit", "rows.csv", "--distribution", "beta", "-k", "3", "--out"]
    assert main([*arguments, "out"]) == 0
    expected = bm.BetaMixture(3).fit(X.iloc[:, :-1]).membership_table()
    written = pd.read_csv("out/membership.csv", index_col=0).drop(columns="note")
    pd.testing.assert_frame_equal(written, expected, check_dtype=False)
    assert len(list(Path("out").glob("*.png"))) == 4
    assert main([*arguments, "other", "--family", "VVV"]) == 1
    assert "--family VVV is not for beta components" in capsys.readouterr().err


def write_reads(folder, ratios, seed):
    Path(folder).mkdir()
    random, places = np.random.default_rng(seed), 100 * np.arange(1, 1 + ratios.shape[1])
    for name, row in ratios.fillna(0.5).iterrows():
        methylated = random.binomial(reads := random.integers(1, 30, len(row)), row)
        columns = ["chr1", places, places, 100 * methylated / reads, methylated, reads - methylated]
        lines = pd.DataFrame(dict(enumerate(columns))).sample(frac=0.95, random_state=random)
        lines.to_csv(f"{folder}/{name}.cov", sep="\t", header=False, index=False)


def test_files_of_reads_are_clustered_and_predicted_with_their_coverage(X, capsys):
    write_reads("old", X, 0)
    write_reads("new", X.iloc[::9], 1)
    assert main(["rpmm", "old", "--counts", "--min-coverage", "3", "--top", "40", "--out", "out"]) == 0
    ratios, reads = bm.read_methylation_counts("old", 3, 40)
    tree = bm.RPMM().fit(ratios, coverage=reads)
    assert tree.n_components_ > 1
    assert str(tree) in capsys.readouterr().out

    assert main(["predict", "out/model.nc", "new", "--out", "predicted"]) == 0
    ratios, reads = (part.reindex(columns=ratios.columns) for part in bm.read_methylation_counts("new", 3))
    written = pd.read_csv("predicted/membership.csv", index_col=0).filter(regex=r"^p\d")
    np.testing.assert_allclose(written, tree.predict_proba(ratios, coverage=reads))

    for options, cause in [
        ([], "rpmm --counts"),
        (["--min-coverage", "3"], "Add --counts"),
        (["--counts", "--distribution", "gaussian"], "--distribution does not apply"),
        (["--counts", "--max-detection-p", "0"], "--max-detection-p does not apply"),
    ]:
        assert main(["rpmm", "new", "--out", "refused", *options]) == 1
        assert cause in capsys.readouterr().err
