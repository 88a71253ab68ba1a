"""Algebra on small symmetric matrices, stored whole or as one line for a diagonal.

At these sizes a call to LAPACK costs more than the arithmetic.
"""

import math

import numpy as np

from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner

# A feature whose variance the others explain to this share is lost in rounding error.
_PIVOT = 1e-14


@inlined
def diagonal_entry(matrix: Floats, j: int) -> float:
    return matrix[j if len(matrix) > 1 else 0, j]


@inner
def assign(out: Floats, factor: float, matrix: Floats) -> None:
    """out = factor x matrix."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = factor * matrix[i, j]


@inner
def add(out: Floats, factor: float, matrix: Floats) -> None:
    """out += factor x matrix."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += factor * matrix[i, j]


@inner
def add_outer(out: Floats, factor: float, a: Floats, b: Floats) -> None:
    """out += factor x (a - b)(a - b)ᵀ."""
    if len(out) == 1:
        for j in range(len(a)):
            out[0, j] += factor * (a[j] - b[j]) * (a[j] - b[j])
        return
    for i in range(len(a)):
        gap = a[i] - b[i]
        for j in range(len(a)):
            out[i, j] += factor * (gap * (a[j] - b[j]))


@inner
def set_identity(out: Floats, factor: float) -> None:
    """out = factor x I."""
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = factor if i == j or len(out) == 1 else 0.0


@inner
def trace(matrix: Floats) -> float:
    total = 0.0
    for j in range(matrix.shape[1]):
        total += diagonal_entry(matrix, j)
    return total


@inner
def cholesky(matrix: Floats, out: Floats) -> float:
    """Write the lower Cholesky factor, with its diagonal inverted, and return log |matrix|.

    Returns NaN unless the matrix is positive definite. `out` may be `matrix`.
    """
    log_root, product = 0.0, 1.0
    for j in range(matrix.shape[1]):
        pivot = entry = diagonal_entry(matrix, j)
        line = j if len(matrix) > 1 else 0
        for i in range(line):
            value = matrix[j, i]
            for m in range(i):
                value -= out[j, m] * out[i, m]
            out[j, i] = value = value * out[i, i]
            out[i, j] = 0.0
            pivot -= value * value
        if not (pivot > _PIVOT * entry and 0.0 < entry < np.inf):
            return np.nan
        root = math.sqrt(pivot)
        out[line, j] = 1.0 / root
        product *= root
        if not 1e-100 < product < 1e100:
            log_root, product = log_root + math.log(product), 1.0
    return 2.0 * (log_root + math.log(product))


@inner
def factorize(matrix: Floats, out: Floats) -> float:
    """As `cholesky`, but write the factor's inverse F, so that matrix⁻¹ = FᵀF."""
    log_determinant = cholesky(matrix, out)
    for i in range(1, len(out)):
        for j in range(i):
            value = 0.0
            for m in range(j, i):
                value -= out[i, m] * out[m, j]
            out[i, j] = value * out[i, i]
    return log_determinant


@inner
def whitened_trace(matrix: Floats, factor: Floats) -> float:
    """tr(F matrix Fᵀ): the trace of `matrix` times the inverse of the one that F factorizes."""
    total = 0.0
    if len(matrix) == 1:
        for j in range(matrix.shape[1]):
            total += matrix[0, j] * factor[0, j] * factor[0, j]
        return total
    for i in range(len(matrix)):
        for j in range(i + 1):
            value = 0.5 * matrix[j, j] * factor[i, j]
            for m in range(j):
                value += matrix[j, m] * factor[i, m]
            total += 2.0 * value * factor[i, j]
    return total


@inner
def change_basis(matrix: Floats, axes: Floats, work: Floats) -> None:
    """matrix = axes · matrix · axesᵀ, where each line of `axes` is one axis."""
    d = len(matrix)
    for i in range(d):
        for j in range(d):
            value = 0.0
            for m in range(d):
                value += axes[i, m] * matrix[j, m]
            work[i, j] = value
    for i in range(d):
        for j in range(i + 1):
            value = 0.0
            for m in range(d):
                value += work[i, m] * axes[j, m]
            matrix[i, j] = matrix[j, i] = value


@inner
def compose(variances: Floats, axes: Floats, out: Floats) -> None:
    """out = axesᵀ · diag(variances) · axes."""
    for i in range(len(out)):
        for j in range(i + 1):
            value = 0.0
            for m in range(len(out)):
                value += axes[m, i] * variances[m] * axes[m, j]
            out[i, j] = out[j, i] = value


@inlined
def turn(matrices: Floats, axes: Floats, p: int, q: int, cos: float, sin: float) -> None:
    """Rotate axes p and q in their plane, and with them a stack of matrices in that basis."""
    first, second = np.uint64(p), np.uint64(q)  # Unsigned indices need no check for counting from the end.
    for j in range(len(axes)):
        a, b = axes[first, j], axes[second, j]
        axes[first, j], axes[second, j] = cos * a + sin * b, cos * b - sin * a
    for k in range(len(matrices)):
        matrix = matrices[k]
        pp, pq, qq = matrix[first, first], matrix[first, second], matrix[second, second]
        for j in range(len(axes)):
            a, b = matrix[first, j], matrix[second, j]
            matrix[first, j] = matrix[j, first] = cos * a + sin * b
            matrix[second, j] = matrix[j, second] = cos * b - sin * a
        a, b, c, e = cos * pp + sin * pq, cos * pq + sin * qq, cos * pq - sin * pp, cos * qq - sin * pq
        matrix[first, first], matrix[second, second] = cos * a + sin * b, cos * e - sin * c
        matrix[first, second] = matrix[second, first] = cos * b - sin * a


@inlined
def turning_cost(matrices: Floats, precisions: Floats, p: int, q: int) -> tuple[float, float]:
    """(a, b) such that a turn by θ makes Σₖ tr(matrixₖ diag(precisionₖ)) = c - a cos 2θ - b sin 2θ."""
    a = b = 0.0
    for k in range(len(matrices)):
        contrast = precisions[k, q] - precisions[k, p]
        a += 0.5 * contrast * (matrices[k, p, p] - matrices[k, q, q])
        b += contrast * matrices[k, p, q]
    return a, b


@inner
def align_axes(matrices: Floats, precisions: Floats, axes: Floats) -> float:
    """Turn each pair of axes to lower that sum the most. Returns the largest sine turned by.

    For one matrix and rising precisions this is a sweep of Jacobi's eigenvalue method, which
    leaves the eigenvalues falling. For several it seeks their common axes.
    """
    largest = 0.0
    for p in range(len(axes)):
        for q in range(p + 1, len(axes)):
            a, b = turning_cost(matrices, precisions, p, q)
            size = abs(a) + abs(b)
            if abs(b) <= 1e-14 * size and a >= 0.0:
                continue
            a, b = a / size, b / size
            length = math.sqrt(a * a + b * b)
            # The half angle, by whichever formula does not cancel.
            cos, sin = (length + a, b) if a >= 0.0 else (b, length - a)
            norm = 1.0 / math.sqrt(cos * cos + sin * sin)
            turn(matrices, axes, p, q, cos * norm, sin * norm)
            if abs(sin * norm) > largest:
                largest = abs(sin * norm)
    return largest
