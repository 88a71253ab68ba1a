"""Progress bars for long work."""

from typing import Any

from tqdm import tqdm


def progress(description: str, total: int | None = None, unit: str = "steps") -> Any:
    """A bar on stderr that appears after two seconds and clears itself; use it in a ``with``."""
    return tqdm(desc=description, total=total, unit=f" {unit}", delay=2, leave=False, mininterval=0.5)
