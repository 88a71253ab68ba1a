"""A fit's results belong together, wherever it is used."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayesmix as bm
from bayesmix.estimators.training import Training
from tests.support import blobs

X = 1 / (1 + np.exp(-blobs()[0] / 4))
ESTIMATORS = {
    "gaussian": lambda: bm.GaussianMixture(3, family="VVV"),
    "beta": lambda: bm.BetaMixture(3),
    "rpmm": bm.RPMM,
    "gaussian rpmm": lambda: bm.RPMM("gaussian"),
    "kmeans": lambda: bm.KMeans(3),
    "hierarchy": bm.ModelHierarchy,
}
PARAMETERS = "weights_", "means_", "covariances_", "alpha_", "beta_", "variances_", "cluster_centers_"


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_fit_that_is_interrupted_at_its_end_changes_nothing(name, monkeypatch):
    fitted, fresh = ESTIMATORS[name]().fit(X), ESTIMATORS[name]()
    before = pickle.dumps(fitted), pickle.dumps(fresh)

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Training, "of", interrupt)
    for estimator in fitted, fresh:
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(X[::2, :2])
    assert (pickle.dumps(fitted), pickle.dumps(fresh)) == before


def test_a_warning_that_is_raised_as_an_error_changes_nothing():
    fit = ESTIMATORS["gaussian"]().fit(X)
    with pytest.raises(UserWarning, match="constant"):
        fit.fit(np.column_stack([X[::2, :2], np.ones(65)]))
    np.testing.assert_array_equal(fit.predict_proba(X), ESTIMATORS["gaussian"]().fit(X).membership_)


@pytest.mark.parametrize("name", [name for name in ESTIMATORS if name != "hierarchy"])
def test_parameters_cannot_be_edited(name, tmp_path):
    first = ESTIMATORS[name]().fit(X)
    bm.save(first, tmp_path / "fit.nc")
    for fit in first, pickle.loads(pickle.dumps(first)), bm.load(tmp_path / "fit.nc"):
        present = [parameter for parameter in PARAMETERS if hasattr(fit, parameter)]
        assert present
        for parameter in present:
            with pytest.raises(ValueError, match="read-only"):
                getattr(fit, parameter)[0] += 1
            with pytest.raises(AttributeError):
                setattr(fit, parameter, getattr(fit, parameter)[::-1])
        np.testing.assert_array_equal(fit.predict(X), first.labels_)


def test_a_linkage_that_is_no_longer_a_tree_is_refused():
    tree = bm.ModelHierarchy().fit(X)
    tree.linkage_[5, 0] = 1e9
    with pytest.raises(ValueError, match="no longer a tree"):
        tree.cut(3)


def test_a_beta_model_is_padded_for_the_widest_cpu():
    script = (
        "from bayesmix.distributions.beta.model import *; print(len(plain_model(np.ones(33), 0.1).rates))"
    )
    narrow = os.environ | {"NUMBA_CPU_FEATURES": "+sse2"}
    found = subprocess.run([sys.executable, "-c", script], env=narrow, capture_output=True, check=True)
    assert int(found.stdout) == 64


_ON_ANOTHER_CPU = """
import pickle, sys
from sklearn.base import clone
from bayesmix.runtime.lanes import LANES
cases = pickle.load(sys.stdin.buffer)
pickle.dump((LANES, [(fit.score_samples(X), clone(fit).fit(X)) for fit, X in cases]), sys.stdout.buffer)
"""


@pytest.mark.slow
def test_beta_models_travel_between_vector_widths():
    random, cases = np.random.default_rng(0), []
    for d in 3, 35:
        rows = np.vstack([random.beta(2, 8, (40, d)), random.beta(8, 2, (30, d))])
        cases.append((bm.BetaMixture(init=np.repeat([0, 1], [40, 30])).fit(rows), rows))
    narrow = os.environ | {"NUMBA_CPU_FEATURES": "+sse2"}
    command = [sys.executable, "-c", _ON_ANOTHER_CPU]
    found = subprocess.run(command, input=pickle.dumps(cases), env=narrow, capture_output=True, check=True)
    lanes, answers = pickle.loads(found.stdout)
    assert lanes == 8
    for (fit, rows), (scores, theirs) in zip(cases, answers, strict=True):
        cells = stats.beta(fit.alpha_, fit.beta_).logpdf(rows[:, None])
        expected = logsumexp(cells.sum(axis=2), axis=1, b=fit.weights_)
        np.testing.assert_allclose(scores, expected, rtol=1e-8)
        np.testing.assert_allclose(theirs.score_samples(rows), expected, rtol=1e-6)
        np.testing.assert_allclose(theirs.loo_membership_, fit.loo_membership_, atol=1e-6)
