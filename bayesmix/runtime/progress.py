"""Progress bars for long work."""

import sys
from typing import Any

from tqdm import tqdm


class _NotebookBar(tqdm):
    """A bar in an output of its own, since a notebook keeps whatever is written to stderr.

    Jupyter can replace one output but not remove it, so a finished bar becomes a line with its time.
    """

    _output: Any = None

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        finished = msg == ""  # This is how tqdm erases a bar.
        line = f"{self.desc} took {self.format_dict['elapsed']:.0f} s." if finished else msg or str(self)
        text = {"text/plain": line}
        if self._output is None:
            self._output = sys.modules["IPython"].display.display(text, raw=True, display_id=True)
        else:
            self._output.update(text, raw=True)


def _in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


def progress(description: str, total: int | None = None, unit: str = "steps") -> Any:
    """Return a bar that appears after two seconds and goes when the work ends. Use it in a ``with``.

    It shows in a notebook, or on stderr if that is a terminal. A log gets nothing.
    """
    options: dict[str, Any] = {"unit": f" {unit}", "delay": 2, "leave": False, "mininterval": 0.5}
    if _in_notebook():
        return _NotebookBar(desc=description, total=total, ncols=90, **options)
    return tqdm(desc=description, total=total, disable=None, **options)
