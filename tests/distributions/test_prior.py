import numpy as np
import pytest
from sklearn.datasets import load_iris

import bayesmix as bm

# mclust 6.1.2: the log-likelihood of me(iris, prior = priorControl()) from the species.
AS_MCLUST = {"VII": -384.4787, "EEI": -362.1510, "VVI": -312.9041, "EEE": -257.7394, "VVV": -192.6953}
UNLIKE_MCLUST = {"EII": -401.9532, "VEI": -345.4286, "EVI": -342.2539, "EEV": -220.9882, "VEV": -198.4865}


@pytest.mark.parametrize(("family", "theirs"), (AS_MCLUST | UNLIKE_MCLUST).items())
def test_fraley_and_rafterys_prior_gives_mclusts_mode_in_just_the_families_that_the_manual_names(
    family, theirs
):
    X, species = load_iris(return_X_y=True)
    fit = bm.GaussianMixture(family=family, init=species, prior="fraley-raftery", tol=1e-13).fit(X)
    assert (abs(fit.log_likelihood_ - theirs) < 1e-3) == (family in AS_MCLUST)
    assert 0 <= fit.log_likelihood_ - theirs + 1e-3 < 5


@pytest.mark.parametrize(
    ("sizes", "gap", "wanted"), [((194, 6), 8, 1.128), ((100, 100), 8, 4), ((150, 50), 2.5, 4)]
)
def test_the_default_prior_weakens_only_beside_a_rare_distinct_cluster(sizes, gap, wanted):
    labels = np.repeat([0, 1], sizes)
    X = np.random.default_rng(0).standard_normal((200, 2)) + np.outer(labels, [gap, 0])
    prior = bm.GaussianMixture(family="VVI", init=labels, prior="auto").fit(X).prior_
    assert (prior.concentration, prior.dof) == pytest.approx((wanted, np.clip(wanted, 1.5, 3)), abs=1e-3)
    proportions = 0.3 + X / 50
    for given in "auto", bm.BetaPrior(precision=500):
        prior = bm.BetaMixture(init=labels, prior=given).fit(proportions).prior_
        assert prior.concentration == pytest.approx(wanted, abs=1e-3)
