"""A trace from another sampler as a `Posterior`."""

import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy import stats
from scipy.special import logsumexp, softmax

import bayesmix as bm
from tests.bayes.support import sample
from tests.support import blobs


def tree(**variables):
    arrays = {name: (("chain", "draw", *dims), values) for name, (dims, values) in variables.items()}
    return xr.DataTree.from_dict({"posterior": xr.Dataset(arrays)})


@pytest.fixture(scope="module")
def X():
    return blobs((70, 50, 30), d=2, gap=6)[0]


@pytest.fixture(scope="module")
def own(X):
    return sample(bm.GaussianMixture(3, family="VVV").fit(X), X, draws=400)


@pytest.fixture(scope="module")
def switched(own):
    """Its draws under other names, with the components of each in a random order."""
    order = np.random.default_rng(0).permuted(np.tile(np.arange(3), (4, 400, 1)), axis=2)
    chain, draw = np.ogrid[:4, :400]
    w, mu, cov = (
        own.trace.posterior[name].to_numpy()[chain[..., None], draw[..., None], order]
        for name in ("weights", "means", "covariances")
    )
    return tree(
        w=(["k"], w), mu=(["k", "j"], mu), covariances=(["k", "j", "i"], cov), extra=(["j", "k"], mu.mT)
    )


@pytest.mark.filterwarnings("ignore:LOO is unreliable", "ignore:Estimated shape parameter")
@pytest.mark.parametrize("given", [True, False])
def test_switched_labels_are_undone_in_every_variable(X, own, switched, given):
    before = switched.copy(deep=True)
    found = bm.Posterior.from_trace(switched, X, own.fit if given else None, {"weights": "w", "means": "mu"})
    xr.testing.assert_identical(switched, before)
    np.testing.assert_allclose(found.membership, own.membership, atol=1e-10)
    np.testing.assert_array_equal(found.trace.posterior["extra"], own.trace.posterior["means"].to_numpy().mT)
    assert found.mixing.rhat == pytest.approx(own.mixing.rhat)
    table = bm.compare({"own": own, "found": found}, X)
    np.testing.assert_allclose(table["elpd"], az.loo(found.trace).elpd, atol=0.05)
    assert "your own gaussian mixture" in found.summary().title
    assert not bm.compare_membership(found.fit, found)["missed_optimum"].any()


def test_whole_matrices_are_not_cut_down_to_a_diagonal_fit(X, own, switched):
    fit = bm.GaussianMixture(3, family="VII").fit(X)
    found = bm.Posterior.from_trace(switched, X, fit, {"weights": "w", "means": "mu"})
    np.testing.assert_allclose(found.score_samples(), own.score_samples())
    assert (found.labels == fit.labels_).mean() > 0.95


@pytest.mark.filterwarnings("ignore:LOO is unreliable")
@pytest.mark.parametrize("varying", ["weights", "means"])
def test_parameters_may_differ_by_row(varying, tmp_path):
    random = np.random.default_rng(0)
    age = random.standard_normal(80)
    y = (
        np.where(age + random.normal(size=80) > 0, 3, -3)
        + (varying == "means") * age
        + random.normal(size=80)
    )
    slope, sd = random.normal(1, 0.05, (2, 500, 1, 1)), random.normal(1, 0.03, (2, 500))
    weights, means = np.full((2, 500, 2), 0.5), random.normal([-3, 3], 0.05, (2, 500, 2))
    if varying == "weights":
        weights = softmax(slope * np.outer(age, [-1, 1]), axis=-1)
    else:
        means = means[:, :, None] + slope * age[:, None]
    joint = np.log(weights.reshape(2, 500, -1, 2))
    joint = joint + stats.norm.logpdf(y[:, None], means.reshape(2, 500, -1, 2), sd[..., None, None])
    weights[1], means[1] = weights[1, ..., ::-1], means[1, ..., ::-1]
    dims = {name: ["row"] * (name == varying) + ["k"] for name in ("weights", "means")}
    trace = tree(weights=(dims["weights"], weights), means=(dims["means"], means), sigma=([], sd))

    found = bm.Posterior.from_trace(trace, y, var_names={"standard_deviations": "sigma"})
    expected = softmax(joint, axis=-1).mean(axis=(0, 1))[:, np.argsort(found.means_[:, 0])]
    np.testing.assert_allclose(found.membership, expected, atol=1e-10)
    np.testing.assert_allclose(found.trace.log_likelihood["X"], logsumexp(joint, axis=-1))
    most = found.summary().tables["Rows whose certainty EM overstates most"]
    whole = bm.compare_membership(found.fit, found).loc[most.index]
    np.testing.assert_allclose(most["lower"], whole["lower"], atol=1e-3)
    assert bm.plots.certainty(found).has_data()
    with pytest.raises(ValueError, match="data=True"):
        bm.save(found, tmp_path / "p.nc")
    bm.save(found, tmp_path / "p.nc", data=True)
    np.testing.assert_array_equal(bm.load(tmp_path / "p.nc").membership, found.membership)
    if varying == "means":
        with pytest.raises(ValueError, match="only the rows that it was sampled on"):
            found.predict([0.0])


def test_traces_that_are_no_mixture_of_these_rows_are_refused(X, own, switched):
    names = {"weights": "w", "means": "mu"}
    for arguments, message in [
        ((X,), "has no 'weights'"),
        ((X, None, {"weights": "w"}), "has no 'means'"),
        ((X, None, {"weights": "v"}), "has no 'v'"),
        ((X[:, :1], None, names), "has shape"),
        ((X, bm.GaussianMixture(2).fit(X), names), "3 components and the fit 2"),
        ((X, None, names | {"weights": "extra"}), "has shape"),
    ]:
        with pytest.raises(ValueError, match=message):
            bm.Posterior.from_trace(switched, *arguments)
    with pytest.warns(UserWarning, match="own log-likelihood differs"):
        bm.Posterior.from_trace(own.trace, X[::-1])
