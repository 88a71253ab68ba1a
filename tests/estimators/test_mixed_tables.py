"""`Mixture` on a frame as it comes."""

import warnings

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from tests.bayes.support import assert_agree, sample

GROUPS = np.repeat([0, 1], [240, 160])
VIEWS = ["against", "unsure", "for"]


def survey(seed=0):
    random, n = np.random.default_rng(seed), len(GROUPS)
    age = random.normal(35 + 20 * GROUPS, 8)
    frame = pd.DataFrame(
        {
            "id": [f"R{i}" for i in range(n)],
            "age": age,
            "region": np.where(
                random.random(n) < 0.8 - 0.6 * GROUPS, "town", random.choice(["farm", "coast"], n)
            ),
            "view": pd.Categorical.from_codes(random.binomial(2, 0.2 + 0.6 * GROUPS), VIEWS, ordered=True),
            "income": age + random.normal(size=n) * 5,
            "visits": random.negative_binomial(2, 2 / (3 + 7 * GROUPS)),
            "owner": random.random(n) < 0.2 + 0.6 * GROUPS,
        }
    )
    return frame.assign(region=frame["region"].mask(random.random(n) < 0.05))


def fitted(X, n_components=2, **options):
    with pytest.warns(UserWarning, match=r"left out: 'id' \(identifier\)"):
        return bm.Mixture(n_components, **{"family": "VVV"} | options).fit(X)


@pytest.fixture(scope="module")
def fit():
    return fitted(survey(), range(1, 5), family=None)


def test_the_groups_are_found_and_each_kind_is_shown(fit):
    assert fit.n_components_ == 2
    assert adjusted_rand_score(GROUPS, fit.labels_) > 0.85
    kinds = "identifier", "gaussian", "categorical", "ordinal", "gaussian", "count", "categorical"
    assert fit.column_kinds_ == dict(zip(survey(), kinds, strict=True))
    assert "categorical columns  region, owner" in str(fit.summary())
    assert "view=against" in str(fit.summary())


def test_the_numeric_columns_keep_their_correlation(fit):
    covariance = fit.parameters_["gaussian_covariances"].sel(component=0)
    between = covariance.sel(gaussian_feature="age", gaussian_feature_bis="income")
    assert between / np.sqrt(np.diag(covariance).prod()) == pytest.approx(8 / np.hypot(8, 5), abs=0.05)


def test_new_rows_match_by_name_and_need_no_identifier(fit):
    X = survey().iloc[:, :0:-1].astype({"view": str, "region": "category"})
    np.testing.assert_array_equal(fit.predict_proba(X), fit.membership_)


@pytest.mark.parametrize(("column", "level"), [("region", "moon"), ("owner", 7)])
def test_an_unseen_level_is_a_missing_cell(fit, column, level):
    with pytest.warns(UserWarning, match=f"'{column}' has levels that the fit never saw.*{level}"):
        found = fit.predict_proba(survey().assign(**{column: level}))
    np.testing.assert_array_equal(found, fit.predict_proba(survey().assign(**{column: np.nan})))


def test_missing_text_is_filled_with_its_likeliest_level(fit):
    X = survey()
    filled, gaps = fit.impute(X)["region"], X["region"].isna()
    assert (filled[~gaps] == X["region"][~gaps]).all()
    assert (filled[gaps & (fit.membership_[:, 0] > 0.9)] == "town").all()


def test_a_table_of_measurements_gets_the_gaussian_fit():
    X = survey()[["id", "age", "income"]]
    assert fitted(X).bic_ == pytest.approx(bm.GaussianMixture(2, family="VVV").fit(X[["age", "income"]]).bic_)


def test_a_saved_fit_reads_text_and_keeps_its_dict(tmp_path):
    fit = fitted(X := survey(), distribution={"owner": "ignore"}, prior="auto")
    bm.save(fit, tmp_path / "model.nc")
    loaded = bm.load(tmp_path / "model.nc")
    np.testing.assert_array_equal(loaded.predict_proba(X), fit.membership_)
    assert (loaded.distribution, loaded.column_kinds_) == (fit.distribution, fit.column_kinds_)
    assert str(loaded.summary()) == str(fit.summary())


def test_a_dask_frame_with_text_gives_the_fit_in_memory():
    lazy, fit = fitted(dd.from_pandas(survey(), 3)), fitted(survey())
    assert lazy.log_likelihood_ == pytest.approx(fit.log_likelihood_)
    np.testing.assert_array_equal(lazy.labels_.compute(), fit.labels_)


def test_a_polars_frame_gives_the_same_fit():
    import polars as pl

    X = survey().drop(columns="view")
    np.testing.assert_array_equal(fitted(pl.from_pandas(X)).predict(pl.from_pandas(X)), fitted(X).labels_)


def test_the_posterior_names_levels_and_serves_other_rows(fit):
    with warnings.catch_warnings(action="ignore"):
        posterior = bm.sample_posterior(fit, survey(1), draws=100, thin=1)
    towns = posterior.estimates().loc["categorical_probabilities"].xs("region=town", level="feature")
    np.testing.assert_allclose(towns["mean"], [0.8, 0.2], atol=0.08)
    assert "region=town" in str(posterior.summary())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"distribution": {"age": "count"}}, "whole numbers .* row 0, column 'age'"),
        ({"distribution": {"region": "gaussian"}}, "the text 'town'"),
        ({"distribution": {"age": "nominal"}}, "'nominal' is not known"),
        ({"distribution": dict.fromkeys(survey(), "ignore")}, "no column of measurements or categories"),
        ({"prior": {"rows": 3}}, "no 'rows'"),
    ],
)
def test_bad_options_are_explained(options, message):
    with pytest.raises(ValueError, match=message):
        bm.Mixture(1, **options).fit(survey())


@pytest.mark.slow
def test_nuts_agrees_with_gibbs_on_every_kind_at_once():
    X = survey().assign(share=np.random.default_rng(2).beta(2 + 4 * GROUPS, 5))
    fit = fitted(X, family="VVI", distribution={"share": "beta"})
    assert_agree(sample(fit, X).trace.posterior, sample(fit, X, "nuts", draws=500).trace.posterior)


@pytest.mark.slow
def test_pymc_predicts_rows_like_the_real_ones(fit):
    import pymc as pm

    posterior = sample(fit, X := survey(), draws=50)
    with bm.to_pymc(fit, X):
        rows = pm.sample_posterior_predictive(posterior.trace, progressbar=False, random_seed=0)
    means = rows["posterior_predictive"]["X"].mean(["chain", "draw", "row"])
    np.testing.assert_allclose(means, fit.weights_ @ fit.means_, rtol=0.05)


def test_a_power_transform_leaves_the_other_kinds_as_they_are():
    X = survey().assign(income=lambda frame: np.exp(frame["income"] / 10))
    fit = fitted(X, transform="power")
    assert [fit.columns_[j] for j in fit.result_.transform.changed] == ["income"]
    assert adjusted_rand_score(GROUPS, fit.labels_) > 0.85


@pytest.mark.filterwarnings("ignore:The (chains|draws)")
def test_a_posterior_summary_gives_no_mean_of_categories():
    random, labels = np.random.default_rng(0), np.arange(200) % 2
    colour = np.where(random.random(200) < 0.2 + 0.6 * labels, "red", "blue")
    table = pd.DataFrame({"size": random.normal(6 * labels), "colour": colour})
    posterior = bm.sample_posterior(bm.Mixture(2).fit(table), table, draws=200)
    assert posterior.summary().tables["Means"].index.unique("feature").tolist() == ["size"]
