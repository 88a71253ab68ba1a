import numpy as np
import pytest
from sklearn.metrics import calinski_harabasz_score, silhouette_score

import bayesmix as bm
from tests.support import blobs


def recommended(table):
    (k,) = table.index[table["recommended"]]
    return k


def test_the_scores_are_scikit_learns():
    X, _ = blobs(gap=4.0)
    table = bm.choose_k(X, [4, 1, 2, 3], n_references=3)
    assert table.index.tolist() == [1, 2, 3, 4]
    assert table.at[1, "inertia"] == pytest.approx(X.var(axis=0).sum() * len(X))
    assert table.loc[1, ["silhouette", "calinski_harabasz"]].isna().all()
    for k in 2, 3, 4:
        fit = bm.KMeans(k).fit(X)
        assert table.at[k, "inertia"] == pytest.approx(fit.inertia_)
        assert table.at[k, "silhouette"] == pytest.approx(silhouette_score(X, fit.labels_))
        assert table.at[k, "calinski_harabasz"] == pytest.approx(calinski_harabasz_score(X, fit.labels_))


def test_the_gap_is_measured_from_the_uniform_distributions_known_inertia():
    X = np.random.default_rng(0).standard_normal(2000)
    table = bm.choose_k(X, range(1, 5))
    uniform = len(X) * (np.ptp(X) / table.index.to_numpy()) ** 2 / 12
    np.testing.assert_allclose(table["gap"], np.log(uniform / table["inertia"]), atol=0.02)
    # The square of a centred uniform number has a coefficient of variation of sqrt(0.8).
    np.testing.assert_allclose(table["gap_se"], np.sqrt(0.8 / len(X)), rtol=0.5)


@pytest.mark.parametrize("sizes", [(200,), (70, 50), (60, 40, 30), (40,) * 5, (2500, 1500, 1000)])
def test_the_true_number_is_recommended(sizes):
    assert recommended(bm.choose_k(blobs(sizes, gap=10.0)[0], range(1, 8), n_references=10)) == len(sizes)


def test_uniform_noise_is_one_cluster():
    assert recommended(bm.choose_k(np.random.default_rng(0).random((300, 2)))) == 1


def test_offsets_and_units_change_no_score():
    X, _ = blobs()
    plain, moved = (bm.choose_k(Y, range(1, 5)).drop(columns="inertia") for Y in (X, X * 100 + 1e8))
    np.testing.assert_allclose(moved.astype(float), plain.astype(float), rtol=1e-6)


def test_k_stops_at_the_number_of_distinct_rows():
    X = np.eye(3).repeat(20, axis=0)
    with pytest.warns(UserWarning, match="only 3 distinct rows"):
        table = bm.choose_k(X)
    assert table.index.tolist() == [1, 2, 3]
    assert recommended(table) == 3
    with pytest.raises(ValueError, match="only 3 distinct rows"):
        bm.choose_k(X, [5, 6])


@pytest.mark.parametrize(
    ("X", "ks", "cause"), [(np.ones((9, 2)), 2, "equal"), (np.eye(4), [0, 1], "ks must")]
)
def test_bad_input_is_refused(X, ks, cause):
    with pytest.raises(ValueError, match=cause):
        bm.choose_k(X, ks)
