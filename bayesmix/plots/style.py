"""What all plots share: the components' colours and markers, plain labels, and new Axes."""

from collections.abc import Iterable
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from bayesmix.runtime.arrays import Floats

# Okabe and Ito's colours, then some of Paul Tol's: both sets were made for colour-blind readers.
PALETTE = (
    *("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#882255", "#ddcc77", "#225522", "#aa4499", "#663300"),
)
# One fewer than the colours, so that a marker and a hue come together again only after 132.
MARKERS = "os^DvP<X>p*"
NOISE = "#999999"
INK = "#222222"
SEQUENTIAL = "cividis"
MAX_LEGEND_ENTRIES = 20

_GOLDEN = (5**0.5 - 1) / 2


def colors(labels: Any) -> Floats:
    """RGB, (..., 3), for component numbers of any shape. A colour never depends on K; -1 is grey."""
    labels = np.asarray(labels, dtype=np.int64)
    lap, place = np.divmod(np.arange(labels.max(initial=0) + 1), len(PALETTE))
    hues = to_rgba_array(PALETTE)[place, :3]
    # Each later lap of the palette is lighter or darker by an amount that never repeats.
    shift = ((lap * (1 - _GOLDEN) + 0.5) % 1 - 0.5)[:, None]
    shades = hues + shift * np.where(shift > 0, 1 - hues, hues)
    return np.vstack([shades, to_rgb(NOISE)])[labels]


def color(label: int) -> tuple[float, float, float]:
    """One component's colour."""
    red, green, blue = colors(label).tolist()
    return red, green, blue


def marker(label: int) -> str:
    """One component's marker, which tells it apart where colour cannot."""
    return "." if label < 0 else MARKERS[label % len(MARKERS)]


def name_of(label: int) -> str:
    """One component in words."""
    return "noise" if label < 0 else f"cluster {label}"


def plain(name: Any, width: int = 40) -> str:
    """A user's name as a label: `$` starts no formula, and past `width` its middle is left out."""
    text = " ".join(str(name).split())
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[len(text) - (width - 1) // 2 :]}"
    return text.replace("$", r"\$")


def figure(size: tuple[float, float] = (7.0, 4.8)) -> Figure:
    """An empty figure, `size` inches wide and high, that lays out its own panels."""
    return plt.figure(figsize=size, layout="constrained")


def axes(ax: Axes | None = None, size: tuple[float, float] = (7.0, 4.8)) -> Axes:
    """The caller's Axes as they are, or new ones in a figure of their own."""
    return tidy(figure(size).add_subplot()) if ax is None else ax


def panels(count: int, across: int) -> list[Axes]:
    """`count` small Axes in a new figure, with room for a legend beside them."""
    across = min(across, count)
    down = -(-count // across)
    whole = figure((3.2 * across + 1.6, 2.5 * down + 0.6))
    return [tidy(whole.add_subplot(down, across, place + 1)) for place in range(count)]


def tidy(ax: Axes) -> Axes:
    """Leave only the left and bottom edges of the frame."""
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def legend(
    on: Axes | Figure, labels: Iterable[int], title: str = "cluster", names: dict[int, str] | None = None
) -> None:
    """A key to the components, beside the data. Past 20, a key would help nobody and is left out."""
    named = {-1: "noise"} | (names or {})
    handles = [
        Line2D([], [], color=color(k), marker=marker(k), linestyle="", label=plain(named.get(k, str(k))))
        for k in sorted(labels, key=lambda k: (k < 0, k))
    ]
    if len(handles) <= MAX_LEGEND_ENTRIES:
        side_legend(on, handles, "class" if names else title)


def side_legend(on: Axes | Figure, handles: list[Any], title: str | None = None) -> None:
    """A legend to the right of a panel or a figure, where it hides nothing."""
    place: dict[str, Any] = (
        {"loc": "outside right upper"}
        if isinstance(on, Figure)
        else {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    )
    on.legend(handles=handles, title=title, frameon=False, fontsize="small", **place)


def save(plot: Any, path: Any) -> None:
    """Write the Axes or Figure that a plot returned to a file, and close it."""
    whole = plot.get_figure(root=True)
    try:
        whole.savefig(path, dpi=150)
    finally:
        plt.close(whole)
