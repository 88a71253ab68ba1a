import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import bayesmix as bm
from tests.support import blobs, log_likelihood, same_partition

KNOWN = [0.3, 0.7], [[0, 0], [5, 1]], [[[1, 0.5], [0.5, 2]], [[0.5, 0], [0, 0.1]]]


@pytest.mark.filterwarnings(
    "ignore:The best model has", "ignore:Columns that add nothing", "ignore:Tied values"
)
@parametrize_with_checks([bm.GaussianMixture()])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_it_works_in_a_pipeline_and_pickles_without_the_data():
    X, labels = blobs(d=6, gap=9)
    pipeline = make_pipeline(StandardScaler(), bm.GaussianMixture())
    assert same_partition(pipeline.fit_predict(X), labels)
    fit = bm.GaussianMixture().fit(X)
    assert X[7, 2].tobytes() not in pickle.dumps(fit)
    assert (pickle.loads(pickle.dumps(fit)).predict(X) == fit.labels_).all()


def test_one_feature_may_be_a_vector_or_a_series():
    x = blobs((80, 50), d=1)[0][:, 0]
    fit = bm.GaussianMixture().fit(pd.Series(x, name="height"))
    assert set(fit.selection_.family) == {"E", "V"}
    assert fit.columns_ == ("height",)
    assert fit.covariances_.shape == (2, 1, 1)
    assert (fit.predict(x) == fit.labels_).all()


def test_a_known_mixture_is_sampled_and_recovered():
    known = bm.GaussianMixture.from_parameters(*KNOWN)
    X, labels = known.sample(20_000)
    assert known.score(X) * len(X) == pytest.approx(log_likelihood(X, *KNOWN))
    assert (labels == 0).mean() == pytest.approx(0.3, abs=0.01)
    np.testing.assert_allclose(np.cov(X[labels == 0].T), KNOWN[2][0], atol=0.08)
    np.testing.assert_allclose(bm.GaussianMixture(2, family="full").fit(X).means_[::-1], KNOWN[1], atol=0.05)
    assert "VVV" in str(known.summary())


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"weights": [0.3, 0.3]}, "add up to 1"),
        ({"means": [[0, 0]]}, "one row for each"),
        ({"covariances": [[1, 2], [2, 1]]}, "positive definite"),
        ({"covariances": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"family": "EEE"}, "not EEE"),
        ({"family": "VVI"}, "not VVI"),
    ],
)
def test_impossible_parameters_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        bm.GaussianMixture.from_parameters(
            **dict(zip(("weights", "means", "covariances"), KNOWN, strict=True)) | changes
        )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "VVX"}, "Choose from EII"),
        ({"family": "E"}, "for 3 feature"),
        ({"n_components": 0}, "whole number from 1"),
        ({"n_components": 2.5}, "whole number"),
        ({"criterion": "dic"}, "'bic', 'icl', 'aic'"),
        ({"prior": "flat"}, "'auto', 'fraley-raftery'"),
        ({"prior": bm.Prior(mean=[0, 0])}, "3 features"),
        ({"prior": bm.Prior(scale=-1)}, "must be positive"),
        ({"prior": bm.Prior(dof=1)}, "must exceed 2"),
        ({"init": [0, 1]}, "one label for each"),
        ({"init": np.arange(130) % 2, "n_components": 3}, "init has 2 groups"),
        ({"init": np.r_[np.nan, np.arange(129) % 2]}, "missing labels"),
        ({"tol": -1}, "not negative"),
    ],
)
def test_bad_options_name_the_remedy(options, message):
    with pytest.raises(ValueError, match=message):
        bm.GaussianMixture(**options).fit(blobs()[0])


def test_equal_weights_are_kept_and_not_counted():
    X, labels = blobs()
    fit = bm.GaussianMixture(family="EII", init=labels, equal_weights=True).fit(X)
    np.testing.assert_allclose(fit.weights_, 1 / 3)
    assert fit.n_parameters_ == 10


def test_running_out_of_passes_is_announced():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        fit = bm.GaussianMixture(3, family="VVV", max_iter=2).fit(blobs(gap=1)[0])
    assert (fit.converged_, fit.n_iter_) == (False, 2)


def test_tables_keep_names_and_names_stay_text():
    X, _ = blobs()
    frame = pd.DataFrame(X, columns=["<b>a</b>", "b", "c"], index=[f"row{i}" for i in range(len(X))])
    fit = bm.GaussianMixture().fit(frame)
    table = fit.membership_table(frame)
    assert table.index.equals(frame.index)
    assert list(table) == ["cluster", "uncertainty", "p0", "p1", "p2"]
    assert fit.criterion_table().shape == (9, 14)
    assert "<b>a</b>" in str(fit.summary())
    assert f"{fit.bic_:.2f}" in str(fit.summary())
    assert "&lt;b&gt;a" in fit.summary()._repr_html_()
    assert "<b>a</b>" not in fit.summary()._repr_html_()


def test_weights_in_another_order_than_the_rows_are_refused():
    frame = pd.DataFrame(blobs()[0])
    with pytest.raises(ValueError, match="another order"):
        bm.GaussianMixture().fit(frame, sample_weight=pd.Series(1.0, frame.index[::-1]))
