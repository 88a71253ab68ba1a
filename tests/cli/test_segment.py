import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage import data, io

import bayesmix as bm
from bayesmix.cli import main

PHOTO = data.coffee()[::4, ::4]


def run(tmp_path, pixels, *options):
    Image.fromarray(pixels).save(tmp_path / "photo.png")
    return main(["segment", str(tmp_path / "photo.png"), "--out", str(tmp_path / "out"), *options])


def test_the_files_hold_the_librarys_regions(tmp_path, capsys):
    assert (
        run(tmp_path, PHOTO, "--clusters", "4", "--min-size", "25", "--features", "color, position=0.3") == 0
    )
    expected = bm.segment(PHOTO, 4, {"color": 1, "position": 0.3}, 25)
    np.testing.assert_array_equal(io.imread(tmp_path / "out/labels.tif"), expected)
    table = pd.read_csv(tmp_path / "out/regions.csv", index_col="region")
    own = expected == 3
    np.testing.assert_allclose(table.loc[3], [own.sum(), *np.argwhere(own).mean(0), *PHOTO[own].mean(0)])
    for name in "mean_colors.png", "boundaries.png":
        assert io.imread(tmp_path / "out" / name).shape[:2] == expected.shape
    assert f"in {expected.max()} regions" in capsys.readouterr().out


def test_more_regions_than_16_bits_can_count_are_kept(tmp_path):
    checks = (np.indices((300, 300)).sum(axis=0) % 2 * 255).astype(np.uint8)
    assert run(tmp_path, checks, "--clusters", "2", "--min-size", "1") == 0
    np.testing.assert_array_equal(io.imread(tmp_path / "out/labels.tif").ravel(), np.arange(1, 90_001))


def test_a_mixture_adds_the_uncertainty_and_transparent_pixels_are_left_out(tmp_path):
    alpha = np.full(PHOTO.shape[:2], 255, np.uint8)
    alpha[:20] = 0
    assert run(tmp_path, np.dstack([PHOTO, alpha]), "--clusters", "3", "--method", "gaussian") == 0
    regions, doubt = bm.segment(PHOTO, 3, mask=alpha == 0, method="gaussian", return_uncertainty=True)
    np.testing.assert_array_equal(io.imread(tmp_path / "out/labels.tif"), regions)
    np.testing.assert_allclose(io.imread(tmp_path / "out/uncertainty.tif"), doubt, atol=1e-7)
    assert (tmp_path / "out/uncertainty.png").exists()


@pytest.mark.parametrize(
    ("pixels", "options", "cause"),
    [
        (PHOTO, ["--features", "color=much"], "--features takes"),
        (PHOTO, ["--method", "magic"], "Choose from"),
        (np.zeros((5, 5), np.uint8), [], "nothing to segment"),
        (np.zeros((5, 5, 4), np.uint8), [], "transparent"),
    ],
)
def test_a_failure_names_the_cause_and_writes_nothing(tmp_path, capsys, pixels, options, cause):
    assert run(tmp_path, pixels, "--clusters", "3", *options) == 1
    assert cause in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
