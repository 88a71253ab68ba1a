"""Connected components, with the small ones merged into their most similar neighbours."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from skimage.measure import label

from bayesmix.fitting.e_step import Block
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.compiled import inlined, kernel

type Indices = NDArray[np.int32]

# Regions merged between chances for Ctrl-C.
_BATCH = 2**18


class _Regions(NamedTuple):
    """Regions of an image with a border of one hidden pixel, flattened. Region 0 is the hidden pixels."""

    components: Ints  # Of each pixel.
    ring: Indices  # The next pixel of the same region, round and round.
    entry: Indices  # One pixel of each region.
    parent: Indices  # The region that swallowed it, or itself.
    sizes: Indices
    sums: Floats  # Of the features.


@kernel
def _survey(regions: _Regions, block: Block) -> None:
    """Link each component's pixels, and add up their features, which `block` holds line by line."""
    components, ring, entry, _, sizes, sums = regions
    row = 0
    for pixel in range(len(components)):
        region = components[pixel]
        if region != 0:
            if sizes[region] == 0:
                entry[region] = pixel
            else:
                ring[pixel] = ring[entry[region]]
            ring[entry[region]] = pixel
            sizes[region] += 1
            for j in range(sums.shape[1]):
                sums[region, j] += block.values[row, j]
            row += 1


@inlined
def _root(parent: Indices, region: int) -> int:
    while parent[region] != region:
        parent[region] = parent[parent[region]]
        region = parent[region]
    return region


@kernel
def _absorb(regions: _Regions, width: int, queue: Ints, limit: int) -> None:
    """Merge each region of `queue` in turn, unless it has grown to `limit` meanwhile."""
    components, ring, entry, parent, sizes, sums = regions
    for region in queue:
        if sizes[region] >= limit:
            continue
        best, least, pixel = 0, np.inf, np.int64(entry[region])
        for _ in range(sizes[region]):
            for beside in pixel - width, pixel - 1, pixel + 1, pixel + width:
                other = _root(parent, components[beside])
                if other == 0 or other == region or other == best:
                    continue
                distance = 0.0
                for j in range(sums.shape[1]):
                    gap = sums[other, j] / sizes[other] - sums[region, j] / sizes[region]
                    distance += gap * gap
                if distance < least or (distance == least and other < best):
                    best, least = other, distance
            pixel = ring[pixel]
        if best:
            parent[region] = best
            sizes[best] += sizes[region]
            sizes[region] = 0
            for j in range(sums.shape[1]):
                sums[best, j] += sums[region, j]
            ring[entry[region]], ring[entry[best]] = ring[entry[best]], ring[entry[region]]


@kernel
def _number(parent: Indices, numbers: Indices) -> None:
    """Number the regions in the order of their first components, and give each component its region's."""
    count = 0
    for component in range(1, len(parent)):
        root = _root(parent, component)
        if numbers[root] == 0:
            numbers[root] = count = count + 1
        numbers[component] = numbers[root]


def merged_regions(clusters: Any, features: Floats, min_size: int) -> Indices:
    """Regions 1..R, in the order of their first pixels, from an image of clusters 1..K, with 0 for hidden.

    `features` has a row for each pixel that is not hidden. Pixels connect through their edges. The
    smallest region joins the neighbour with the nearest mean, until all that have a neighbour reach
    `min_size`. Ties go to the region whose founding component begins first.
    """
    components, count = label(np.pad(clusters, 1), background=0, return_num=True, connectivity=1)
    regions = _Regions(
        components.ravel().astype(np.int64, copy=False),
        np.empty(components.size, np.int32),
        np.empty(count + 1, np.int32),
        np.arange(count + 1, dtype=np.int32),
        np.zeros(count + 1, np.int32),
        np.zeros((count + 1, features.shape[1])),
    )
    _survey(regions, Block(features, np.ones(0)))
    # A merger of the smallest region at least doubles it, so the regions of sizes from `least` up to
    # twice that are all known when their turn comes, and a sort can stand in for a heap.
    least, min_size = 1, min(min_size, len(features))
    while least < min_size:
        limit = min(2 * least, min_size)
        queue = np.flatnonzero((regions.sizes >= least) & (regions.sizes < limit))
        queue = queue[np.argsort(regions.sizes[queue], kind="stable")]
        for start in range(0, len(queue), _BATCH):
            _absorb(regions, components.shape[1], queue[start : start + _BATCH], limit)
        least = limit
    numbers = np.zeros(count + 1, np.int32)
    _number(regions.parent, numbers)
    return numbers[components[1:-1, 1:-1]]
