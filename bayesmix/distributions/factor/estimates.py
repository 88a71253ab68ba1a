"""The M-step and the Gibbs draw of factor analysers: a regression of each feature on the factors.

Many features pin each row's factors down, and then neither would move the means along the loadings, or
rescale those. So both go on to shift and scale the factors as a whole (Liu, Rubin and Wu 1998).
"""

from typing import Any, NamedTuple

import numpy as np

from bayesmix.distributions.factor.family import Family
from bayesmix.distributions.factor.latent import Components, Sums, outer
from bayesmix.runtime.arrays import Floats


class Prior(NamedTuple):
    """Each uniqueness ψ is inverse gamma, and the rest are normal with a variance of ψ / shrinkage."""

    shrinkage: float
    loading_shrinkage: float
    dof: float
    scale: Any


# Maximum likelihood. The shrinkages keep a regression on no rows finite.
FLAT = Prior(1e-12, 1e-12, 0.0, 0.0)


class _Regression(NamedTuple):
    """Each feature's regression. The axis of features is 1 where no cell is missing."""

    counts: Floats  # (K, d): observed cells, with the prior's.
    levels: Floats  # (K, d): the mean of x,
    centres: Floats  # (K, d, q): and of the factors.
    spreads: Floats  # (K, d, q, q): the inverse of the factors' scatter.
    loadings: Floats
    residuals: Floats  # The sum of squares for each uniqueness, with the prior's,
    dofs: Floats  # and its degrees of freedom.

    def means(self, loadings: Floats) -> Floats:
        return self.levels - (loadings * self.centres).sum(axis=2)


def _pooled(values: Floats, shared: bool) -> Floats:
    return values.sum(axis=0, keepdims=True) if shared else values


def _times(matrices: Floats, vectors: Floats) -> Floats:
    """Each feature's matrix times its vector."""
    if matrices.shape[1] == 1:
        return vectors @ matrices[:, 0].mT
    return np.einsum("kdab,kdb->kda", matrices, vectors)


def _regress(family: Family, prior: Prior, sums: Sums) -> _Regression:
    moments = sums.moments[:, None] - sums.absent if sums.absent.size else sums.moments[:, None]
    seen = moments[..., 0, 0].clip(0)
    counts, shared = seen + prior.shrinkage, family.shared_loadings
    levels, centres = sums.cross[..., 0] / counts, moments[..., 0, 1:] / counts[..., None]
    scatters = _pooled(moments[..., 1:, 1:] - counts[..., None, None] * outer(centres), shared)
    cross = _pooled(sums.cross[..., 1:] - sums.cross[..., :1] * centres, shared)
    spreads = np.linalg.inv(scatters + prior.loading_shrinkage * np.eye(family.n_factors))
    loadings = _times(spreads, cross)
    left = _pooled(sums.squares - sums.cross[..., 0] * levels, shared) - (loadings * cross).sum(axis=2)
    residuals, dofs = (_pooled(part, family.shared_uniquenesses) for part in (left, seen))
    return _Regression(counts, levels, centres, spreads, loadings, residuals + prior.scale, dofs + prior.dof)


def _shifted(
    prior: Prior, moments: Floats, components: Components, shared: bool, random: np.random.Generator | None
) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    """Give the factors' mean to the means. Returns those and the factors' sum, scatter, penalty and count."""
    means, loadings, uniquenesses = components
    counts, totals = moments[:, :1, :1], moments[:, 1:, :1]
    pulls = loadings / uniquenesses[:, :, None]
    strengths = loadings.mT @ pulls
    spreads = np.linalg.inv((counts + 1e-12) * np.eye(loadings.shape[2]) + prior.shrinkage * strengths)
    shifts = spreads @ (totals - prior.shrinkage * (pulls.mT @ means[:, :, None]))
    if random is not None:
        shifts += np.linalg.cholesky(spreads) @ random.standard_normal(shifts.shape)
    scatters = moments[:, 1:, 1:] - totals * shifts.mT - shifts * totals.mT + counts * shifts * shifts.mT
    means = means + (loadings @ shifts)[:, :, 0]
    return (
        means,
        totals - counts * shifts,
        _pooled(scatters, shared),
        prior.loading_shrinkage * strengths,
        _pooled(counts[:, 0], shared),
    )


def _function_of(matrices: Floats, function: Any) -> Floats:
    """A function of symmetric matrices, by way of their eigenvalues."""
    values, vectors = np.linalg.eigh(matrices)
    return vectors * function(values)[:, None] @ vectors.mT


def _root(matrices: Floats) -> Floats:
    return _function_of(matrices, lambda values: np.sqrt(values.clip(0)))


def _powers(family: Family, n_components: int) -> float:
    """The powers of ψ^(-1/2) that the prior has beyond its degrees of freedom."""
    users = n_components if family.shared_uniquenesses else 1
    return 2 + users + family.n_factors * (1 if family.shared_loadings else users)


def maximize(family: Family, prior: Prior, sums: Sums, floors: Floats) -> Components:
    """The mode, with no uniqueness under its floor."""
    found = _regress(family, prior, sums)
    dofs = found.dofs + (1e-12 if prior is FLAT else _powers(family, len(sums.moments)))
    plain = Components(
        found.means(found.loadings), found.loadings, np.maximum(found.residuals / dofs, floors)
    )
    if not family.n_factors:
        return plain
    means, _, scatters, penalties, counts = _shifted(prior, sums.moments, plain, family.shared_loadings, None)
    # The best covariance C of the factors solves count C + C penalty C = scatter.
    roots = _root(scatters)
    inner = _function_of(
        roots @ penalties @ roots, lambda x: 2 / (counts + np.sqrt(counts**2 + 4 * x.clip(0)) + 1e-12)
    )
    return Components(means, plain.loadings @ _root(roots @ inner @ roots), plain.uniquenesses)


def log_prior(family: Family, prior: Prior, components: Components) -> float:
    means, loadings, uniquenesses = components
    misfit = prior.shrinkage * (means**2 / uniquenesses).sum() + (prior.scale / uniquenesses).sum()
    misfit += prior.loading_shrinkage * ((loadings**2).sum(axis=2) / uniquenesses).sum()
    return -0.5 * (misfit + (prior.dof + _powers(family, len(means))) * np.log(uniquenesses).sum())


def regression_draw(family: Family, prior: Prior, sums: Sums, random: np.random.Generator) -> Components:
    """An exact draw given the statistics of drawn factors."""
    found = _regress(family, prior, sums)
    uniquenesses = found.residuals / random.chisquare(found.dofs, found.residuals.shape)
    noise = _times(np.linalg.cholesky(found.spreads), random.standard_normal(found.loadings.shape))
    loadings = found.loadings + np.sqrt(uniquenesses)[:, :, None] * noise
    means = found.means(loadings)
    means += np.sqrt(uniquenesses / found.counts) * random.standard_normal(means.shape)
    return Components(means, loadings, uniquenesses)


def draw(family: Family, prior: Prior, sums: Sums, random: np.random.Generator) -> Components:
    """The `regression_draw`, and then moves that shift and scale the factors as a whole."""
    plain = regression_draw(family, prior, sums, random)
    return _expanded(family, prior, sums.moments, plain, random)[0] if family.n_factors else plain


def reversible_expansion(
    family: Family, prior: Prior, moments: Floats, components: Components, random: np.random.Generator
) -> Components:
    """Shift, scale and shift the factors as a whole, which is the same backwards."""
    components, totals = _expanded(family, prior, moments, components, random)
    moments = moments.copy()
    moments[:, 1:, :1] = totals  # Beside the counts, a shift reads only these.
    return components._replace(means=_shifted(prior, moments, components, False, random)[0])


def _expanded(
    family: Family, prior: Prior, moments: Floats, plain: Components, random: np.random.Generator
) -> tuple[Components, Floats]:
    """The components after a shift and a scaling of the factors, and the factors' sums then."""
    (_, loadings, uniquenesses), (d, q) = plain, plain.loadings.shape[1:]
    means, totals, scatters, penalties, counts = _shifted(
        prior, moments, plain, family.shared_loadings, random
    )
    # A Metropolis step takes the loadings to Λ A and the factors to A⁻¹ f, with A = exp(step).
    steps = random.standard_normal(scatters.shape) * 0.8 / (q * np.sqrt(counts + d))[:, None]
    steps += steps.mT
    scales, inverses = _function_of(steps, np.exp), _function_of(-steps, np.exp)
    costs = scatters * (inverses @ inverses - np.eye(q)) + penalties * (scales @ scales - np.eye(q))
    odds = (d - counts[:, 0]) * np.trace(steps, axis1=1, axis2=2) - 0.5 * costs.sum(axis=(1, 2))
    taken = (-random.standard_exponential(len(odds)) < odds)[:, None, None]
    loadings, totals = (
        np.where(taken, loadings @ scales, loadings),
        np.where(taken, inverses @ totals, totals),
    )
    return Components(means, loadings, uniquenesses), totals


def turned_towards(loadings: Floats, guides: Floats) -> Floats:
    """The rotation of the loadings that has the greatest inner product with `guides` (Procrustes)."""
    left, _, right = np.linalg.svd(loadings.mT @ guides)
    return loadings @ (left @ right)
