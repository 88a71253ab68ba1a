"""Fits in which some rows' classes are known, or all."""

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp
from sklearn.datasets import load_iris
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bayesmix as bm

GROUPS = np.repeat([0, 1, 2], 100)
X = np.random.default_rng(0).normal(np.array([[0, 0], [7, 0], [14, 3]])[GROUPS])
NAMES = np.array(["pear", "apple", "fig"], object)[GROUPS]
SOME = np.arange(300) % 10 == 0


def mixture(n_components=None, family=("EII", "VVV"), **options):
    return bm.GaussianMixture(n_components, family=family, **options)


@pytest.mark.parametrize(
    ("known", "truth"),
    [
        (np.where(SOME, 10 * GROUPS + 5, -1), 10 * GROUPS + 5),
        (np.where(SOME, GROUPS, np.nan), GROUPS),
        (np.ma.array(GROUPS, mask=~SOME), GROUPS),
        (pd.Series(GROUPS, dtype="Int64").where(SOME), GROUPS),
        (np.where(SOME, NAMES, None), NAMES),
        (np.where(SOME, NAMES, -1).tolist(), NAMES),
        (np.where(SOME, NAMES, -1).astype(str), NAMES),
        (pd.Series(NAMES, dtype="category").where(SOME), NAMES),
        (pd.Series(NAMES, dtype="string").where(SOME), NAMES),
    ],
)
def test_results_are_in_the_labels_that_were_given(known, truth):
    fit = mixture().fit(X, known=known)
    assert fit.classes_.tolist() == sorted(set(truth))
    assert (fit.labels_ == truth).mean() > 0.99
    np.testing.assert_array_equal(fit.predict(X), fit.classes_[fit.predict_proba(X).argmax(axis=1)])


def test_with_all_labels_and_one_covariance_it_is_linear_discriminant_analysis():
    rows, species = np.random.default_rng(1).normal(GROUPS[:, None], size=(300, 3))[40:], GROUPS[40:]
    fit, theirs = mixture(3, "EEE").fit(rows, known=species), LinearDiscriminantAnalysis(solver="lsqr")
    np.testing.assert_allclose(fit.predict_proba(rows), theirs.fit(rows, species).predict_proba(rows))
    np.testing.assert_array_equal(fit.labels_, species)
    assert not fit.uncertainty_.any()


def test_the_likelihood_counts_a_labelled_row_in_its_own_class_alone():
    known = np.where(SOME, GROUPS % 2, -1)
    known[10] = 1
    fit = mixture(3, "VVV").fit(X, known=known)
    logs = np.log(fit.weights_) + np.transpose(
        [
            stats.multivariate_normal(*pair).logpdf(X)
            for pair in zip(fit.means_, fit.covariances_, strict=True)
        ]
    )
    allowed = (known[:, None] == -1) | (known[:, None] == fit.component_classes_)
    assert fit.log_likelihood_ == pytest.approx(logsumexp(logs, axis=1, b=allowed).sum())
    assert fit.labels_[10] == 1
    np.testing.assert_allclose(fit.score_samples(X), logsumexp(logs, axis=1))


@pytest.mark.parametrize("given", [SOME, True])
def test_a_class_in_two_places_gets_two_components(given):
    fit = mixture().fit(X, known=np.where(given, GROUPS % 2, -1))
    assert fit.component_classes_.tolist() == [0, 0, 1]
    assert fit.membership_.shape == (300, 2)
    assert (fit.predict(X) == GROUPS % 2).mean() > 0.99


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize(("labels", "new"), [(NAMES, "new 1"), (GROUPS + 4, 6)])
@pytest.mark.parametrize("step", [10, 100])
def test_rows_apart_from_every_label_form_a_new_class(n_components, labels, new, step):
    fit = mixture(n_components).fit(
        X, known=np.where((np.arange(300) % step == 0) & (GROUPS < 2), labels, -1)
    )
    assert fit.classes_.tolist() == [*sorted(set(labels[:200])), new]
    assert (fit.labels_[200:] == new).all()
    assert f"a new class: {new!r}" in fit.result_.notes[-1]


def test_a_new_class_is_found_beside_a_divided_one():
    groups = np.repeat(range(4), 100)
    rows = np.random.default_rng(0).normal(np.array([[0, 0], [9, 0], [18, 0], [9, 12]])[groups])
    fit = mixture().fit(rows, known=np.where((np.arange(400) % 5 == 0) & (groups < 3), groups % 2, -1))
    assert fit.component_classes_.tolist() == [0, 0, 1, 2]
    assert (fit.labels_[300:] == 2).all()


def test_a_species_that_touches_a_known_one_is_found():
    rows, species = load_iris(return_X_y=True)
    fit = bm.GaussianMixture(3).fit(
        rows, known=np.where((np.arange(150) % 5 == 0) & (species < 2), species, -1)
    )
    assert (fit.labels_ == species).mean() > 0.94


def test_a_needless_component_is_no_new_class():
    assert mixture(5, "EII").fit(X, known=np.where(SOME, GROUPS, -1)).classes_.tolist() == [0, 1, 2]


def test_noise_is_minus_one_and_takes_no_labelled_row():
    rows = np.vstack([X, np.random.default_rng(1).uniform(-40, 40, (20, 2))])
    fit = mixture(3, noise=True).fit(rows, known=[*np.where(SOME, NAMES, None), "fig", *[None] * 19])
    assert fit.labels_[300] == "fig"
    assert (fit.labels_[301:] == -1).sum() > 14
    assert list(fit.membership_table(rows))[2:] == ["p_apple", "p_fig", "p_pear", "p_noise"]
    assert set(fit.sample(500)[1]) == {"apple", "fig", "pear", -1}
    assert fit.summary().tables["Classes"]["rows"].sum() == 320


def test_weights_count_as_copies_and_a_row_of_none_names_no_class():
    known, weights = np.where(SOME, GROUPS, -1), np.arange(300) % 3
    known[0] = 7
    fit = mixture(3).fit(X, sample_weight=weights, known=known)
    repeated = mixture(3).fit(X.repeat(weights, axis=0), known=known.repeat(weights))
    assert fit.bic_ == pytest.approx(repeated.bic_)
    assert fit.classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "options", [{"prior": "auto"}, {"algorithm": "cem"}, {"equal_weights": True}], ids=str
)
def test_other_options_work_beside_it(options):
    assert (mixture(**options).fit_predict(X, known=np.where(SOME, NAMES, None)) == NAMES).mean() > 0.99


def test_a_power_transform_works_beside_it():
    fit = bm.Mixture(3, transform="power").fit(np.exp(X / 3), known=np.where(SOME, NAMES, None))
    assert (fit.predict(np.exp(X / 3)) == NAMES).mean() > 0.99
    assert set(fit.sample(100)[1]) == set(NAMES)


def test_dask_gives_the_fit_in_memory():
    known = np.where(SOME, NAMES, None)
    known[10] = "apple"
    lazy, fit = (mixture(3).fit(rows, known=known) for rows in (da.from_array(X, (70, 2)), X))
    assert lazy.log_likelihood_ == pytest.approx(fit.log_likelihood_)
    np.testing.assert_array_equal(lazy.labels_.compute(), fit.labels_)
    np.testing.assert_array_equal(lazy.predict(da.from_array(X, (70, 2))).compute(), fit.predict(X))
    assert (
        lazy.summary().tables["Classes"]["rows"].tolist() == fit.summary().tables["Classes"]["rows"].tolist()
    )


def test_a_rare_label_survives_the_sample_of_large_data():
    groups = np.repeat([0, 1, 2], [30_000, 30_000, 40])
    known = np.where(np.arange(len(groups)) % 20, -1, groups)
    fit = mixture(3, ("EII", "VII", "VVV")).fit(
        np.random.default_rng(0).normal(9 * groups, size=(2, len(groups))).T, known=known
    )
    np.testing.assert_array_equal(fit.labels_, groups)


@pytest.mark.parametrize("labels", [NAMES, GROUPS, GROUPS > 0])
def test_a_saved_fit_answers_alike(labels, tmp_path):
    fit = mixture(3, noise=True).fit(X, known=np.where(SOME & (GROUPS < 2), labels, None))
    bm.save(fit, tmp_path / "fit.nc")
    loaded = bm.load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(loaded.membership_table(X), fit.membership_table(X))
    np.testing.assert_array_equal(loaded.labels_, fit.labels_)
    assert str(loaded.summary()) == str(fit.summary())


def test_wide_beta_values_take_labels():
    values = np.random.default_rng(0).beta(np.array([5, 9, 14])[GROUPS[::5], None], 9, (60, 80))
    fit = bm.BetaMixture().fit(values).fit(values, known=np.where(SOME[:60], NAMES[::5], None))
    assert fit.membership_table()["cluster"].tolist() == NAMES[::5].tolist()
    assert not hasattr(fit, "stability_")
    assert (bm.separating_probes(fit, values, "fig")["difference"] > 0).all()
    with pytest.raises(ValueError, match="known labels, which refit_stability would ignore"):
        fit.refit_stability(values)


@pytest.mark.parametrize("function", ["sample_posterior", "bootstrap", "to_pymc"])
def test_what_would_ignore_the_labels_refuses(function):
    with pytest.raises(ValueError, match="fitted with known labels"):
        getattr(bm, function)(mixture(3).fit(X, known=GROUPS), X)


def test_inferring_the_number_of_clusters_refuses():
    with pytest.raises(ValueError, match="fitted with known labels"):
        bm.sample_posterior(mixture(3).fit(X, known=GROUPS), X, n_components="infer")


def test_a_profile_of_overlapping_classes_is_by_class():
    random = np.random.default_rng(1)
    rows = random.normal(3.5 * GROUPS)
    fit = mixture(3, "E").fit(
        rows, known=np.where(np.arange(300) % 3, None, np.array(["a", "b"])[GROUPS % 2])
    )
    found = bm.profile(fit, pd.DataFrame({"age": random.normal(30 + 20 * (GROUPS % 2))})).loc["age"]
    assert found.index.tolist() == ["a", "b"]
    assert ((found["lower"] < [30, 50]) & (found["upper"] > [30, 50])).all()


def test_plots_name_the_classes():
    fit = mixture().fit(X, known=np.array(["a", "b"])[GROUPS % 2])
    assert [text.get_text() for text in bm.plots.classification(fit, X).get_legend().texts] == [
        "a (0)",
        "a (1)",
        "b",
    ]
    for plot in bm.plots.density, bm.plots.uncertainty, bm.plots.heatmap:
        plot(fit, X)
    bm.plots.criteria(fit)
    plt.close("all")


def test_a_pipeline_passes_it_on_and_y_stays_ignored():
    pipeline = make_pipeline(StandardScaler(), mixture())
    assert not hasattr(pipeline.fit(X, NAMES)[-1], "classes_")
    assert (pipeline.fit(X, gaussianmixture__known=NAMES).predict(X) == NAMES).mean() > 0.99


def test_no_label_at_all_is_an_ordinary_fit():
    assert mixture().fit(X, known=[None] * 300).bic_ == mixture().fit(X).bic_


@pytest.mark.parametrize(
    ("options", "known", "message"),
    [
        ({}, GROUPS[1:], "for each of the 300 rows"),
        ({}, ["a", 1] * 150, "either numbers or names"),
        ({"n_components": 2}, GROUPS, "3 classes, and each needs a component"),
        ({"init": GROUPS}, GROUPS, "init has no use"),
        ({"init": np.where(SOME, GROUPS, -1)}, None, r"label -1.*known=labels"),
    ],
)
def test_bad_labels_are_refused(options, known, message):
    with pytest.raises(ValueError, match=message):
        mixture(**options).fit(X, known=known)
