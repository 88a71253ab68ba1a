import numpy as np
import pytest
from scipy.stats import norm
from skimage import data
from skimage.measure import label
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.segmentation.features import FEATURES, pixel_features
from bayesmix.segmentation.pictures import as_picture

PHOTO = data.chelsea()[40:200, 100:300]
HALVES = np.tile(np.arange(160) >= 80, (120, 1))


def agreement(regions, truth):
    return adjusted_rand_score(regions.ravel(), truth.ravel())


@pytest.mark.parametrize(
    ("name", "features", "method"),
    [
        ("astronaut", ["color"], "kmeans"),
        ("astronaut", ["color"], "gaussian"),
        ("coffee", ["color", "position"], "kmeans"),
        ("chelsea", FEATURES, "kmeans"),
        ("chelsea", FEATURES, "gaussian"),
        ("rocket", {"color": 1, "texture": 0.5}, "kmeans"),
        ("camera", "intensity", "kmeans"),
        ("camera", "color", "gaussian"),
        ("coins", ["intensity", "texture"], "kmeans"),
    ],
)
def test_a_photographs_regions_are_connected_and_large_enough(name, features, method):
    image = getattr(data, name)()
    regions = bm.segment(image, 5, features, 150, method=method)
    sizes = np.bincount(regions.ravel())
    assert regions.shape == image.shape[:2]
    assert sizes[0] == 0
    assert sizes[1:].min() >= 150
    assert label(regions, connectivity=1).max() == regions.max() >= 5


def textures():
    noise = np.random.default_rng(0).standard_normal(HALVES.shape)
    rows, columns = np.indices(HALVES.shape)
    yield 0.02 * noise, 0.12 * noise
    yield 0.3 * (rows // 2 % 2 - 0.5), 0.3 * (columns // 2 % 2 - 0.5)
    yield 0.3 * ((rows + columns) % 2 - 0.5), 0.3 * ((rows // 4 + columns // 4) % 2 - 0.5)
    yield 0.2 * np.sin((rows + columns) * np.pi / 4), 0.2 * np.sin((rows - columns) * np.pi / 4)
    pair = [picture[::2, ::2][:120, :160] for picture in (data.brick(), data.grass())]
    yield tuple((picture - picture.mean()) / 400 for picture in pair)


@pytest.mark.parametrize(("left", "right"), list(textures()))
def test_texture_tells_apart_what_intensity_cannot(left, right):
    image = np.clip(0.5 + np.where(HALVES, right, left), 0, 1)
    assert image[HALVES].mean() == pytest.approx(image[~HALVES].mean(), abs=0.01)
    assert agreement(bm.segment(image, 2, "texture", 200), HALVES) > 0.85
    assert agreement(bm.segment(image, 2, "texture", 200, texture_scale=9), HALVES) > 0.8
    assert agreement(bm.segment(image, 2, "intensity", 1), HALVES) < 0.6


def test_colour_tells_apart_what_intensity_cannot():
    image = np.where(HALVES[..., None], [0.7154, 0, 0.2], [0, 0.2125, 0.2])
    image += np.random.default_rng(0).uniform(0, 0.05, image.shape)
    assert agreement(bm.segment(image, 2, "color"), HALVES) == 1
    assert agreement(bm.segment(image, 2, "intensity", 1), HALVES) < 0.1


def test_each_features_variance_is_its_weight():
    mask = np.random.default_rng(0).random(data.coffee().shape[:2]) < 0.2
    weights = dict(zip(FEATURES, [0.5, 1, 2, 3], strict=True))
    variances = pixel_features(as_picture(data.coffee(), mask), weights, 4).var(axis=0)
    np.testing.assert_allclose(np.add.reduceat(variances, [0, 1, 4, 10]), [0.5, 1, 2, 3])


@pytest.mark.parametrize("features", [["color"], FEATURES])
@pytest.mark.parametrize("image", [PHOTO, PHOTO[..., 1]])
def test_the_number_type_and_alpha_change_nothing(image, features):
    expected = bm.segment(image, 4, features, 30)
    alpha = np.random.default_rng(0).integers(256, size=image.shape[:2], dtype=np.uint8)
    forms = [
        image.astype(np.uint16) * 257,
        image / 255,
        (image / 255).astype(np.float32),
        image.astype(float),
    ]
    forms += [image.astype(np.int64), np.dstack([image, alpha]), np.asfortranarray(image)]
    forms += [np.dstack([image] * 3)] * (image.ndim == 2)
    assert expected.max() > 3
    for form in forms:
        np.testing.assert_array_equal(bm.segment(form, 4, features, 30), expected)


@pytest.mark.parametrize("change", [lambda x: x * 1e-9, lambda x: x + 1e8, lambda x: x - 0.5])
def test_measurements_on_any_scale_work(change):
    image = HALVES + np.random.default_rng(0).normal(0, 0.1, HALVES.shape)
    assert agreement(bm.segment(change(image), 2), HALVES) == 1


@pytest.mark.parametrize("method", ["kmeans", "gaussian"])
def test_masked_pixels_influence_nothing(method):
    mask = np.zeros(PHOTO.shape[:2], bool)
    mask[30:70, 50:120] = mask[:5] = True
    results = [
        bm.segment(np.where(mask[..., None], hidden, PHOTO / 255), 4, FEATURES, 30, mask, method=method)
        for hidden in (np.nan, 0.0, -1e300, np.inf)
    ]
    results.append(bm.segment(np.ma.array(PHOTO, mask=np.dstack([mask] * 3)), 4, FEATURES, 30, method=method))
    np.testing.assert_array_equal(results[0] == 0, mask)
    for other in results[1:]:
        np.testing.assert_array_equal(other, results[0])


def test_masking_a_border_equals_cropping_it():
    mask = np.ones(PHOTO.shape[:2], bool)
    mask[10:-20, 15:-5] = False
    cropped = bm.segment(PHOTO[10:-20, 15:-5], 4, FEATURES)
    np.testing.assert_array_equal(bm.segment(PHOTO, 4, FEATURES, mask=mask)[10:-20, 15:-5], cropped)


@pytest.mark.parametrize("method", ["kmeans", "gaussian"])
def test_a_two_colour_image_says_so(method):
    image = np.where(HALVES[..., None], [200, 30, 30], [10, 10, 90]).astype(np.uint8)
    with pytest.warns(UserWarning, match="only 2 distinct"):
        np.testing.assert_array_equal(bm.segment(image, 5, method=method), HALVES + 1)


def test_the_uncertainty_is_that_of_the_true_mixture():
    image = 3.0 * HALVES + np.random.default_rng(0).standard_normal(HALVES.shape)
    mask = np.zeros(HALVES.shape, bool)
    mask[:4] = True
    regions, doubt = bm.segment(image, 2, min_size=100, mask=mask, method="gaussian", return_uncertainty=True)
    densities = norm.pdf(image[4:, :, None], [0, 3])
    np.testing.assert_allclose(doubt[4:], densities.min(axis=2) / densities.sum(axis=2), atol=0.04)
    assert np.isnan(doubt[:4]).all()
    assert agreement(regions[4:], HALVES[4:]) > 0.97


@pytest.mark.parametrize("shape", [(1, 2), (1, 30), (30, 1), (3, 3, 3)])
@pytest.mark.parametrize("method", ["kmeans", "gaussian"])
def test_tiny_images_work(shape, method):
    image = np.random.default_rng(0).random(shape)
    assert bm.segment(image, 2, FEATURES, 1, method=method).max() >= 2
    assert (bm.segment(image, 2, FEATURES, 1000, method=method) == 1).all()


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.where(np.arange(12).reshape(3, 4) == 6, np.nan, 1), {}, "NaN at row 1, column 2.*mask"),
        ([[np.nan, 1, np.inf]], {"mask": [[True, False, False]]}, "infinity at row 0, column 2"),
        (np.full((90, 900, 3), [9, 80, 200]), {}, "1 distinct value"),
        (np.zeros((3, 40, 40)), {}, "channels last"),
        (np.zeros((0, 4)), {}, "shape"),
        (np.broadcast_to(0, (20_000, 20_000)), {}, "limit is 175 million"),
        ("photo.png", {}, "read_image"),
        (PHOTO, {"mask": np.ones((2, 2), bool)}, "mask has shape"),
        (PHOTO, {"mask": np.ones(PHOTO.shape[:2], bool)}, "every pixel"),
        (PHOTO, {"features": ["edges"]}, "Choose from"),
        (PHOTO, {"features": {"color": -1}}, "not negative"),
        (PHOTO, {"features": []}, "empty"),
        (PHOTO, {"min_size": 0.5}, "min_size"),
        (PHOTO, {"texture_scale": 0}, "texture_scale"),
        (PHOTO, {"return_uncertainty": True}, "method='gaussian'"),
    ],
)
def test_bad_input_is_refused_with_the_cause(image, options, cause):
    with pytest.raises(ValueError, match=cause):
        bm.segment(image, 2, **options)
