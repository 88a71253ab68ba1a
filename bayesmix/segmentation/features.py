"""A feature vector for each pixel."""

import numbers
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.color import rgb2gray, rgb2lab

from bayesmix.estimators.checks import one_of
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import parallel_map
from bayesmix.segmentation.pictures import WHITE, Picture, each_strip

FEATURES = "intensity", "color", "texture", "position"

# Texture is how much a pixel differs from those at these offsets: three distances, four directions.
_OFFSETS = (0, 1), (1, 0), (2, 2), (2, -2), (0, 5), (5, 0)

# A group of features: its planes for a strip of lines, (lines, width, planes).
type Group = Callable[[slice], Any]


def feature_weights(features: Any) -> dict[str, float]:
    """The positive weight of each feature, from a name, several names or a dict."""
    if not isinstance(features, Mapping):
        several = isinstance(features, Iterable) and not isinstance(features, str)
        features = dict.fromkeys(features if several else [features], 1.0)
    weights = {}
    for name, weight in features.items():
        if not isinstance(weight, numbers.Real) or not 0 <= float(weight) < np.inf:
            raise ValueError(f"The weight of {name!r} must be a number that is not negative, not {weight!r}.")
        weights[one_of("features", "color" if name == "colour" else name, FEATURES)] = float(weight)
    if not any(weights.values()):
        raise ValueError(f"features is empty, or all its weights are 0. Choose from {FEATURES}.")
    return {name: weights[name] for name in FEATURES if weights.get(name)}


def pixel_features(picture: Picture, weights: dict[str, float], texture_scale: float) -> Floats:
    """One row for each kept pixel, line by line. A group's variances add up to its weight."""
    makers: dict[str, Callable[[], Group]] = {
        "intensity": lambda: lambda lines: _brightness(picture, lines),
        "color": lambda: lambda lines: _lab(picture, lines),
        "texture": lambda: _texture(picture, texture_scale),
        "position": lambda: lambda lines: _position(picture, lines),
    }
    groups = [makers[name]() for name in weights]
    ends = np.cumsum([0] + [group(slice(0, 1)).shape[2] for group in groups])
    firsts = np.append(0, np.cumsum(np.count_nonzero(picture.kept, axis=1)))
    planes = np.empty((ends[-1], firsts[-1]))

    def fill(lines: slice) -> tuple[int, Floats, Floats]:
        kept, out = picture.kept[lines].ravel(), planes[:, firsts[lines.start] : firsts[lines.stop]]
        for group, first, last in zip(groups, ends, ends[1:], strict=False):
            rows = group(lines).reshape(len(kept), -1)
            out[first:last] = (rows if out.shape[1] == len(kept) else rows[kept]).T
        mean = out.sum(axis=1) / max(out.shape[1], 1)
        return out.shape[1], mean, ((out - mean[:, None]) ** 2).sum(axis=1)

    counts, means, scatters = map(np.array, zip(*each_strip(picture.kept.shape, fill), strict=True))
    mean = counts @ means / counts.sum()
    variances = np.add.reduceat(scatters.sum(axis=0) + counts @ (means - mean) ** 2, ends[:-1]) / counts.sum()
    # One level in one of a billion pixels varies more than this; what varies less is rounding.
    factors = np.sqrt(np.array(list(weights.values())) / np.where(variances > 1e-20, variances, np.inf))
    if not factors.any():
        names = " and ".join(weights)
        raise ValueError(f"All pixels are equal in {names} (1 distinct value): there is nothing to segment.")
    factors = np.repeat(factors, np.diff(ends))
    parallel_map(lambda j: np.multiply(planes[j], factors[j], out=planes[j]), range(len(planes)))
    return planes.T


def _shares(picture: Picture, lines: slice) -> Any:
    return picture.levels[lines] * np.float32(1 / WHITE)


def _brightness(picture: Picture, lines: slice) -> Any:
    shares = _shares(picture, lines)
    return shares if shares.shape[2] == 1 else rgb2gray(shares)[..., None]


def _lab(picture: Picture, lines: slice) -> Any:
    """CIELAB, in which equal distances look about equally different. Grey has its brightness alone."""
    shares = _shares(picture, lines)
    return shares if shares.shape[2] == 1 else rgb2lab(shares)


def _position(picture: Picture, lines: slice) -> Any:
    return np.moveaxis(np.mgrid[lines, : picture.kept.shape[1]], 0, -1)


def _texture(picture: Picture, scale: float) -> Group:
    """The root of the mean absolute difference at each offset, in a Gaussian window of sd `scale`.

    The root keeps strong edges from outweighing fine patterns. Only pairs of kept pixels count.
    """
    kept, (height, width) = picture.kept, picture.kept.shape
    grey = np.concatenate(each_strip(kept.shape, lambda lines: _brightness(picture, lines)[..., 0]))
    # A wide window is smooth enough to be found on a coarser grid.
    cell = max(1, int(scale / 3))

    def smoothed(plane: Any) -> Any:
        cells = plane[::cell].astype(np.float32)
        for line in range(1, cell):
            cells[: len(plane[line::cell])] += plane[line::cell]
        cells = np.add.reduceat(cells, np.arange(0, width, cell), axis=1)
        return gaussian_filter(cells, scale / cell, mode="constant", truncate=3)

    def contrast(offset: tuple[int, int]) -> Any:
        (here_y, there_y, middle_y), (here_x, there_x, middle_x) = map(_spans, offset, kept.shape)
        pairs, differences = np.zeros(kept.shape, bool), np.zeros(kept.shape, np.float32)
        np.logical_and(kept[here_y, here_x], kept[there_y, there_x], out=pairs[middle_y, middle_x])
        np.subtract(grey[here_y, here_x], grey[there_y, there_x], out=differences[middle_y, middle_x])
        np.abs(differences, out=differences)
        differences *= pairs
        return np.sqrt(smoothed(differences) / np.maximum(smoothed(pairs), 1e-30))

    contrasts = np.stack(parallel_map(contrast, _OFFSETS), axis=2)
    return lambda lines: contrasts[np.arange(height)[lines] // cell].repeat(cell, axis=1)[:, :width]


def _spans(offset: int, size: int) -> tuple[slice, ...]:
    """Along one axis: the first pixels of pairs `offset` apart, their partners, and their midpoints."""
    step = abs(offset)
    starts = (0, step, step // 2) if offset >= 0 else (step, 0, step // 2)
    return tuple(slice(start, start + max(size - step, 0)) for start in starts)
