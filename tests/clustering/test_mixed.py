"""`Clustering` on frames with categories, counts and piles."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from tests.estimators.test_mixed_tables import GROUPS, survey


def fitted(X, **options):
    with pytest.warns(UserWarning, match=r"left out: 'id' \(identifier\)"):
        return bm.Clustering(**options).fit(X)


@pytest.fixture(scope="module")
def fit():
    return fitted(survey())


def test_the_groups_of_a_survey_are_found_and_described(fit):
    assert adjusted_rand_score(GROUPS, fit.labels_) > 0.85
    assert fit.column_kinds_ == fit.model_.column_kinds_
    assert fit.column_table_.loc["view", [0, 1]].tolist() == ["against", "for"]
    assert "ordinal columns      view" in str(fit.summary())
    assert (fit.model_.predict(survey()) == fit.labels_).mean() > 0.95


def test_a_saved_fit_answers_alike_and_warns_once_of_an_unseen_level(fit, tmp_path):
    bm.save(fit, tmp_path / "model.nc")
    loaded = bm.load(tmp_path / "model.nc")
    np.testing.assert_allclose(loaded.predict_proba(survey().drop(columns="id")), fit.membership_)
    with pytest.warns(UserWarning, match="never saw") as caught:
        loaded.predict(survey().assign(region="moon"))
    assert len(caught) == 1


def test_dask_gives_the_same_clusters(fit):
    np.testing.assert_array_equal(fitted(dd.from_pandas(survey(), 3)).labels_.compute(), fit.labels_)


def test_a_dict_overrides_the_kinds():
    fit = fitted(survey(), distribution={"visits": "ignore", "view": "categorical"}, n_clusters=2)
    assert (fit.column_kinds_["view"], "visits" in fit.columns_) == ("categorical", False)
    with pytest.raises(ValueError, match="takes no 'student' columns"):
        bm.Clustering(distribution={"age": "student"}).fit(survey())


@pytest.mark.parametrize("n_columns", [1, 3, 12])
def test_unrelated_answers_are_one_cluster(n_columns):
    X = pd.DataFrame(np.random.default_rng(n_columns).choice(["yes", "no", "maybe"], (400, n_columns)))
    assert bm.Clustering().fit(X).n_clusters_ == 1


def percentages(random, groups):
    draws = random.random(len(groups))
    percent = np.select(
        [draws < 0.5, draws < 0.62],
        [0, random.normal(25, 0.05, len(groups))],
        random.uniform(1, 100, len(groups)),
    )
    return np.c_[random.normal(size=(len(groups), 2)) + groups[:, None] * [4, 3], percent]


def saturated(random, groups):
    X = random.normal(size=(len(groups), 2)) + 4 * groups[:, None]
    return np.minimum(X, np.quantile(X, 0.95, axis=0))


def mostly_zero(random, groups):
    X = random.normal(size=(len(groups), 7)) + 4 * np.eye(7)[groups]
    return np.c_[X, random.poisson(3, len(groups)) * (random.random(len(groups)) < 0.15)]


@pytest.mark.parametrize(
    ("rows", "n", "k"), [(percentages, 2000, 2), (saturated, 600, 2), (mostly_zero, 600, 3)]
)
def test_a_pile_makes_no_cluster_of_its_own(rows, n, k, tmp_path):
    X = rows(np.random.default_rng(0), groups := np.arange(n) % k)
    fit = bm.Clustering().fit(X)
    assert fit.n_clusters_ == k
    assert adjusted_rand_score(groups, fit.labels_) > 0.9
    bm.save(fit, tmp_path / "model.nc")
    np.testing.assert_allclose(bm.load(tmp_path / "model.nc").predict_proba(X), fit.membership_, atol=1e-12)


def test_the_labelled_mixed_tables_are_recovered_better_than_by_bic(shared):
    found = []
    for name in "votes", "zoo", "penguins_mixed", "prostate":
        X = pd.read_csv(shared / "data" / "labelled" / f"{name}.csv")
        found.append(adjusted_rand_score(X.pop("label"), bm.Clustering().fit(X).labels_))
    assert np.mean(found) >= 0.6
