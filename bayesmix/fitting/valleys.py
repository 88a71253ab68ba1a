"""Cuts through a cloud of samples that lie in a gap, and how wide a gap a continuum shows by chance.

Each sample is scored along the line between the two sides' means, with itself left out. A cut's *gap* is
the log-likelihood of those scores under two normal distributions, less that under the best of a family
with one mode, which includes flat and skewed shapes.

A search finds some gap in any cloud. So it also runs on clouds with the same principal variances and random
scores. That is how a normal continuum with any correlations looks, given its spectrum (compare Liu et al.
2008).
"""

import math
from typing import NamedTuple

import numpy as np

from bayesmix.fitting.spectrum import Spectrum
from bayesmix.runtime.arrays import Bools, Floats, Ints

# The lower peak of the scores' density must be this many times as high as the valley.
LEAST_VALLEY = 3.0
_EMPTY_VALLEY = 1e9

_MOST_AXES = 12
_STARTING_AXES, _STARTING_POINTS, _ROUNDS = 4, 10, 3
_CONTINUA = 32
# A few samples cannot show a valley, but can show that one side is far tighter in every other direction.
# That counts for this much, divided by the number of samples, so that it cannot split a large skewed cloud.
_TIGHTNESS_WEIGHT, _MOST_TIGHTNESS = 48.0, 2.0
# Each side has at least the scatter of this share of one sample, so a few close scores are no class.
_LEAST_SCATTER = 0.05


class Cut(NamedTuple):
    """Two sides, and the evidence that a gap parts them."""

    side: Bools
    gap: float
    gap_needed: float
    valley: float

    @property
    def margin(self) -> float:
        """By how many standard errors it passes the nearer of the two tests. It is negative if it fails."""
        # The root of twice a log-likelihood ratio, and the logarithm of a count, are roughly normal.
        roots = [math.copysign(math.sqrt(2 * abs(gap)), gap) for gap in (self.gap, self.gap_needed)]
        lighter = min(self.side.sum(), (~self.side).sum())
        depth = math.log(math.log(self.valley) / math.log(LEAST_VALLEY) + 1e-9) * math.sqrt(lighter) / 2
        return min(roots[0] - roots[1], depth)


def cuts_in_gaps(spectrum: Spectrum, least: int, random: np.random.Generator) -> list[Cut]:
    """Distinct cuts with `least` samples on each side, the most convincing first.

    They are sought in the leading components as they are, and again with the widest of those narrowed, which
    shows a gap that lies across a longer continuum, such as purity.
    """
    vectors, squares = spectrum.vectors[:, :_MOST_AXES], spectrum.squares[:_MOST_AXES]
    n, n_axes = vectors.shape
    noise = random.standard_normal((_CONTINUA, n, n_axes))
    clouds = np.concatenate([vectors[None], np.linalg.qr(noise - noise.mean(axis=1, keepdims=True)).Q])
    # About 1% of continua exceed this. With few samples there are few cuts, and the best has a shorter tail.
    cuts, deviations = [], min(1.6 + n / 10, 3.3)
    for narrowed in sorted({0, min(n_axes - 1, n // 16, 7)}):
        spreads = np.sqrt(np.minimum(squares / squares[narrowed], 1))
        sides, gaps, valleys = _search(clouds * spreads, least, random)
        chance = gaps[1:].max(axis=1)
        needed = max(float(chance.mean() + deviations * chance.std()), 1.0)
        cuts += [
            Cut(side, gap, needed, v) for side, gap, v in zip(sides[0], gaps[0], valleys[0], strict=True)
        ]
    distinct: list[Cut] = []
    for cut in sorted(cuts, key=lambda cut: -cut.margin):
        if not any(_alike(cut.side, other.side) for other in distinct):
            distinct.append(cut)
    return distinct


def _alike(first: Bools, second: Bools) -> bool:
    differing, size = np.count_nonzero(first != second), np.count_nonzero(first)
    return bool(min(differing, len(first) - differing) <= 0.2 * min(size, len(first) - size))


def _search(clouds: Floats, least: int, random: np.random.Generator) -> tuple[Bools, Floats, Floats]:
    """For each cloud and start: cut the scores, and score anew by the two sides, a few times over."""
    n, across = clouds.shape[1], np.ascontiguousarray(clouds.transpose(0, 2, 1))
    lengths = (across**2).sum(axis=1, keepdims=True)
    scores = _starts(clouds, lengths[:, 0], random) @ across
    for _ in range(_ROUNDS):
        sides = likeliest_sides(scores, least)
        upper, sums = sides.sum(axis=-1, keepdims=True).clip(2, n - 2), sides @ clouds
        products, lower = sums @ across, n - upper
        # A sample's mean product with the others of one side, less that with those of the other.
        scores = np.where(
            sides,
            (products - lengths) / (upper - 1) + products / lower,
            products / upper + (products + lengths) / (lower - 1),
        )
    sides = likeliest_sides(scores, least)
    gaps, valleys = _gaps(scores, sides)
    return sides, gaps + _TIGHTNESS_WEIGHT / max(n, 8) * _tightness(clouds, sides), valleys


def _starts(clouds: Floats, lengths: Floats, random: np.random.Generator) -> Floats:
    """The leading axes, and the directions of samples that are far from one another, as in k-means++."""
    n_clouds, _, n_axes = clouds.shape
    starts, nearest = [np.tile(axis, (n_clouds, 1)) for axis in np.eye(n_axes)[:_STARTING_AXES]], lengths
    for share in random.random(_STARTING_POINTS if n_axes > 1 else 0):
        sums = nearest.cumsum(axis=1)
        starts.append(point := clouds[np.arange(n_clouds), (sums < share * sums[:, -1:]).sum(axis=1)])
        distances = lengths - 2 * (clouds @ point[..., None])[..., 0] + (point**2).sum(axis=1, keepdims=True)
        nearest = np.minimum(nearest, distances.clip(0))
    return np.stack(starts, axis=1)


def likeliest_sides(scores: Floats, least: int) -> Bools:
    """Which scores lie above the cut that two normal distributions explain best, along the last axis."""
    n, ordered = scores.shape[-1], np.sort(scores, axis=-1)
    sizes, deviations = np.arange(least, n - least + 1), ordered - ordered.mean(axis=-1, keepdims=True)
    squares = (deviations**2).cumsum(axis=-1)
    whole, below = squares[..., -1:], squares[..., least - 1 : n - least]
    between = deviations.cumsum(axis=-1)[..., least - 1 : n - least] ** 2
    costs, floor = 0.0, _LEAST_SCATTER * whole / n + 1e-300
    for size, square in (sizes, below), (n - sizes, whole - below):
        # The sides' weights count for less than in the likelihood, which would favour cutting off a tail.
        costs += size * (np.log(square - between / size + floor) - 2.6 * np.log(size))
    above: Ints = sizes[np.argmin(costs, axis=-1)]
    return scores >= np.take_along_axis(ordered, above[..., None], axis=-1)


def _gaps(scores: Floats, sides: Bools) -> tuple[Floats, Floats]:
    """Each cut's gap, and the height of the lower peak over that of the valley."""
    scores = (scores - scores.mean(axis=-1, keepdims=True)) / (scores.std(axis=-1, keepdims=True) + 1e-300)
    # With under four samples a side, only scores that all but coincide can show a gap.
    normals, floor = [], _LEAST_SCATTER * (1 if scores.shape[-1] >= 8 else 0.1)
    for side in sides, ~sides:
        size = side.sum(axis=-1, keepdims=True).clip(1)
        mean = (scores * side).sum(axis=-1, keepdims=True) / size
        variance = (((scores - mean) ** 2 * side).sum(axis=-1, keepdims=True) + floor) / size
        normals.append((size / scores.shape[-1] / np.sqrt(2 * np.pi * variance), mean, -0.5 / variance))

    def density(x: Floats) -> Floats:
        first, second = (peak * np.exp((rate * (x - mean) ** 2).clip(-200)) for peak, mean, rate in normals)
        return first + second

    line = density(np.linspace(normals[0][1][..., 0], normals[1][1][..., 0], 21, axis=-1))
    gaps = np.log(density(scores)).sum(axis=-1) - _one_mode(np.sort(scores, axis=-1))
    return gaps, np.minimum(np.minimum(line[..., 0], line[..., -1]) / line.min(axis=-1), _EMPTY_VALLEY)


def _one_mode(ordered: Floats) -> Floats:
    """The best log-likelihood of densities exp(-|(x - mode) / scale| ** power), with a scale for each side.

    They run from the exponential through the normal to the nearly flat. Given mode and power, the scales have
    a closed form (Arellano-Valle et al. 2005).
    """
    n, ordered = ordered.shape[-1], ordered.astype(np.float32)
    best = np.full(ordered.shape[:-1], -np.inf)
    for mode in np.unique(np.linspace(0, n - 1, 9).round().astype(int)):
        distances = np.abs(ordered - ordered[..., mode, None])
        for power in 1, 2, 4, 8:
            halves = distances[..., :mode].sum(axis=-1), distances[..., mode:].sum(axis=-1)
            width = halves[0] ** (1 / (power + 1)) + halves[1] ** (1 / (power + 1)) + 1e-30
            constant = (math.log(power / n) + 1) / power + math.lgamma(1 + 1 / power)
            best = np.maximum(best, -n * ((1 + 1 / power) * np.log(width) + constant))
            distances *= distances
    return best


def _tightness(clouds: Floats, sides: Bools) -> Floats:
    """The log ratio of the two sides' typical squared distances from the line that joins their means."""
    line, lengths = sides @ clouds, (clouds**2).sum(axis=-1)[:, None]
    along = (line / (np.linalg.norm(line, axis=-1, keepdims=True) + 1e-300)) @ clouds.transpose(0, 2, 1)
    away = np.log(lengths - along**2 + 0.02 * lengths.mean(axis=-1, keepdims=True))

    def typical(side: Bools) -> Floats:
        size = side.sum(axis=-1).clip(2)
        return (away * side).sum(axis=-1) / size + np.log(size / (size - 1))

    return np.minimum(np.abs(typical(sides) - typical(~sides)), _MOST_TIGHTNESS)
