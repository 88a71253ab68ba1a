"""The sizes in docs/limits.md are refused, and before any fitting."""

import numpy as np
import pytest

import bayesmix as bm
from bayesmix.estimators import hierarchy
from bayesmix.segmentation import regions


def rows(n, d):
    return np.random.default_rng(0).random((n, d))


CASES = {
    "hierarchy rows": (lambda: bm.ModelHierarchy("EII").fit(rows(200_001, 1)), "at most 200,000"),
    "hierarchy memory": (lambda: bm.ModelHierarchy().fit(rows(3000, 500)), "over 4 GB"),
    "hierarchy level": (lambda: bm.ModelHierarchy(n_clusters=10).fit(rows(9, 2)), "only 9 distinct"),
    "dissimilarities": (lambda: bm.dissimilarity(rows(3_000_000, 1)), "over half of this machine's"),
    "full covariances": (lambda: bm.GaussianMixture(1, family="EEE").fit(rows(600, 501)), "500 features"),
    "beta features": (lambda: bm.BetaMixture(1).fit(rows(2, 1_000_001)), "limit is 1,000,000"),
    "tree features": (lambda: bm.RPMM("gaussian").fit(rows(2, 1_000_001)), "limit is 1,000,000"),
    "components": (lambda: bm.GaussianMixture(1001).fit(rows(9, 2)), "from 1 to 1000,"),
    "beta components": (lambda: bm.BetaMixture(1001).fit(rows(9, 2)), "from 1 to 1000,"),
    "k-means": (lambda: bm.KMeans(100_001).fit(rows(9, 2)), "from 1 to 100000,"),
    "choose_k": (lambda: bm.choose_k(rows(9, 2), 501), "from 1 to 500,"),
    "segment": (lambda: bm.segment(rows(9, 9), 1001), "from 1 to 1000,"),
    "values": (lambda: bm.GaussianMixture().fit(1e141 * rows(9, 2)), r"within ±1e\+140"),
    "pixels": (lambda: bm.segment(np.broadcast_to(0, (10_000, 17_501)), 2), "175 million"),
}


@pytest.mark.parametrize(("call", "cause"), CASES.values(), ids=list(CASES))
def test_a_fit_past_a_limit_is_refused(call, cause, monkeypatch):
    monkeypatch.delattr(hierarchy, "agglomerate")
    monkeypatch.delattr(regions, "pixel_features")
    with pytest.raises(ValueError, match=cause):
        call()


def test_resampling_past_a_limit_is_refused():
    X = rows(50, 2)
    fit = bm.GaussianMixture(1, family="VVV").fit(X)
    with pytest.raises(ValueError, match="over 1 GB"):
        bm.bootstrap(fit, X, 10**8)
    with pytest.raises(ValueError, match="100,000,000 cells"):
        bm.bootstrap_lrt(X, sample_weight=1_000_001)
    with pytest.raises(ValueError, match="from 20 to 1000000"):
        bm.associate(fit, X, n_permutations=1_000_001)
    with pytest.raises(ValueError, match="10,000,000 copies"):
        bm.associate(fit, X, sample_weight=200_001)
