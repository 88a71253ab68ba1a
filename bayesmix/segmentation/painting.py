"""Regions as pictures and as a table."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from bayesmix.runtime.arrays import Floats
from bayesmix.segmentation.pictures import WHITE, Picture, as_picture, channels

if TYPE_CHECKING:
    import pandas as pd

type Colors = NDArray[np.uint8]

_OUTLINE = 255, 230, 0, 255


def _checked(image: Any, regions: Any) -> Any:
    regions, shape = np.asarray(regions), channels(image).shape[:2]
    if regions.shape != shape or regions.dtype.kind not in "iu":
        raise ValueError(
            f"regions has shape {regions.shape} and type {regions.dtype}. Give the image first, then "
            f"the integers of shape {shape} that segment returned for it."
        )
    if not 0 <= regions.min() <= regions.max() <= regions.size:
        raise ValueError("regions must be numbered from 1 up, with 0 for masked pixels.")
    return regions


def _means(planes: list[Any], regions: Any) -> tuple[Any, Floats]:
    """The size of each region from 0 on, and its mean of each plane."""
    flat = regions.ravel().astype(np.intp, copy=False)
    sizes = np.bincount(flat)
    sums = np.column_stack([np.bincount(flat, plane.ravel()) for plane in planes])
    return sizes, sums / np.maximum(sizes, 1)[:, None]


def _opaque(levels: Any) -> Colors:
    colors = np.full((*levels.shape[:-1], 4), 255, np.uint8)
    colors[..., :3] = levels // (WHITE // 255)
    return colors


def _shown(image: Any, regions: Any) -> tuple[Picture, Any]:
    regions = _checked(image, regions)
    return as_picture(image, regions == 0), regions


def mean_picture(image: Any, regions: Any) -> Colors:
    """RGBA, (height, width, 4), with each region in its mean colour and masked pixels clear."""
    picture, regions = _shown(image, regions)
    palette = _opaque(_means(list(np.moveaxis(picture.levels, 2, 0)), regions)[1] + WHITE / 510)
    palette[0] = 0
    return palette.take(regions, axis=0)


def outlined_picture(image: Any, regions: Any) -> Colors:
    """RGBA, (height, width, 4), with lines between the regions that stay visible on a screen."""
    picture, regions = _shown(image, regions)
    edges = np.zeros(regions.shape, bool)
    thickness = max(1, round(max(regions.shape) / 700))
    for lines, labels in (edges, regions), (edges.T, regions.T):
        changes = labels[1:] != labels[:-1]
        for shift in range(-((thickness - 1) // 2), thickness // 2 + 1):
            target, source = lines[max(shift, 0) :], changes[max(-shift, 0) :]
            target[: len(source)] |= source[: len(target)]
    colors = _opaque(picture.levels)
    colors[edges] = _OUTLINE
    colors[~picture.kept] = 0
    return colors


def region_table(image: Any, regions: Any) -> "pd.DataFrame":
    """For each region: its `pixels`, its centre's `row` and `column`, and its mean in each channel."""
    import pandas as pd

    regions, planes = _checked(image, regions), list(np.moveaxis(channels(image), 2, 0))
    sizes, means = _means([*np.indices(regions.shape, np.int32), *planes], regions)
    names = ["red", "green", "blue"] if len(planes) == 3 else ["grey"]
    frame = pd.DataFrame(means, columns=["row", "column", *names]).rename_axis("region")
    frame.insert(0, "pixels", sizes)
    return frame.iloc[1:]
