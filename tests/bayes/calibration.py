"""Simulation-based calibration of the Gibbs sampler (Talts et al. 2018).

The true parameters come from the prior by a plain random walk, never by the sampler's moves.
"""

from types import SimpleNamespace

import numpy as np
from scipy import stats
from scipy.spatial.transform import Rotation

import bayesmix as bm
from bayesmix.bayes.gibbs import Chains
from bayesmix.bayes.jumps import Jumps
from bayesmix.bayes.target import target_of
from bayesmix.distributions.gaussian.layout import as_square
from bayesmix.runtime.progress import progress

K = 2
DOF = 6.0
SCALE = np.array([[4.0, 1.0, 0.0], [1.0, 2.0, 0.5], [0.0, 0.5, 6.0]])
D = len(SCALE)
PRIOR = bm.Prior(mean=0, shrinkage=0.1, dof=DOF, scale=SCALE, concentration=4)


def prior_covariances(family, count, random):
    """Draws from the documented density, each the end of a plain random-walk Metropolis chain."""
    copies = [{"I": 0, "E": 1, "V": K}[letter] for letter in family]
    share = 1 if "V" in family else 1 / K
    dof, scale = (DOF, SCALE) if copies[1] else (DOF / D, np.eye(D) * np.trace(SCALE) / D**2)

    def log_density(volumes, shapes, axes):
        logs = np.broadcast_to(volumes + shapes, (count, K, D))
        value = (
            -share / 2 * (dof * logs + (axes * (scale @ axes)).sum(axis=2) * np.exp(-logs)).sum(axis=(1, 2))
        )
        if family[1] == family[2] != "I":
            # The invariant measure of unconstrained matrices keeps their eigenvalues apart.
            gaps = (shapes[..., :, None] - shapes[..., None, :])[..., *np.triu_indices(D, 1)]
            value += np.log(np.abs(np.sinh(gaps / 2))).sum(axis=(1, 2))
        return value

    def moved(part, values):
        if not copies[part]:
            return values
        if part == 2:
            return (
                Rotation.from_rotvec(random.normal(0, 0.4, (count * copies[2], 3)))
                .as_matrix()
                .reshape(count, -1, D, D)
                @ values
            )
        step = random.normal(0, 0.4, (count, copies[part], values.shape[-1]))
        return values + step - part * step.mean(axis=2, keepdims=True)

    state = [
        moved(part, start)
        for part, start in enumerate(
            [np.zeros((count, 1, 1)), np.zeros((count, 1, D)), np.tile(np.eye(D), (count, 1, 1, 1))]
        )
    ]
    for step in range(900):
        proposal = [moved(part, values) if part == step % 3 else values for part, values in enumerate(state)]
        taken = np.log(random.random(count)) < log_density(*proposal) - log_density(*state)
        state[step % 3][taken] = proposal[step % 3][taken]
    volumes, shapes, axes = state
    return np.broadcast_to(axes * np.exp(volumes + shapes)[:, :, None] @ axes.mT, (count, K, D, D))


def features(weights, means, covariances):
    """Quantities that do not depend on the components' order."""
    values = np.linalg.eigvalsh(covariances)
    return np.stack(
        [
            weights.max(axis=-1),
            (weights * means[..., 0]).sum(axis=-1),
            np.log(values).sum(axis=(-1, -2)),
            (weights * np.log(values[..., 0])).sum(axis=-1),
            (weights * covariances[..., 0, 0]).sum(axis=-1),
            (weights * covariances[..., 1, 2]).sum(axis=-1),
            (means**2).sum(axis=(-1, -2)),
        ],
        axis=-1,
    )


def least_p_value(family, replicates, seed=0, n=10, draws=19, thin=30, jumps=False):
    """The least p-value, over the features, of the hypothesis that the truth's rank is uniform."""
    random, ranks = np.random.default_rng(seed), []
    for index, covariances in enumerate(prior_covariances(family, replicates, random)):
        weights = random.dirichlet([4, 4])
        means = (np.linalg.cholesky(covariances / 0.1) @ random.standard_normal((K, D, 1)))[..., 0]
        truth = bm.GaussianMixture.from_parameters(weights, means, covariances, family=family)
        target = target_of(truth, truth.sample(n, random)[0], PRIOR, None)
        with progress("Calibrating") as bar:
            chains = Chains(target, 1, index)
            if jumps:  # Any landmarks must do, so these are single draws.
                move = Jumps(target, list(chains.advance(4, thin)[0, :, None]), [1] * 4)
                chains.move = SimpleNamespace(propose=move.propose, work=chains.sweep_work * thin / 3)
            drawn = target.specification.unpack(chains.advance(draws + 1, thin, bar)[0, 1:])
        matrices = (
            as_square(drawn["variances"][..., None, :]) if "variances" in drawn else drawn["covariances"]
        )
        gaps = features(drawn["weights"], drawn["means"], matrices) - features(weights, means, covariances)
        ranks.append(np.where((gaps == 0).all(axis=0), index % (draws + 1), (gaps < 0).sum(axis=0)))
    bins = np.array(ranks).T * 5 // (draws + 1)
    return min(stats.chisquare(np.bincount(column, minlength=5)).pvalue for column in bins)
