import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from scipy import stats
from scipy.special import logsumexp

import bayesmix as bm
from bayesmix.bayes.target import target_of
from bayesmix.distributions.gaussian.coordinates import Coordinates
from bayesmix.distributions.gaussian.family import FAMILIES, Family
from bayesmix.distributions.gaussian.layout import COVARIANCE, as_square, stored_matrices
from tests.bayes.support import SLOW, assert_agree, exact_conjugate, sample
from tests.support import joint_log_densities, obeys

# Graphs that run a few times are left to Python, which spares their compilation.
PYTHON = "FAST_COMPILE"
# Each family is a model of its own to compile. These two have a conjugate, a Metropolis and an angle update.
QUICK = "VVV", "EVE"


def groups(family, sizes=(40, 30)):
    """Overlapping groups whose axes are clear, so that every family has one mode."""
    random = np.random.default_rng(3)
    labels = np.repeat([0, 1], sizes)
    X = random.standard_normal((len(labels), 3)) * [2, 1, 0.4] * (1 + 0.3 * labels[:, None])
    X = (X + np.outer(labels, [0, 4.5, 1])) @ [
        [1, 0.2, 0],
        [-0.2, 1, 0.1],
        [0, -0.1, 1],
    ]
    X = X[:, 1:2] if len(family) == 1 else X
    return X, labels, bm.GaussianMixture(family=family, init=labels).fit(X)


def test_nuts_on_one_component_matches_the_exact_posterior():
    assert_agree(*exact_conjugate("nuts"))


@pytest.mark.parametrize(
    "family", [f if f in QUICK else pytest.param(f, marks=SLOW) for f in (*FAMILIES, "V")]
)
def test_gibbs_and_nuts_agree(family):
    X, _, fit = groups(family)
    nuts = sample(fit, X, "nuts", draws=700)
    assert_agree(sample(fit, X).trace.posterior, nuts.trace.posterior)
    assert nuts.mixing.ess > 200
    assert obeys(nuts.trace.posterior["covariances"].to_numpy(), family)


def test_fractional_weights_go_to_nuts():
    X, labels, _ = groups("E")
    weights = np.where(labels, 0.5, 1.5)
    fit = bm.GaussianMixture(family="E", init=labels).fit(X, sample_weight=weights)
    halves = sample(
        fit,
        np.vstack([X, X]),
        sample_weight=np.tile(weights.round() / 2 + 0.5, 2),
        prior=bm.Prior(0, 0.1, 3, 1),
    )
    whole = sample(fit, X, sample_weight=weights.round() + 1, prior=bm.Prior(0, 0.1, 3, 1))
    assert [p.trace.posterior.attrs["sampler"] for p in (halves, whole)] == ["nuts", "gibbs"]
    assert_agree(halves.trace.posterior, whole.trace.posterior)
    assert halves.loo().elpd_i is None  # ArviZ would take each row for one observation.
    with pytest.raises(ValueError, match="sampler='nuts'"):
        bm.sample_posterior(fit, X, "gibbs")


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_fused_likelihood_equals_pm_mixture_and_finite_differences(diagonal):
    X, _, fit = groups("VVI" if diagonal else "VVV")
    raw, means, roots = pt.vector(shape=(2,)), pt.matrix(shape=(2, 3)), pt.tensor3(shape=(2, 3, 3))
    weights, covariances = raw / raw.sum(), roots @ roots.mT * (np.eye(3) if diagonal else 1)
    with pm.Model():
        fused = bm.bayes.gaussian_rows("X", weights, means, covariances, observed=X, diagonal=diagonal)
    plain = pm.Mixture.dist(weights, [pm.MvNormal.dist(means[k], covariances[k]) for k in range(2)])
    signed = np.random.default_rng(0).normal(1, 1, len(X))

    def compiled(distribution):
        rows = pm.logp(distribution, X)
        return pytensor.function(
            [raw, means, roots], [rows, *pt.grad(signed @ rows, [raw, means, roots])], mode=PYTHON
        )

    point, ours = (
        [np.array([0.3, 0.9]), fit.means_ + 0.3, np.linalg.cholesky(fit.covariances_) + 0.1],
        compiled(fused),
    )
    for found, wanted in zip(ours(*point), compiled(plain)(*point), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-9)
    step = [1e-6 * np.random.default_rng(1).standard_normal(part.shape) for part in point]
    ahead, behind = (
        signed @ ours(*(p + sign * s for p, s in zip(point, step, strict=True)))[0] for sign in (1, -1)
    )
    slope = sum((gradient * s).sum() for gradient, s in zip(ours(*point)[1:], step, strict=True))
    assert (ahead - behind) / 2 == pytest.approx(slope, rel=1e-6)


@pytest.mark.parametrize("family", [*FAMILIES, "E", "V"])
def test_map_and_the_pymc_model_share_one_density(family):
    X, labels, _ = groups(family)
    fit = bm.GaussianMixture(family=family, init=labels, prior="auto").fit(X)
    target, model = target_of(fit, X, None, None), remove_value_transforms(bm.to_pymc(fit, X))
    logp = model.compile_logp(mode=PYTHON)
    chart = Coordinates(Family.named(family), target.start)
    assert len(chart.names) == Family.named(family).n_parameters(2, X.shape[1])
    point = pt.vector(shape=(len(chart.names),))
    measure = pytensor.function([point], chart.log_measure(point) + 0 * point[0], mode=PYTHON)

    # Points of the family: the EM's steps from a poor start, each with the objective that it raises.
    em, gaps, extra = target.specification.model, [], fit.prior_.concentration - 1
    statistics = target.rows.statistics_from_labels(
        em, np.where(np.arange(len(X)) % 5 == 0, 1 - labels, labels), 2
    )
    parameters = target.start.copy()
    for turn in range(4):
        log_prior = em.maximize(statistics, parameters)[1]
        weights = parameters[:, 0, 0] = np.array([0.5 + turn / 20, 0.5 - turn / 20])
        objective = (
            target.rows.e_step(em, parameters, False, statistics)[0]
            + log_prior
            + extra * np.log(weights).sum()
        )
        variables, coordinates = target.specification.unpack(parameters), chart.of(parameters)
        covariances = as_square(stored_matrices(parameters, COVARIANCE))
        # The mode is taken in the variances, which differ from their logarithms by a power of |Σ|.
        power = (em.prior_count - target.model.prior_count - 1) / 2
        jacobian = measure(coordinates) + power * np.linalg.slogdet(covariances)[1].sum()
        at = {"weights": weights, "means": variables["means"], "covariance_parameters": coordinates}
        gaps.append(logp(at) - jacobian - objective)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.filterwarnings("ignore:`find_MAP` will:FutureWarning")
def test_plain_pymc_works_on_the_model():
    X, _, fit = groups("VEV")
    X = X * 1e-4 + 5
    fit = bm.GaussianMixture(2, family="VEV").fit(X)
    with bm.to_pymc(fit, X):
        prior = pm.sample_prior_predictive(300, random_seed=0)
        trace = pm.sample(200, tune=300, chains=2, random_seed=0, progressbar=False)
        pm.compute_log_likelihood(trace, progressbar=False)
        predicted = pm.sample_posterior_predictive(trace, random_seed=0, progressbar=False)
        mode = pm.find_MAP(progressbar=False, compile_kwargs={"mode": PYTHON})
    assert obeys(prior.prior["covariances"].to_numpy(), "VEV")
    assert prior.prior_predictive["X"].dims == ("chain", "draw", "row", "feature")
    np.testing.assert_allclose(
        prior.prior["means"].median(("chain", "draw", "component")), X.mean(axis=0), atol=1e-4
    )
    np.testing.assert_allclose(
        predicted.posterior_predictive["X"].std(("chain", "draw", "row")), X.std(axis=0), rtol=0.1
    )
    np.testing.assert_allclose(mode["means"], fit.means_, atol=3e-5)
    draw = (trace.posterior[name].to_numpy()[1, 7] for name in ("weights", "means", "covariances"))
    np.testing.assert_allclose(
        trace.log_likelihood["X"][1, 7], logsumexp(joint_log_densities(X, *draw), axis=1)
    )


SHAPES = {"weights": (2,), "means": (2, 3), "covariances": (2, 3, 3)}
WRONG = [
    ("weights", (3,)),
    ("means", (3, 3)),
    ("means", (2, 2)),
    ("covariances", (3, 3, 3)),
    ("covariances", (2, 2, 2)),
]


@pytest.mark.parametrize(("name", "shape"), WRONG)
def test_parameters_of_the_wrong_shape_are_refused_when_declared(name, shape):
    parameters = {name: np.ones(shape) for name, shape in (SHAPES | {name: shape}).items()}
    with pm.Model(), pytest.raises(ValueError, match="must have shape"):
        bm.bayes.gaussian_rows("X", **parameters, observed=np.ones((5, 3)))


@pytest.mark.parametrize("mode", [PYTHON, "NUMBA"])
def test_shapes_that_are_known_only_at_the_call_are_checked_then(mode):
    inputs, rows = [pt.vector(), pt.matrix(), pt.tensor3()], pt.matrix()
    with pm.Model():
        logp = pm.logp(bm.bayes.gaussian_rows("X", *inputs, observed=np.ones((5, 3))), rows).sum()
    for output in logp, pt.grad(logp, inputs[1]):
        function = pytensor.function([*inputs, rows], output, mode=mode)
        right = SHAPES | {"rows": (5, 3)}
        function(*map(np.ones, right.values()))
        for name, shape in [*WRONG, ("rows", (5, 4))]:
            with pytest.raises(ValueError, match=r"number of|one weight for each"):
                function(*map(np.ones, (right | {name: shape}).values()))


@pytest.mark.parametrize("mode", [PYTHON, "NUMBA"])
def test_masked_cells_and_gaps_that_are_set_later_are_integrated_out(mode):
    X, _, fit = groups("VVV")
    parameters, gaps = (fit.weights_, fit.means_, fit.covariances_), np.eye(*X.shape, dtype=bool)
    with pm.Model() as model:
        bm.bayes.gaussian_rows("masked", *parameters, observed=np.ma.array(X, mask=gaps))
        bm.bayes.gaussian_rows("later", *parameters, observed=pm.Data("rows", X))
        logp = model.compile_logp(sum=False, mode=mode)
        pm.set_data({"rows": np.where(gaps, np.nan, X) if mode == PYTHON else np.ma.array(X, mask=gaps)})
    parts = zip(*parameters, strict=True)
    first = sum(w * stats.multivariate_normal(m[1:], c[1:, 1:]).pdf(X[0, 1:]) for w, m, c in parts)
    masked, later = logp({})
    assert masked[0] == pytest.approx(np.log(first))
    np.testing.assert_allclose([masked, later], [fit.score_samples(np.where(gaps, np.nan, X))] * 2)


@pytest.mark.parametrize("family", [*FAMILIES, "V"])
def test_a_gibbs_trace_holds_the_coordinates_of_its_covariances(family):
    X, _, fit = groups(family, (12, 10))
    drawn, model = sample(fit, X, draws=25, chains=1, thin=3).trace.posterior, bm.to_pymc(fit, X)
    assert {variable.name for variable in model.free_RVs} <= set(drawn.data_vars)
    covariances = pytensor.function([model["covariance_parameters"]], model["covariances"], mode=PYTHON)
    found = [covariances(point) for point in drawn["covariance_parameters"].to_numpy()[0]]
    np.testing.assert_allclose(found, drawn["covariances"][0], atol=1e-8)


@pytest.mark.parametrize(
    ("family", "options"), [("VEV", {}), ("VVI", {"noise": True, "equal_weights": True})]
)
def test_a_gibbs_trace_predicts_rows_from_its_own_draws(family, options):
    X, labels, _ = groups(family, (200, 200))
    fit, prior = bm.GaussianMixture(family=family, init=labels, **options).fit(X), bm.Prior(scale=1e-3)
    trace = sample(fit, X, prior=prior, draws=50, chains=1).trace
    with bm.to_pymc(fit, X, prior):
        rows = pm.sample_posterior_predictive(
            trace, random_seed=0, progressbar=False, compile_kwargs={"mode": PYTHON}
        ).posterior_predictive["X"]
    np.testing.assert_allclose(rows.std(("chain", "draw", "row")), X.std(axis=0), rtol=0.1)


@pytest.mark.parametrize("index", [pd.period_range, pd.date_range])
def test_nuts_takes_rows_named_by_dates(index):
    X = pd.DataFrame(groups("V")[0], index("2020-01-01", periods=70, freq="D"), [pd.Timestamp("2020")])
    posterior = sample(bm.GaussianMixture(1).fit(X), X, "nuts", draws=100, tune=100, chains=1)
    assert posterior.membership_table().index.equals(X.index)
    assert posterior.means_[0] == pytest.approx(X.mean().to_numpy(), abs=0.2)
