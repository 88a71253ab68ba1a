import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import minmax_scale

from bayesmix import BetaMixture, Clustering, load, save
from bayesmix.estimators.methylation import holds_beta_values
from tests import methylation as simulate
from tests.methylation import exceptions, methylation
from tests.support import same_partition


def test_subtypes_are_found_under_varying_purity_and_noise_matches_none(tmp_path):
    X, labels, _ = simulate.diluted_subtypes(np.random.default_rng(0))
    X = pd.DataFrame(X).rename(columns="cg{:08}".format)
    fit, new = Clustering().fit(X[::2]), X[1::2]
    assert same_partition(fit.predict(X), labels)
    assert fit.n_clusters_probability_[3] > 0.5
    assert isinstance(fit.model_, BetaMixture)
    np.testing.assert_array_equal(fit.model_.labels_, fit.labels_)
    save(fit, tmp_path / "model.nc")
    np.testing.assert_allclose(load(tmp_path / "model.nc").predict_proba(new), fit.predict_proba(new))
    table = load(tmp_path / "model.nc").membership_table(np.random.default_rng(1).random((5, 1000)))
    assert (table[["cluster", "uncertainty"]] == [-1, 1]).all(axis=None)
    with pytest.warns(UserWarning, match="no values for 500"):
        np.testing.assert_array_equal(fit.predict(new.iloc[:, ::2].add_suffix("_TC21")), fit.predict(new))


@pytest.mark.parametrize(
    "kind", [simulate.independent, simulate.blocks, simulate.blend, simulate.cell_mixture]
)
def test_one_population_is_one_cluster(kind):
    assert Clustering().fit(kind(np.random.default_rng(0), 100, 300)).n_clusters_ == 1


def test_shuffled_blood_is_one_cluster_although_some_probes_have_levels(shared):
    X = pd.read_csv(shared / "data" / "blood_beta.csv.gz", index_col=0).T.to_numpy()
    assert Clustering().fit(np.random.default_rng(0).permuted(X, axis=0)).n_clusters_probability_[1] > 0.9


def test_real_tissues_are_found(shared):
    X = pd.read_csv(shared / "data" / "illumina_beta.csv", index_col=0)
    tissue = pd.read_csv(shared / "data" / "illumina_tissue.csv")["tissue"]
    assert adjusted_rand_score(tissue, Clustering().fit(X).labels_) >= 0.5
    X, normal = simulate.colon(shared)
    assert exceptions(Clustering().fit(X).labels_, normal) <= 4


def test_as_many_clusters_as_were_asked_for_get_a_model_however_small():
    X = methylation((6, 6), 100)[0]
    fit = Clustering(6).fit(X)
    assert fit.n_clusters_ == fit.model_.n_components_ == 6


def test_only_methylation_is_taken_for_beta_values():
    X, probes = methylation(d=120)[0], [f"cg{j:08}" for j in range(10)]
    assert holds_beta_values(X, None)
    assert holds_beta_values(X[:, :10], probes)
    for other in X[:, :10], 2 * X, minmax_scale(X), load_digits().data / 16, (X > 0.5) * 1.0:
        assert not holds_beta_values(other, None)
    with pytest.raises(ValueError, match="Beta values lie between 0 and 1"):
        Clustering(distribution="beta").fit(100 * X)
