import struct
import zlib

import numpy as np
import pytest
import tifffile
from PIL import ExifTags, Image

from bayesmix.io.images import blank_pixels, read_image, write_image

COLORS = np.array(
    [[[250, 0, 0], [0, 250, 0], [0, 0, 250]], [[0, 0, 0], [250, 250, 0], [99, 99, 99]]], np.uint8
)
IMAGE = COLORS.repeat(16, axis=0).repeat(16, axis=1)


@pytest.mark.parametrize("suffix", ["png", "JPG", "tif"])
@pytest.mark.parametrize(("tag", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
def test_the_rotation_tag_is_honoured(tmp_path, suffix, tag, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    Image.fromarray(IMAGE).save(path := tmp_path / f"photo.{suffix}", exif=exif)
    np.testing.assert_allclose(read_image(path)[8::16, 8::16], np.rot90(COLORS, turns).astype(int), atol=6)


@pytest.mark.parametrize(("mode", "suffix"), [("P", "png"), ("CMYK", "tif"), ("RGBA", "png")])
def test_other_colour_modes_become_rgb(tmp_path, mode, suffix):
    Image.fromarray(IMAGE).convert(mode, palette=Image.Palette.ADAPTIVE).save(
        path := tmp_path / f"a.{suffix}"
    )
    np.testing.assert_array_equal(read_image(path)[..., :3], IMAGE)


@pytest.mark.parametrize(("kind", "suffix"), [("uint16", "png"), ("int32", "tif"), ("float32", "tif")])
def test_deep_numbers_are_written_and_read_exactly(tmp_path, kind, suffix):
    numbers = (np.arange(12).reshape(3, 4) * 100_003).astype(kind)
    write_image(numbers, path := tmp_path / f"a.{suffix}")
    np.testing.assert_array_equal(read_image(path), numbers)


@pytest.mark.parametrize("tag", range(1, 9))
@pytest.mark.parametrize(
    ("kind", "planes"), [("uint16", "contig"), ("uint16", "separate"), ("float32", "contig")]
)
def test_deep_colour_keeps_its_depth_and_turns_as_pillow_turns_bytes(tmp_path, kind, planes, tag):
    options = {"photometric": "rgb", "extratags": [(ExifTags.Base.Orientation, "H", 1, tag)]}
    tifffile.imwrite(shallow := tmp_path / "shallow.tif", IMAGE, **options)
    stored = np.moveaxis(IMAGE, 2, 0) if planes == "separate" else IMAGE
    tifffile.imwrite(deep := tmp_path / "deep.TIFF", stored.astype(kind) * 3, planarconfig=planes, **options)
    np.testing.assert_array_equal(read_image(deep), read_image(shallow).astype(int) * 3)


@pytest.mark.parametrize("pixels", [IMAGE, IMAGE[..., 0].astype(np.uint16) * 3])
def test_lzw_compression_is_read(tmp_path, pixels):
    Image.fromarray(pixels).save(path := tmp_path / "a.tif", compression="tiff_lzw")
    np.testing.assert_array_equal(read_image(path), pixels)


def test_a_transparent_colour_is_blank(tmp_path):
    Image.fromarray(IMAGE).save(path := tmp_path / "a.png", transparency=(0, 0, 0))
    np.testing.assert_array_equal(blank_pixels(read_image(path)), ~IMAGE.any(axis=2))


def test_unusable_files_are_refused_with_the_cause(tmp_path):
    image = Image.fromarray(IMAGE)
    image.save(stack := tmp_path / "stack.tif", save_all=True, append_images=[image])
    image.save(cut := tmp_path / "cut.png")
    cut.write_bytes(cut.read_bytes()[:70])
    (text := tmp_path / "text.png").write_text("not a picture")
    for path, cause in (stack, "several pages"), (cut, "cannot be read"), (text, "not a PNG, JPEG or TIFF"):
        with pytest.raises(ValueError, match=f"{path.name}.*{cause}"):
            read_image(path)


def png_file(path, width, height, depth, lines=b"", kind=2, extra=()):
    """A file as Pillow cannot write it, by default RGB."""
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, depth, kind, 0, 0, 0)
    chunks = header, *extra, b"IDAT" + zlib.compress(lines), b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


DEEP = COLORS.astype(np.uint16) * 256 + 7


def png_lines(pixels):
    return b"".join(b"\0" + line.astype(">u2").tobytes() for line in pixels)


@pytest.mark.parametrize(
    ("kind", "pixels"), [(2, DEEP), (4, DEEP[..., :2]), (6, np.dstack([DEEP, DEEP[..., 0] // 200]))]
)
def test_a_png_keeps_16_bits_in_colour_and_in_alpha(tmp_path, kind, pixels):
    path = png_file(tmp_path / "a.png", 3, 2, 16, png_lines(pixels), kind)
    np.testing.assert_array_equal(read_image(path), pixels)


@pytest.mark.parametrize(("kind", "pixels"), [(0, DEEP[..., :1]), (2, DEEP)])
def test_a_transparent_level_of_16_bits_is_blank(tmp_path, kind, pixels):
    key = b"tRNS" + pixels[1, 2].astype(">u2").tobytes()
    image = read_image(png_file(tmp_path / "a.png", 3, 2, 16, png_lines(pixels), kind, [key]))
    np.testing.assert_array_equal(image[..., :-1], pixels)
    assert np.argwhere(blank_pixels(image)).tolist() == [[1, 2]]


@pytest.mark.parametrize("compression", ["zstd", "lzw", "packbits"])
@pytest.mark.parametrize("pixels", [DEEP, DEEP[..., 0], np.int8([[-128, -1], [0, 127]])])
def test_a_tiff_is_read_exactly_whatever_its_compression_and_sign(tmp_path, compression, pixels):
    photometric = "rgb" if pixels.ndim == 3 else "minisblack"
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, compression=compression, photometric=photometric)
    np.testing.assert_array_equal(read_image(path), pixels)


@pytest.mark.parametrize(
    ("pixels", "white"), [(DEEP[..., 0], 65535), (COLORS[..., 0], 255), (DEEP[0] > 9, 1)]
)
def test_white_is_zero_is_turned_into_brightness(tmp_path, pixels, white):
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, photometric="miniswhite")
    np.testing.assert_array_equal(read_image(path), white - pixels)


@pytest.mark.parametrize(("photometric", "pixels"), [("rgb", DEEP), ("minisblack", DEEP[..., 0])])
def test_an_extra_channel_hides_pixels_only_if_it_is_alpha(tmp_path, photometric, pixels):
    stored, path = np.dstack([pixels, np.eye(2, 3, dtype=np.uint16)]), tmp_path / "a.tif"
    tifffile.imwrite(path, stored, photometric=photometric, extrasamples=["unspecified"])
    with pytest.warns(UserWarning, match="channels besides alpha"):
        np.testing.assert_array_equal(read_image(path), pixels)
    tifffile.imwrite(path, stored, photometric=photometric, extrasamples=["unassalpha"])
    np.testing.assert_array_equal(blank_pixels(read_image(path)), np.eye(2, 3) == 0)


@pytest.mark.parametrize("tag", [1, 3, 6])
def test_a_palette_tiff_is_turned_once(tmp_path, tag):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = tag
    Image.fromarray(IMAGE).quantize().save(path := tmp_path / "a.tif", exif=exif)
    np.testing.assert_array_equal(read_image(path), np.rot90(IMAGE, {1: 0, 3: 2, 6: -1}[tag]))


@pytest.mark.parametrize("width", [17_501, 90_000])
def test_too_many_pixels_are_refused_from_the_header_alone(tmp_path, width):
    with pytest.raises(ValueError, match=r"175 million.*Shrink it"):
        read_image(png_file(tmp_path / "a.png", width, 10_000, 8))
