"""A group's count, mean and scatter about that mean, which agglomeration and Gaussian models share."""

from bayesmix.fitting.model import COUNT
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.compiled import inlined, inner
from bayesmix.runtime.lanes import Lanes, load, repeat
from bayesmix.runtime.matrices import add, add_outer

# The lines after the count. The scatter takes d of them, or one if it is diagonal.
MEAN, SCATTER = 1, 2


@inlined
def squared_distance(tile: Floats, row: int, mean: Floats, factor: Floats) -> Lanes:
    """|factor · (x - mean)|² for the rows of a tile that begin at `row`."""
    d = len(mean)
    distance = repeat(0.0)
    if len(factor) == 1:
        for j in range(d):
            z = (load(tile, j, row) - mean[j]) * factor[0, j]
            distance += z * z
        return distance
    for i in range(d % 4):
        z = repeat(0.0)
        for j in range(i + 1):
            z += (load(tile, j, row) - mean[j]) * factor[i, j]
        distance += z * z
    # Four lines of the triangle share their loads, and their sums keep the multipliers busy.
    for i in range(d % 4, d, 4):
        a = b = c = e = repeat(0.0)
        for j in range(i + 4):
            gap = load(tile, j, row) - mean[j]
            a += gap * factor[i, j]
            b += gap * factor[i + 1, j]
            c += gap * factor[i + 2, j]
            e += gap * factor[i + 3, j]
        distance += (a * a + b * b) + (c * c + e * e)
    return distance


@inner
def merge_component(statistics: Floats, other: Floats) -> None:
    """Pool two groups' counts, means and scatters into the first (Chan, Golub and LeVeque)."""
    if other[COUNT, 0] == 0.0:
        return
    count = statistics[COUNT, 0] + other[COUNT, 0]
    share = other[COUNT, 0] / count
    add(statistics[SCATTER:], 1.0, other[SCATTER:])
    add_outer(statistics[SCATTER:], share * statistics[COUNT, 0], statistics[MEAN], other[MEAN])
    # Step from the heavier mean, so that a distant group of no weight costs it no digits.
    for j in range(statistics.shape[1]):
        gap = other[MEAN, j] - statistics[MEAN, j]
        if share > 0.5:
            statistics[MEAN, j] = other[MEAN, j] - statistics[COUNT, 0] / count * gap
        else:
            statistics[MEAN, j] += share * gap
    statistics[COUNT, 0] = count
