"""A disk cache for kernels that notices changes in their callees.

Numba stamps a cached function with its own file alone, although the machine code includes
everything that it calls. Here the stamp covers every package module that the file imports,
directly or not, and those of the classes whose methods it calls.
"""

import hashlib
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from numba.core import types
from numba.core.caching import FunctionCache

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^from (bayesmix[\w.]*) import (.*)", re.MULTILINE)


@cache
def _source(module: str) -> bytes:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py").read_bytes()


@cache
def _imports(module: str) -> list[str]:
    found = []
    for origin, names in _IMPORT.findall(_source(module).decode()):
        if _ROOT.joinpath(*origin.split(".")).is_dir():
            found += [f"{origin}.{name.split()[0]}" for name in names.split(",")]
        else:
            found.append(origin)
    return found


@cache
def source_stamp(module: str) -> str:
    """A hash of a package module and of all that it imports from the package."""
    reached, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        if name not in reached:
            reached.add(name)
            waiting += _imports(name)
    return hashlib.sha256(b"".join(map(_source, sorted(reached)))).hexdigest()


def _class_modules(arguments: Any) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, types.BaseNamedTuple):
            yield argument.instance_class.__module__


@cache
def _announce() -> None:
    print("bayesmix: compiling for this machine; later runs reuse the result.", file=sys.stderr)


class KernelCache(FunctionCache):
    """Numba's function cache, with the wider stamp and a notice before the first compilation."""

    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file._source_stamp = source_stamp(function.__module__)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        # Text, because reading an index of pickled types would import every class that it names.
        stamps = tuple(map(source_stamp, _class_modules(sig)))
        return super()._index_key(str(sig), codegen), stamps

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        found = super().load_overload(sig, target_context)
        if found is None:
            _announce()
        return found
