"""Unconstrained coordinates for a family's covariances, as many as it has parameters.

Σₖ = Bₖ diag(exp(volumeₖ + shapeₖ)) Bₖᵀ, where the shape sums to 0. Bₖ is the identity, or a frame
taken from the fit times either a unit lower triangular matrix (EEE, VEE, EVV, VVV) or a rotation
by Cayley's formula (the other four). A part that is Equal has one copy, and the Identity has none.

PyTensor is imported only where a graph is built, since the Gibbs sampler does without it.
"""

from typing import Any

import numpy as np

from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.layout import AXES, COVARIANCE, VARIANCES, diagonals, stored_matrices
from bayesmix.runtime.arrays import Floats


class Coordinates:
    """The chart around one mixture's parameters."""

    def __init__(self, family: Family, around: Floats) -> None:
        self.family, (self.k, _, self.d) = family, around.shape
        self.turns = not family.diagonal and family.orientation != family.shape
        copies = (0, 1, self.k)
        self._lower = np.tril_indices(0 if family.diagonal else self.d, -1)
        self._sizes = {
            "volume": (copies[family.volume], 1),
            "shape": (copies[family.shape], self.d - 1),
            "orientation": (copies[family.orientation], len(self._lower[0])),
        }
        self._places = np.arange(1.0, self.d)
        self._norms = np.sqrt(self._places * (self._places + 1))
        self._variances = around[:, VARIANCES]
        if self.turns:
            self._frames = stored_matrices(around, AXES)[: copies[family.orientation]].mT.copy()
        elif not family.diagonal:
            roots = np.linalg.cholesky(stored_matrices(around, COVARIANCE)[: copies[family.shape]])
            self._frames = roots / np.exp(np.log(diagonals(roots)).mean(axis=1))[:, None, None]

    @property
    def names(self) -> list[str]:
        return [f"{part}[{k}, {j}]" for part, size in self._sizes.items() for k, j in np.ndindex(size)]

    def of(self, parameters: Floats) -> Floats:
        """The coordinates of a mixture's covariances, along the axes that its parameters hold."""
        if self.turns:
            return self._along(
                stored_matrices(parameters, AXES)[: len(self._frames)].mT, parameters[:, VARIANCES]
            )
        return self.of_covariances(stored_matrices(parameters, COVARIANCE))

    def of_covariances(self, covariances: Floats) -> Floats:
        """The coordinates of stored covariances, (..., K, 1 or d, d), with any axes named as in the fit."""
        if self.family.diagonal:
            return self._joined(covariances[..., 0, :], np.zeros((*covariances.shape[:-2], 0)))
        if not self.turns:
            roots = np.linalg.inv(self._frames) @ np.linalg.cholesky(covariances)
            spreads = diagonals(roots)
            return self._joined(spreads**2, roots[..., *self._lower] / spreads[..., self._lower[1]])
        # A common orientation is the first component's. The order of the variances tells the axes apart.
        axes = np.linalg.eigh(covariances[..., : len(self._frames), :, :])[1]
        axes = axes[..., self._variances[0].argsort().argsort()]
        # Cayley's formula gives rotations alone, so point each axis the way of the frame's, if that is one.
        cosines = (self._frames * axes).sum(axis=-2)
        signs = np.where(cosines < 0, -1.0, 1.0)
        mirrored = np.linalg.det(axes) * np.linalg.det(self._frames) * signs.prod(axis=-1) < 0
        signs[mirrored, np.abs(cosines[mirrored]).argmin(axis=-1)] *= -1
        axes = axes * signs[..., None, :]
        return self._along(axes, (axes * (covariances @ axes)).sum(axis=-2))

    def _along(self, axes: Floats, variances: Floats) -> Floats:
        skew = 2 * np.linalg.inv(np.eye(self.d) + self._frames.mT @ axes)
        return self._joined(variances, skew[..., *self._lower])

    def _joined(self, variances: Floats, orientation: Floats) -> Floats:
        logs, leading = np.log(variances), variances.shape[:-2]
        parts = logs.mean(axis=-1, keepdims=True), self._contrasts(logs), orientation
        sized = zip(parts, self._sizes.values(), strict=True)
        return np.concatenate(
            [part[..., :size, :].reshape(*leading, -1) for part, (size, _) in sized], axis=-1
        )

    def _contrasts(self, logs: Any) -> Floats:
        """Helmert's d - 1 orthonormal contrasts of the last axis, without his d x d matrix."""
        return (logs.cumsum(axis=-1)[..., :-1] - self._places * logs[..., 1:]) / self._norms

    def _split(self, point: Any) -> list[Any]:
        ends = np.cumsum([copies * width for copies, width in self._sizes.values()])
        return [
            point[end - size[0] * size[1] : end].reshape(size)
            for end, size in zip(ends, self._sizes.values(), strict=True)
        ]

    def _triangles(self, entries: Any, skew: bool) -> Any:
        """I + the lower triangular or skew-symmetric matrices with these entries."""
        place = np.zeros((self.d, self.d), np.int64)
        place[self._lower] = np.arange(len(self._lower[0]))
        signs = np.tri(self.d, k=-1) - skew * np.tri(self.d, k=-1).T
        return np.eye(self.d) + entries[:, place + place.T] * signs

    def covariances(self, point: Any) -> Any:
        """The tensor of covariances at a vector of coordinates, as stored: (K, 1 or d, d)."""
        import pytensor.tensor as pt

        volume, shape, orientation = self._split(point)
        logs = volume + np.zeros(self.d)
        if self.family.shape and self.d > 1:  # The inverse of `_contrasts`.
            steps = pt.concatenate([np.zeros((self._sizes["shape"][0], 1)), shape / self._norms], axis=1)
            logs += steps.sum(axis=1, keepdims=True) - steps.cumsum(axis=1) - np.arange(self.d) * steps
        if self.family.diagonal:
            return pt.broadcast_to(pt.exp(logs)[:, None], (self.k, 1, self.d))
        turned = self._triangles(orientation, self.turns)
        if self.turns:
            turned = 2 * pt.linalg.inv(turned) - np.eye(self.d)
        roots = _times(pt.as_tensor(self._frames), turned) * pt.exp(logs / 2)[:, None]
        return pt.broadcast_to(_times(roots, roots.mT), (self.k, self.d, self.d))

    def log_measure(self, point: Any) -> Any:
        """The log density of the family's invariant measure in these coordinates, less a constant."""
        import pytensor.tensor as pt

        if self.family.diagonal:
            return 0.0
        _, shape, orientation = self._split(point)
        if self.turns:
            return -(self.d - 1) * pt.log(pt.linalg.det(self._triangles(orientation, True))).sum()
        return -(shape * self._contrasts(np.arange(self.d))).sum()


def _times(a: Any, b: Any) -> Any:
    """Products of stacks of matrices. At these sizes a plain sum beats a call to BLAS for each."""
    return (a[:, :, :, None] * b[:, None]).sum(axis=2)
