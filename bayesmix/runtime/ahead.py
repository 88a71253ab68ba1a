"""Compiling on spare cores. Numba compiles on one thread, so child processes fill the cache beside it.

A child is a fresh interpreter that never imports the user's script. It is only a help: the parent
compiles whatever it does not find in the cache, and the cache's locks keep both from doing one job.
"""

import atexit
import os
import pickle
import pkgutil
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from bayesmix.runtime.cache import writable_folder
from bayesmix.runtime.threads import thread_count

# A function as "module:name", then its arguments.
type Job = tuple[Any, ...]

_planned: list[Callable[[], Sequence[Job]]] = []
_children: list[Popen[bytes]] = []


@contextmanager
def compiling_ahead(jobs: Callable[[], Sequence[Job]]) -> Iterator[None]:
    """Start these jobs on the spare cores as soon as the block has to compile anything."""
    _planned.append(jobs)
    try:
        yield
    finally:
        with suppress(ValueError):
            _planned.remove(jobs)


def start_planned() -> None:
    """Share out the jobs of the outermost `compiling_ahead`, unless children are at work already."""
    if not _planned or any(child.poll() is None for child in _children):
        return
    stop_children()
    jobs = _planned.pop(0)()
    if writable_folder() is None or getattr(sys, "frozen", False):
        return
    count = min(thread_count() - 1, len(jobs))
    variables = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
    for first in range(count):
        with suppress(OSError):
            command = [sys.executable, "-P", "-m", __name__]
            _children.append(child := Popen(command, 0, None, PIPE, DEVNULL, DEVNULL, env=variables))
            pickle.dump(jobs[first::count], child.stdin)  # type: ignore[arg-type]


@atexit.register
def stop_children() -> None:
    while _children:
        with _children.pop() as child:
            child.kill()


def _exit_with_parent() -> None:
    """The pipe closes when the parent ends, even if it is killed."""
    os.read(0, 1)
    os._exit(0)


if __name__ == "__main__":
    given = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for name, *arguments in given:
        pkgutil.resolve_name(name)(*arguments)
    os._exit(0)
