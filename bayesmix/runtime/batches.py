"""Run tasks in lockstep, so that their requests for one slow operation are served in a single batch."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from typing import Any

_local = threading.local()

type Serve = Callable[[list[Any]], list[Any]]


def ask(serve: Serve, request: Any) -> Any:
    """Return the answer to one request. Inside `in_step`, wait until it is served with the others."""
    if not hasattr(_local, "post"):
        return serve([request])[0]
    answer: Future[Any] = Future()
    _local.post(request, answer)
    return answer.result()


def in_step[T, R](function: Callable[[T], R], items: Sequence[T], serve: Serve) -> list[R]:
    """Map `function` over `items`, calling `serve` once each time that every task is waiting in `ask`.

    Each task has a thread to keep its place in. `serve` runs on the caller's, which gets Ctrl-C.
    """
    if len(items) < 2 or hasattr(_local, "post"):
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    inbox: SimpleQueue[tuple[int, Any, Future[Any] | None]] = SimpleQueue()
    unanswered: set[Future[Any]] = set()
    stopped = threading.Event()

    def work(index: int) -> None:
        def post(request: Any, answer: Future[Any]) -> None:
            unanswered.add(answer)
            if stopped.is_set():
                raise CancelledError
            inbox.put((index, request, answer))

        _local.post = post
        try:
            results[index] = function(items[index])
            inbox.put((index, None, None))
        except BaseException as error:
            inbox.put((index, error, None))

    try:
        for index in range(len(items)):
            threading.Thread(target=work, args=(index,), name="bayesmix-step", daemon=True).start()
        running = len(items)
        while running:
            waiting = []
            for _, content, answer in sorted(inbox.get() for _ in range(running)):
                if answer is not None:
                    waiting.append((content, answer))
                elif content is not None:
                    raise content
            running = len(waiting)
            served = serve([request for request, _ in waiting]) if waiting else []
            for (_, answer), result in zip(waiting, served, strict=True):
                unanswered.discard(answer)
                answer.set_result(result)
    finally:
        stopped.set()
        for answer in unanswered.copy():
            answer.cancel()
    return results
