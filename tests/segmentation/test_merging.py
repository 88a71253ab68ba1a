import numpy as np
import pytest
from scipy import ndimage

from bayesmix.segmentation.merging import merged_regions


def in_reading_order(regions):
    numbers = {0: 0}
    return np.reshape([numbers.setdefault(region, len(numbers)) for region in regions.flat], regions.shape)


def brute_force(clusters, features, min_size):
    regions = np.zeros(clusters.shape, int)
    for k in range(1, clusters.max() + 1):
        regions = np.where(clusters == k, ndimage.label(clusters == k)[0] + regions.max(), regions)
    regions = in_reading_order(regions)
    while True:
        sizes = np.bincount(regions.ravel())
        for _, small in sorted((size, r) for r, size in enumerate(sizes) if r and 0 < size < min_size):
            own = regions == small
            if neighbours := sorted(set(regions[ndimage.binary_dilation(own)]) - {0, small}):
                gaps = [features[regions == r].mean(axis=0) - features[own].mean(axis=0) for r in neighbours]
                regions[own] = neighbours[np.linalg.norm(gaps, axis=1).argmin()]
                break
        else:
            return in_reading_order(regions)


@pytest.mark.parametrize("seed", range(24))
def test_merging_equals_brute_force(seed):
    random = np.random.default_rng(seed)
    shape = (1, 40) if seed == 0 else (40, 1) if seed == 1 else random.integers(5, 20, 2)
    clusters = random.integers(1, random.integers(3, 6), shape)
    clusters[random.random(shape) < [0, 0.1, 0.4][seed % 3]] = 0
    features = random.random((*shape, random.integers(1, 4)))
    min_size = [1, 2, 3, 7, 13, 40, 100, 10**12][seed % 8]
    found = merged_regions(clusters, features[clusters > 0], min_size)
    np.testing.assert_array_equal(found, brute_force(clusters, features, min_size))


def test_a_tie_goes_to_the_neighbour_that_begins_first():
    clusters = np.array([[1, 1, 2, 3, 3]])
    assert merged_regions(clusters, clusters.T.astype(float), 2).tolist() == [[1, 1, 1, 2, 2]]
