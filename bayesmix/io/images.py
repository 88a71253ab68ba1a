"""Images from files, and to files."""

import warnings
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from PIL import Image, ImageOps, UnidentifiedImageError

from bayesmix.runtime.arrays import Bools
from bayesmix.runtime.notices import warn
from bayesmix.segmentation.pictures import MAX_PIXELS, channels, refuse_excess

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
            deep = _deep_tiff(file) if Path(path).suffix.lower() in (".tif", ".tiff") else None
            return _by_pillow(file) if deep is None else deep
        except UnidentifiedImageError:
            raise ValueError(
                f"{path} is not a PNG, JPEG or TIFF image of a kind that can be read. Save it as a PNG."
            ) from None
        except Image.DecompressionBombError:
            raise ValueError(
                f"{path} has over {MAX_PIXELS // 10**6} million pixels, the limit. "
                "Shrink it, or cut it into tiles."
            ) from None
        except (OSError, ValueError, SyntaxError, IndexError, zlib.error) as error:
            raise ValueError(f"{path} cannot be read: {str(error).rstrip('.')}.") from error


def _by_pillow(file: BinaryIO) -> Any:
    with Image.open(file, formats=_FORMATS) as opened:
        refuse_excess(opened.height, opened.width)
        if opened.mode in ("RGB", "RGBA") and ";16" in str(opened.tile[0].args):
            warn(
                "This image's 16 bits a channel are cut to 8, which loses faint contrast. "
                "To keep them, save it as a TIFF with deflate or no compression."
            )
        image = ImageOps.exif_transpose(opened)
        keyed = "transparency" in image.info and image.mode in ("L", "RGB")
        if keyed or image.mode not in _PLAIN_MODES:
            image = image.convert("RGBA" if image.has_transparency_data else "RGB")
        return np.asarray(image)


def _deep_tiff(file: BinaryIO) -> Any:
    """A TIFF of over 8 bits a channel, whose colour Pillow would cut to 8 or misread. Otherwise None."""
    with tifffile.TiffFile(file) as tiff:
        if sum(not page.aspage().is_reduced for page in tiff.pages[:3]) > 1:
            raise ValueError("it holds several pages. Save the one to segment by itself")
        page = tiff.pages.first
        plain = page.photometric in (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.MINISBLACK)
        decodable = page.compression in tifffile.TIFF.DECOMPRESSORS and page.predictor < 3
        if not (plain and decodable and page.bitspersample in (16, 32, 64)):
            return None
        refuse_excess(page.imagelength, page.imagewidth)
        pixels = np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray()
        turn = page.tags.valueof("Orientation", 1)
    pixels = pixels.swapaxes(0, 1) if turn > 4 else pixels
    return pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def blank_pixels(image: Any) -> Bools:
    """The pixels of `read_image`'s result that show nothing: the wholly transparent, and NaN."""
    blank = (
        np.isnan(channels(image)).any(axis=2) if image.dtype.kind == "f" else np.zeros(image.shape[:2], bool)
    )
    return blank | (image[..., -1] == 0) if image.shape[2:] in ((2,), (4,)) else blank


def write_image(pixels: Any, path: Path) -> None:
    """Write without loss: RGBA bytes to a ``.png``, or int32 or float32 numbers to a ``.tif``."""
    # Each format reads its own option. PNG's default level takes several times as long.
    Image.fromarray(pixels).save(path, compress_level=1, compression="tiff_adobe_deflate")
