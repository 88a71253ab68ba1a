import matplotlib.pyplot as plt
import numpy as np
import pytest

import bayesmix as bm

REGIONS = np.array([[1, 1, 2, 2], [1, 1, 2, 2], [0, 3, 3, 3]])
IMAGE = np.random.default_rng(0).integers(256, size=(3, 4, 3))


@pytest.mark.parametrize("image", [IMAGE, IMAGE[..., 0], np.where(REGIONS[..., None] > 0, IMAGE, np.nan)])
def test_each_region_has_its_mean_colour(image):
    shown = bm.plots.mean_colors(image, REGIONS).images[0].get_array()
    for region in 1, 2, 3:
        assert np.abs(shown[region == REGIONS][:, :3] - image[region == REGIONS].mean(axis=0)).max() <= 0.5
    np.testing.assert_array_equal(shown[..., 3] > 0, REGIONS > 0)


def test_boundaries_lie_between_regions_and_leave_the_rest():
    ax = plt.subplot()
    assert bm.plots.boundaries(IMAGE, REGIONS, ax=ax) is ax
    changed = (ax.images[0].get_array()[..., :3] != IMAGE).any(axis=2)
    assert changed.tolist() == [[0, 1, 0, 0], [1, 1, 1, 1], [1, 0, 0, 0]]


def test_the_uncertainty_map_leaves_masked_pixels_blank():
    shown = bm.plots.pixel_uncertainty(np.where(REGIONS > 0, 0.1, np.nan)).images[0]
    np.testing.assert_array_equal(shown.get_array().mask, REGIONS == 0)
    assert shown.get_clim() == (0, 0.5)


def test_mixed_up_arguments_are_explained():
    with pytest.raises(ValueError, match="image first"):
        bm.plots.mean_colors(REGIONS, IMAGE)
    with pytest.raises(ValueError, match="second result"):
        bm.plots.pixel_uncertainty((REGIONS, REGIONS / 9))
