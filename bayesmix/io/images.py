"""Read and write image files."""

import warnings
from pathlib import Path
from typing import Any, BinaryIO

import imagecodecs
import numpy as np
import tifffile
from PIL import ExifTags, Image, UnidentifiedImageError
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from bayesmix.runtime.arrays import Bools
from bayesmix.runtime.notices import warn
from bayesmix.segmentation.pictures import MAX_PIXELS, channels, refuse_excess


def read_image(path: str | Path) -> Any:
    """A PNG, JPEG or TIFF file as (height, width) or (height, width, channels), turned as its tag says."""
    with (
        open(path, "rb") as file,
        warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning),
    ):
        try:
            pixels, turn = _tiff(file) if Path(path).suffix.lower() in (".tif", ".tiff") else _photo(file)
        except UnidentifiedImageError:
            raise ValueError(
                f"{path} is not a PNG, JPEG or TIFF image of a kind that can be read. Save it as a PNG."
            ) from None
        except Image.DecompressionBombError:
            raise ValueError(
                f"{path} has over {MAX_PIXELS // 10**6} million pixels, the limit. "
                "Shrink it, or cut it into tiles."
            ) from None
        except (OSError, ValueError, SyntaxError, IndexError, RuntimeError) as error:
            raise ValueError(f"{path} cannot be read: {str(error).rstrip('.')}.") from error
    pixels = pixels.swapaxes(0, 1) if turn > 4 else pixels
    return pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]


def _photo(file: BinaryIO) -> tuple[Any, int]:
    """Read the pixels and the orientation tag with Pillow, but decode a PNG apart to keep its 16 bits."""
    with Image.open(file, formats=("PNG", "JPEG", "TIFF")) as image:
        refuse_excess(image.height, image.width)
        if image.format == "PNG":
            file.seek(0)
            pixels = imagecodecs.png_decode(file.read())
        else:
            plain = image.mode in ("L", "LA", "RGB", "I", "F", "I;16", "I;16B")
            mode = "RGBA" if image.has_transparency_data else "RGB"
            pixels = np.asarray(image if plain else image.convert(mode))
        return pixels, image.getexif().get(ExifTags.Base.Orientation, 1)


def _tiff(file: BinaryIO) -> tuple[Any, int]:
    """Read a TIFF's pixels and orientation tag. Channels other than colour and alpha are dropped."""
    with tifffile.TiffFile(file) as tiff:
        if sum(not page.aspage().is_reduced for page in tiff.pages[:3]) > 1:
            raise ValueError("it holds several pages. Save the one to segment by itself")
        page = tiff.pages.first
        if page.photometric not in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
            return _photo(file)
        refuse_excess(page.imagelength, page.imagewidth)
        pixels = np.atleast_3d(np.moveaxis(page.asarray(), 0, -1) if page.axes == "SYX" else page.asarray())
        turn = page.tags.valueof("Orientation", 1)
    extras = enumerate(page.extrasamples, pixels.shape[2] - len(page.extrasamples))
    alpha = [j for j, kind in extras if kind != EXTRASAMPLE.UNSPECIFIED]
    plain = [j for j in range(pixels.shape[2]) if j not in alpha]
    colors = plain[: 3 if len(plain) > 2 else 1]
    if len(plain) > len(colors):
        warn(f"The image has {len(plain)} channels besides alpha. Only the first {len(colors)} are used.")
    pixels = pixels[..., colors + alpha[:1]]
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        grey = pixels[..., : len(colors)]
        white = {"u": 2**page.bitspersample - 1, "i": -1}.get(pixels.dtype.kind, 1)
        grey[...] = white - grey
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels, turn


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
