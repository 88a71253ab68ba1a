"""An image's regions, and how sure each pixel's cluster is."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from bayesmix.plots import style
from bayesmix.segmentation.painting import mean_picture, outlined_picture


def mean_colors(image: Any, regions: Any, *, ax: Axes | None = None) -> Axes:
    """Fill each region of an image with its mean colour.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, 3)
        The image that was segmented.
    regions : int array of shape (height, width)
        The result of `segment`.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(np.tile(np.repeat([0.3, 0.7], 10), (20, 1)), 0.05)
    >>> bm.plots.mean_colors(image, bm.segment(image, 2)).get_title()
    'Mean colours of 2 regions'
    """
    return _show(mean_picture(image, regions), f"Mean colours of {_count(regions)}", ax)


def boundaries(image: Any, regions: Any, *, ax: Axes | None = None) -> Axes:
    """Draw the boundaries of an image's regions on it.

    Parameters
    ----------
    image : array of shape (height, width) or (height, width, 3)
        The image that was segmented.
    regions : int array of shape (height, width)
        The result of `segment`.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(np.tile(np.repeat([0.3, 0.7], 10), (20, 1)), 0.05)
    >>> bm.plots.boundaries(image, bm.segment(image, 2)).get_title()
    'Boundaries of 2 regions'
    """
    return _show(outlined_picture(image, regions), f"Boundaries of {_count(regions)}", ax)


def pixel_uncertainty(uncertainty: Any, *, ax: Axes | None = None) -> Axes:
    """Map the chance that each pixel belongs to another cluster.

    Parameters
    ----------
    uncertainty : array of shape (height, width)
        The second result of `segment` with ``return_uncertainty=True``.
    ax : Axes, optional
        Where to draw. The default is a new figure.

    Returns
    -------
    Axes
        The plot.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(np.tile(np.repeat([0.3, 0.7], 10), (20, 1)), 0.05)
    >>> regions, uncertainty = bm.segment(image, 2, method="gaussian", return_uncertainty=True)
    >>> bm.plots.pixel_uncertainty(uncertainty).figure.savefig("uncertainty.png")
    """
    doubt = np.asarray(uncertainty) if not isinstance(uncertainty, tuple) else np.empty(0)
    if doubt.ndim != 2 or doubt.dtype.kind != "f" or (doubt < 0).any() or (doubt > 1).any():
        raise ValueError(
            "uncertainty must be (height, width) numbers from 0 to 1: the second result of "
            "segment(..., method='gaussian', return_uncertainty=True)."
        )
    top = np.fmax.reduce(doubt, None, initial=0.5)
    ax = _show(doubt, "Uncertainty of each pixel's cluster", ax, cmap=style.SEQUENTIAL, vmin=0, vmax=top)
    ax.figure.colorbar(ax.images[-1], ax=ax, shrink=0.85, label="1 − largest membership")
    return ax


def _count(regions: Any) -> str:
    count = int(np.max(regions))
    return f"{count:,} region{'s' * (count != 1)}"


def _show(picture: Any, title: str, ax: Axes | None, **options: Any) -> Axes:
    aspect = picture.shape[1] / picture.shape[0]
    ax = style.axes(ax, (float(np.clip(5 * aspect, 3.5, 10)) + bool(options), 5.4))
    ax.imshow(picture, **options)
    ax.set_title(title)
    ax.set_axis_off()
    return ax
