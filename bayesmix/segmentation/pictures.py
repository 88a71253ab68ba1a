"""Images of any number type, checked and put on one scale."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayesmix.runtime.arrays import Bools
from bayesmix.runtime.threads import parallel_map

WHITE = 65535
MAX_PIXELS = 175_000_000

_STRIP = 2**16


@dataclass(frozen=True)
class Picture:
    """An image as levels from 0 to `WHITE`, (height, width, 1 or 3), with 0 where `kept` is false."""

    levels: NDArray[np.uint16]
    kept: Bools


def each_strip[R](shape: tuple[int, ...], task: Callable[[slice], R]) -> list[R]:
    """Run a task on threads for strips of an image's lines, each small enough for the cache."""
    height = max(1, _STRIP // shape[1])
    return parallel_map(task, [slice(top, min(top + height, shape[0])) for top in range(0, shape[0], height)])


def refuse_excess(height: int, width: int) -> None:
    if height * width > MAX_PIXELS:
        raise ValueError(
            f"The image has {height:,} x {width:,} pixels, and the limit is {MAX_PIXELS // 10**6} million. "
            "Shrink it, or cut it into tiles."
        )


def channels(image: Any) -> Any:
    """An image's own numbers without its alpha, (height, width, 1 or 3)."""
    pixels = np.asarray(image)
    if pixels.dtype.kind not in "buif":
        raise ValueError(
            f"image must be an array of numbers, not of {pixels.dtype}. "
            "To read a file, use bayesmix.io.images.read_image."
        )
    if pixels.size == 0 or not (pixels.ndim == 2 or (pixels.ndim == 3 and pixels.shape[2] <= 4)):
        raise ValueError(
            f"image has shape {pixels.shape}. Give (height, width) for grey, or (height, width, 3) for "
            "colour, with or without alpha; np.moveaxis(image, 0, -1) puts leading channels last."
        )
    refuse_excess(*pixels.shape[:2])
    pixels = np.atleast_3d(pixels)
    return pixels[..., : 3 if pixels.shape[2] > 2 else 1]


def as_picture(image: Any, mask: Any = None) -> Picture:
    """Check an image. Alpha is dropped, three equal channels become one, and `mask` hides pixels."""
    pixels = channels(image)
    kept = _kept(mask, pixels.shape[:2])
    if np.ma.isMaskedArray(image):
        kept &= ~np.atleast_3d(np.ma.getmaskarray(image))[..., : pixels.shape[2]].any(axis=2)
    if not kept.any():
        raise ValueError("mask hides every pixel. It should be True only for the pixels to leave out.")

    black, white = _ends(pixels, kept)
    levels = np.empty(pixels.shape, np.uint16)

    def convert(lines: slice) -> bool:
        strip = pixels[lines].astype(float)
        strip[~kept[lines]] = black
        strip -= black
        strip *= WHITE / (white - black)
        levels[lines] = done = np.rint(strip, out=strip)
        return all(np.array_equal(done[..., 0], done[..., j]) for j in range(1, done.shape[2]))

    grey = all(each_strip(kept.shape, convert))
    return Picture(levels[..., :1] if grey else levels, kept)


def _kept(mask: Any, shape: tuple[int, ...]) -> Bools:
    if mask is None:
        return np.ones(shape, bool)
    hidden = np.asarray(mask)
    if hidden.shape != shape or hidden.dtype.kind not in "buif":
        raise ValueError(
            f"mask has shape {hidden.shape} and type {hidden.dtype}. Give booleans of the image's "
            f"height and width, {shape}, True for the pixels to leave out."
        )
    return hidden == 0


def _ends(pixels: Any, kept: Bools) -> tuple[float, float]:
    """Return the values of black and white: 0 and 1, 255 or 65535 if such a scale fits, else the extremes."""
    shown = pixels if kept.all() else pixels[kept]
    low, high = float(shown.min()), float(shown.max())
    if not np.isfinite(high - low):
        row, column = np.argwhere(kept & ~np.isfinite(pixels).all(axis=2))[0].tolist()
        raise ValueError(
            f"image has {'NaN' if np.isnan(pixels[row, column]).any() else 'infinity'} at row {row}, "
            f"column {column}. Fill in such pixels, or hide them with a mask that is True there."
        )
    for white in 1, 255, WHITE:
        if low >= 0 and high <= white and (low == high or high - low >= white / 16):
            return 0, white
    return (low, high) if low < high else (low, low + abs(low))
