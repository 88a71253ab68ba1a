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
    # A full factor goes two lines at a time, which leaves its first over when d is odd.
    alone = d if len(factor) == 1 else d % 2
    for j in range(alone):
        z = (load(tile, j, row) - mean[j]) * factor[0, j]
        distance += z * z
    for i in range(alone, d, 2):
        upper = lower = repeat(0.0)
        for j in range(i + 2):
            gap = load(tile, j, row) - mean[j]
            upper += gap * factor[i, j]
            lower += gap * factor[i + 1, j]
        distance += upper * upper
        distance += lower * lower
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
