import json
import pickle
import re
import subprocess
import sys
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import bayesmix as bm
from bayesmix.distributions.gaussian.family import FAMILIES
from tests.io import make_saved
from tests.io.make_saved import CASES, FOLDER, answers, measurements, proportions

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
made = cache(make_saved.made)
POSTERIORS = [name for name in CASES if name.startswith("posterior")]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.nc"


@pytest.fixture
def reloaded(path):
    def again(model, **options):
        bm.save(model, path, **options)
        return bm.load(path)

    return again


def assert_same_answers(model, other, X):
    np.testing.assert_equal(answers(other, X), answers(model, X))


def public(model):
    names = [name for name in dir(model) if re.fullmatch(r"[a-z]\w*_", name) and hasattr(model, name)]
    found = {name: getattr(model, name) for name in names}
    return {name: vars(value) if name == "prior_" and value else value for name, value in found.items()}


@pytest.mark.parametrize("name", CASES)
def test_a_loaded_model_answers_bit_for_bit_even_when_saved_again(name, reloaded):
    model, X = made(name)
    loaded = reloaded(reloaded(model))
    assert_same_answers(model, loaded, X)
    assert_same_answers(model, pickle.loads(pickle.dumps(loaded)), X.iloc[::-3, ::-1].fillna(0.5) * 0.99)


@pytest.mark.parametrize("name", CASES)
def test_with_its_data_a_loaded_model_has_every_attribute(name, reloaded):
    model, _ = made(name)
    loaded = reloaded(model, data=True)
    assert type(loaded) is type(model)
    ours, theirs = public(model), public(loaded)
    assert ours.keys() == theirs.keys()
    for attribute in ours.keys() - {"result_", "training_"}:  # The other attributes are views of these.
        value = ours[attribute]
        if isinstance(value, xr.Dataset):
            xr.testing.assert_identical(theirs[attribute], value)
        elif isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(theirs[attribute], value, check_exact=True)
        else:
            np.testing.assert_equal(
                *(list(v) if isinstance(v, pd.Index) else v for v in (theirs[attribute], value))
            )
    if hasattr(model, "summary"):
        assert str(loaded.summary()) == str(model.summary())
    if name in POSTERIORS:
        xr.testing.assert_identical(loaded.trace, model.trace)


@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_and_its_draws_come_back_exactly(family, reloaded):
    X = measurements()
    fit = bm.GaussianMixture(2, family=family, prior="fraley-raftery").fit(X)
    loaded = reloaded(fit)
    assert_same_answers(fit, loaded, X)
    posterior, again = (bm.sample_posterior(f, X, draws=25, chains=1, thin=1, tune=5) for f in (fit, loaded))
    assert_same_answers(posterior, reloaded(posterior), X)
    np.testing.assert_allclose(again.membership, posterior.membership, atol=1e-6)


def test_known_wide_pruned_and_unnamed_models_come_back(reloaded):
    X, wide = measurements(), proportions(90)
    tree = bm.RPMM().fit(wide)
    cases = [
        (bm.GaussianMixture.from_parameters([0.3, 0.7], [0, 2], [1, 3]), X.iloc[:, 0]),
        (bm.BetaMixture.from_parameters([0.3, 0.7], [0.1, 2], [1, 3]), wide.iloc[:, 0]),
        (
            bm.GaussianMixture(2, init=[0, 1] * 25, random_state=np.random.default_rng(0)).fit(X.values),
            X.values,
        ),
        (bm.BetaMixture(2).fit(wide), wide),
        (bm.RPMM("gaussian").fit(wide), wide),
        (made("rpmm_gaussian")[0].as_mixture(), made("rpmm_gaussian")[1]),
        *((model, wide) for model in (tree, tree.pruned(0), tree.as_mixture())),
    ]
    for model, rows in cases:
        assert_same_answers(model, reloaded(model), rows)
    np.testing.assert_array_equal(reloaded(tree).cut(1), tree.cut(1))
    assert str(reloaded(tree)) == str(tree)


def test_the_options_refit_the_same_model(reloaded):
    fit, X = made("gaussian")
    assert reloaded(fit).get_params() == fit.get_params()
    fit, X = made("beta")
    assert_same_answers(fit, clone(reloaded(fit)).fit(X), X)


@pytest.mark.parametrize(
    "names",
    [[0, 1, 2], [0.5, 1.5, 2.5], ["a", 1, ""], [("a", 1), ("a", 2), ("b/c", 1)], ["NA", "日本", "a/b"]],
)
def test_names_keep_their_types(names, reloaded):
    X = measurements().iloc[:3].set_axis(pd.Index(names), axis=1).set_axis(pd.Index(names))
    loaded = reloaded(bm.KMeans(2).fit(X), data=True)
    assert list(loaded.training_.columns) == list(loaded.row_names_) == names


def contents(path):
    with xr.open_datatree(path) as tree:
        arrays = [array.to_numpy().ravel() for node in tree.subtree for array in node.variables.values()]
        facts = "".join(str(node.attrs) for node in tree.subtree)
    return np.concatenate([a for a in arrays if a.dtype.kind == "f"]), facts + str([list(a) for a in arrays])


@pytest.mark.parametrize("name", [name for name in CASES if name != "kmeans"])
def test_by_default_no_cell_or_row_name_is_in_the_file(name, path):
    model, X = made(name)
    bm.save(model, path)
    numbers, text = contents(path)
    assert not np.isin(X.drop(columns="constant", errors="ignore"), numbers).any()
    assert "patient" not in text
    bm.save(model, path, data=True)
    numbers, text = contents(path)
    assert "patient 49" in text
    assert name not in POSTERIORS or np.isin(X.dropna(), numbers).all()


def test_weights_and_starting_rows_are_input_too(path):
    X, weights = measurements(), np.linspace(1.01, 2.01, 50)
    bm.save(bm.KMeans(2, init=X.iloc[[0, 40]]).fit(X), path)
    assert str(X.iloc[0, 0])[:12] not in contents(path)[1]
    bm.save(bm.GaussianMixture(2).fit(X.to_numpy(), sample_weight=weights), path)
    assert not np.isin(weights, contents(path)[0]).any()
    with pytest.raises(ValueError, match="Pass sample_weight"):
        bm.sample_posterior(bm.load(path), X.to_numpy())


def test_unsaved_names_are_not_matched_by_position(reloaded):
    tree, X = made("rpmm_beta")
    with pytest.raises(ValueError, match="No fitted sample"):
        bm.associate(reloaded(tree), X.iloc[::-1, :1])
    pd.testing.assert_frame_equal(reloaded(tree).membership_table(X), tree.membership_table(X))


@pytest.mark.parametrize("name", POSTERIORS)
def test_a_posterior_without_data_takes_them_where_it_needs_them(name, reloaded, path):
    posterior, X = made(name)
    loaded = reloaded(posterior)
    for call in loaded.loo, loaded.summary, loaded.co_clustering, lambda: loaded.membership:
        with pytest.raises(ValueError, match="saved without its data"):
            call()
    with pytest.raises(ValueError, match="saved without its data"):
        bm.compare({"loaded": loaded}, X)
    with pytest.raises(ValueError, match="X differs"):
        loaded.loo(X.iloc[::-1])
    with pytest.raises(ValueError, match="other row weights"):
        loaded.loo(X, 2)
    assert loaded.loo(X).elpd == posterior.loo().elpd
    assert str(loaded.summary(X=X)) == str(posterior.summary())
    np.testing.assert_array_equal(loaded.co_clustering(X), posterior.co_clustering())
    pd.testing.assert_frame_equal(*(bm.compare_membership(p.fit, p, X) for p in (loaded, posterior)))
    xr.testing.assert_identical(bm.load(path, X=X).trace, posterior.trace)


@pytest.mark.parametrize("file", sorted(FOLDER.glob("*.nc")), ids=lambda file: file.stem)
def test_files_of_earlier_releases_predict_as_they_did(file):
    then = json.loads(file.with_suffix(".json").read_text())
    model = bm.load(file)
    now = answers(model, pd.DataFrame(then["X"]))
    for method, expected in then["answers"].items():
        np.testing.assert_allclose(now[method], expected, rtol=1e-9, atol=1e-12)
    if hasattr(model, "summary") and not isinstance(model, bm.Posterior):
        assert "rows" in model.summary().facts


@pytest.mark.parametrize("name", CASES)
def test_a_file_that_xarray_has_read_and_written_again_is_the_same_model(name, path):
    model, X = made(name)
    bm.save(model, path, data=True)
    xr.load_datatree(path).to_netcdf(path, engine="h5netcdf")
    assert_same_answers(model, bm.load(path), X)


def test_saving_and_loading_a_mixture_import_neither_xarray_nor_dask(path):
    code = f"""
import sys, bayesmix as bm
bm.save(bm.load({str(FOLDER / "gaussian-1.nc")!r}), {str(path)!r})
assert not {{"xarray", "dask"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_every_saved_quantity_is_documented():
    page = (Path(__file__).parents[2] / "docs" / "saving.md").read_text()
    files = list(FOLDER.glob("*.nc"))
    assert {file.stem.rpartition("-")[0] for file in files} == {*CASES, *make_saved.FURTHER}
    for file in files:
        with xr.open_datatree(file) as tree:
            nodes = [node for node in tree.subtree if node.name not in ("posterior", "sample_stats")]
            for name in (name for node in nodes for name in (*node.variables, *node.attrs)):
                name = name.rpartition("__")[2]
                stem = re.sub("^(node|split|gaussian|categorical)_", "", name)
                starred = re.match("selection_|(given_)?prior_|(json_)?own_", name)
                assert f"`{name}`" in page or f"`{stem}`" in page or starred, name


def test_truncated_flipped_foreign_and_newer_files_are_told_apart(path):
    fit, X = made("gaussian")
    bm.save(fit, path)
    whole = path.read_bytes()
    at = whole.index(fit.means_.tobytes())
    for content in b"", whole[:5], whole[:3000], whole[:-100], whole[:at] + b"\1\2" + whole[at + 2 :]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="cut short or damaged"):
            bm.load(path)
    for content in X.to_csv().encode(), pickle.dumps(fit):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a saved model"):
            bm.load(path)
    X.to_xarray().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a model that bayesmix saved"):
        bm.load(path)
    for group, name, value, cause in [
        ("/", "bayesmix_format", 99, "format 99.*Upgrade"),
        ("model", "kind", "collections.Counter", "damaged"),
        ("model", "n_columns", 2, "damaged"),
    ]:
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            file[group].attrs[name] = value
        with pytest.raises(ValueError, match=cause):
            bm.load(path)


def test_save_refuses_what_it_cannot_keep_and_spares_other_files(path):
    fit, X = made("kmeans")
    with pytest.raises(NotFittedError):
        bm.save(bm.KMeans(), path)
    with pytest.raises(TypeError, match="DataFrame"):
        bm.save(X, path)
    with pytest.raises(FileNotFoundError, match="no folder"):
        bm.save(fit, path / "deeper.nc")
    assert not list(path.parent.iterdir())
    path.write_text("a,b\n1,2\n")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        bm.save(fit, path)
    assert path.read_text() == "a,b\n1,2\n"
    path.chmod(0o600)
    bm.save(fit, path, overwrite=True)
    assert path.stat().st_mode & 0o777 == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_a_save_killed_midway_leaves_the_old_file_whole(path):
    bm.save(made("kmeans")[0], path)
    before = path.read_bytes()
    # The system kills the process at the write that passes this size.
    code = f"""
import resource, signal, bayesmix as bm
model = bm.load({str(FOLDER / "hierarchy-1.nc")!r})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
bm.save(model, {str(path)!r})
"""
    assert subprocess.run([sys.executable, "-B", "-c", code]).returncode < 0
    assert [file.stat().st_size for file in path.parent.glob(".unfinished-*/new/*")] == [5000]
    assert path.read_bytes() == before
