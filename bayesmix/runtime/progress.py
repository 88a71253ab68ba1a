"""Progress bars for long work."""

import sys
from typing import Any

from tqdm import tqdm


class _NotebookBar(tqdm):
    """A bar in an output of its own, since a notebook keeps whatever is written to stderr."""

    _output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        text = {"text/plain": str(self) if msg is None else msg}
        if self._output is None:
            self._output = sys.modules["IPython"].display.display(text, raw=True, display_id=True)
        else:
            self._output.update(text, raw=True)


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def progress(description: str, total: int | None = None, unit: str = "steps") -> Any:
    """A bar that appears after two seconds and clears itself; use it in a ``with``.

    It shows in a notebook, or on stderr if that is a terminal. A log gets nothing.
    """
    options: dict[str, Any] = {"unit": f" {unit}", "delay": 2, "leave": False, "mininterval": 0.5}
    if _in_notebook():
        return _NotebookBar(desc=description, total=total, ncols=90, **options)
    return tqdm(desc=description, total=total, disable=None, **options)
