"""Images from files, and to files."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from bayesmix.runtime.arrays import Bools

_FORMATS = "PNG", "JPEG", "TIFF"
# Pillow's modes whose numbers are grey or RGB levels as they stand.
_PLAIN_MODES = "L", "LA", "RGB", "RGBA", "I", "F", "I;16", "I;16B", "I;16L"


def read_image(path: str | Path) -> Any:
    """A PNG, JPEG or TIFF file as (height, width) or (height, width, channels), turned as its tag says."""
    with (
        open(path, "rb") as file,
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
    ):
        try:
            with Image.open(file, formats=_FORMATS) as opened:
                if opened.format == "TIFF" and getattr(opened, "n_frames", 1) > 1:
                    raise ValueError("it holds several pages. Save the one to segment by itself")
                image = ImageOps.exif_transpose(opened)
                keyed = "transparency" in image.info and image.mode in ("L", "RGB")
                if keyed or image.mode not in _PLAIN_MODES:
                    image = image.convert("RGBA" if image.has_transparency_data else "RGB")
                return np.asarray(image)
        except UnidentifiedImageError:
            raise ValueError(
                f"{path} is not a PNG, JPEG or TIFF image of a kind that can be read. Save it as a PNG."
            ) from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise ValueError(f"{path} cannot be read: {str(error).rstrip('.')}.") from error


def blank_pixels(image: Any) -> Bools:
    """The pixels of `read_image`'s result that show nothing: the wholly transparent, and NaN."""
    if image.ndim == 2:
        return np.isnan(image)
    return image[..., -1] == 0 if image.shape[2] in (2, 4) else np.zeros(image.shape[:2], bool)


def write_image(pixels: Any, path: Path) -> None:
    """Write without loss: RGBA bytes to a ``.png``, or int32 or float32 numbers to a ``.tif``."""
    # Each format reads its own option. PNG's default level takes several times as long.
    Image.fromarray(pixels).save(path, compress_level=1, compression="tiff_adobe_deflate")
