"""Image segmentation: cluster the pixels, then find and tidy the connected regions."""

import numbers
import warnings
from typing import Any

import numpy as np

from bayesmix.estimators import checks
from bayesmix.estimators.gaussian import GaussianMixture
from bayesmix.estimators.kmeans import FewDistinctRowsWarning, KMeans
from bayesmix.runtime.arrays import Floats, Ints
from bayesmix.runtime.notices import warn
from bayesmix.runtime.progress import progress
from bayesmix.segmentation.features import feature_weights, pixel_features
from bayesmix.segmentation.merging import merged_regions
from bayesmix.segmentation.pictures import as_picture

MAX_CLUSTERS = 1000
METHODS = "kmeans", "gaussian"

# Past this, k-means moves the centres by less than the eye can see.
_TOLERANCE = 1e-4
_MIXTURE_PIXELS = 20_000
_CHUNK = 2**18
# The noise added to the pixels that a mixture is fitted to, as a share of the features' spread.
_DITHER = 0.01


def segment(
    image: Any,
    n_clusters: int,
    features: Any = ("color",),
    min_size: int | None = None,
    mask: Any = None,
    *,
    method: str = "kmeans",
    return_uncertainty: bool = False,
    texture_scale: float | None = None,
    random_state: Any = 0,
) -> Any:
    """Cut an image into connected regions of similar pixels.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, 3)
        Of any number type. An alpha channel is ignored.
    n_clusters : int
        The number of kinds of pixel. Each kind can make many regions.
    features : str, list of str or dict, default ("color",)
        Any of "intensity", "color", "texture" and "position", or a dict of their weights. Each is scaled
        so that its variance over the image is its weight, 1 by default.
    min_size : int, optional
        Smaller regions are merged, smallest first, into the neighbour with the nearest mean features.
        The default is 1 in 2,000 of the pixels.
    mask : bool array of shape (height, width), optional
        True for the pixels to leave out, as in ``numpy.ma``. They influence nothing.
    method : {"kmeans", "gaussian"}, default "kmeans"
        Whether k-means' clusters are then refined by a Gaussian mixture.
    return_uncertainty : bool, default False
        With "gaussian", also return each pixel's uncertainty.
    texture_scale : float, optional
        The standard deviation, in pixels, of the window in which texture is measured. The default is 1%
        of the shorter side, and at least 4.
    random_state : int, Generator or None, default 0
        The same seed gives the same regions.

    Returns
    -------
    regions : int array of shape (height, width)
        Numbered from 1 in the order of their first pixels, with 0 for masked pixels.
    uncertainty : array of shape (height, width)
        If asked for: 1 minus each pixel's largest membership, and NaN where masked.

    Examples
    --------
    Two kinds of pixel make three regions here, since the dark stripes do not touch.

    >>> bm.segment(np.array([[10, 12, 200, 205, 11], [12, 11, 201, 199, 10]]), 2).tolist()
    [[1, 1, 2, 2, 3], [1, 1, 2, 2, 3]]
    """
    n_clusters = checks.whole_number("n_clusters", n_clusters, 1, MAX_CLUSTERS)
    weights, seed = feature_weights(features), checks.as_seed(random_state)
    gaussian = checks.one_of("method", method, METHODS) == "gaussian"
    if return_uncertainty and not gaussian:
        raise ValueError("k-means has no uncertainty to return. Add method='gaussian'.")
    picture = as_picture(image, mask)
    kept = picture.kept
    min_size = checks.whole_number(
        "min_size", max(1, np.count_nonzero(kept) // 2000) if min_size is None else min_size, 0
    )
    scale = max(4.0, min(kept.shape) / 100) if texture_scale is None else texture_scale
    if not isinstance(scale, numbers.Real) or not 0 < float(scale) <= 10_000:
        raise ValueError(f"texture_scale must be a number of pixels above 0 and up to 10,000, not {scale!r}.")

    with progress("Segmenting", 3) as bar:
        rows = pixel_features(picture, weights, float(scale))
        del picture
        bar.update()
        labels = _kmeans_labels(rows, n_clusters, seed)
        if gaussian:
            doubt = _refine_by_mixture(rows, labels, seed)
        clusters = np.zeros(kept.shape, np.int16)
        clusters[kept] = labels.astype(np.int16) + 1
        del labels
        bar.update()
        regions = merged_regions(clusters, rows, min_size)
    if not return_uncertainty:
        return regions
    uncertainty = np.full(kept.shape, np.nan)
    uncertainty[kept] = doubt
    return regions, uncertainty


def _kmeans_labels(rows: Floats, n_clusters: int, seed: int) -> Ints:
    with warnings.catch_warnings(action="ignore", category=FewDistinctRowsWarning):
        fit = KMeans(n_clusters, tol=_TOLERANCE, random_state=seed).fit(rows)
    if (found := len(fit.cluster_centers_)) < n_clusters:
        message = f"The image has only {found} distinct pixel values, so {found} clusters were used."
        warn(message, FewDistinctRowsWarning)
    return fit.labels_


def _refine_by_mixture(rows: Floats, labels: Ints, seed: int) -> Floats:
    """Replace k-means' labels by those of a Gaussian mixture started from them. Returns the uncertainty."""
    random = np.random.default_rng(seed)
    sizes = np.bincount(labels)
    # Small clusters are drawn more than their share, so that each has rows enough for a covariance.
    draws = np.maximum(sizes * _MIXTURE_PIXELS // len(labels), 20 * rows.shape[1] + 80)
    picks = np.concatenate([random.choice(np.flatnonzero(labels == k), n) for k, n in enumerate(draws)])
    # Flat and clipped areas are exact ties, onto which a component would collapse.
    sample = rows[picks]
    spread = np.sqrt(sample.var(axis=0).sum()) or 1.0
    sample += random.normal(0, _DITHER * spread, sample.shape)
    shares = (sizes / draws)[labels[picks]]
    mixture = GaussianMixture(family=["EEE", "VVV"], init=labels[picks], tol=1e-4, random_state=seed)
    mixture.fit(sample, sample_weight=np.maximum(shares * _MIXTURE_PIXELS / len(labels), 0.1))
    doubt = np.empty(len(rows))
    for start in range(0, len(rows), _CHUNK):
        place = slice(start, start + _CHUNK)
        membership = mixture.predict_proba(rows[place])
        labels[place] = best = membership.argmax(axis=1)
        doubt[place] = 1 - membership[np.arange(len(best)), best]
    return np.maximum(doubt, 0, out=doubt)
