"""One pool of threads for the package. Results never depend on how many there are."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_local = threading.local()
_cores = cache(cpu_count)


@cache
def _openmp() -> list[Any]:
    import sklearn  # noqa: F401 (it brings an OpenMP library, which holds the limit)

    return ThreadpoolController().select(user_api="openmp").lib_controllers


def thread_count() -> int:
    """Count the cores that may be used, within ``OMP_NUM_THREADS`` and threadpoolctl's limit."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    limits = [library.num_threads for library in _openmp()]
    return max(1, min([int(wanted) if wanted.isdecimal() else _cores(), *limits]))


@cache
def _pool(process: int, size: int) -> ThreadPoolExecutor:
    # Keyed by process, because a forked child inherits the pool without its threads.
    return ThreadPoolExecutor(size, thread_name_prefix="bayesmix")


def check_cancelled() -> None:
    """Stop a long task of `parallel_map` once another has failed or Ctrl-C was pressed."""
    stop = getattr(_local, "stop", None)
    if stop is not None and stop.is_set():
        raise CancelledError


@contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """Keep `parallel_map` on the calling thread, for work too small to repay waking another."""
    before = getattr(_local, "stop", None)
    _local.stop = before or (threading.Event() if wanted else None)
    try:
        yield
    finally:
        _local.stop = before


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Map `function` over `items` on the pool and the calling thread. Nested calls run serially."""
    if len(items) < 2 or getattr(_local, "stop", None) is not None or not (helpers := thread_count() - 1):
        return [function(item) for item in items]

    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))
    stop = threading.Event()

    def work() -> None:
        _local.stop = stop
        try:
            for index in waiting:
                check_cancelled()
                results[index] = function(items[index])
        except CancelledError:
            pass
        except BaseException:
            stop.set()
            raise
        finally:
            _local.stop = None

    pool = _pool(os.getpid(), helpers)
    futures = [pool.submit(work) for _ in range(min(helpers, len(items) - 1))]
    try:
        work()
        for future in futures:
            if not future.cancel():
                future.result()
    except BaseException:
        stop.set()
        wait([future for future in futures if not future.cancel()])
        raise
    return results
