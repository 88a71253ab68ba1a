"""An array whose blocks of rows Dask makes when they are read. Importing this loads Dask."""

import re
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import batched, chain
from math import prod
from typing import Any
from uuid import uuid4

import dask.array as da
import numpy as np
from dask.callbacks import Callback
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef

from bayesmix.data.fingerprint import fingerprint
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import one_thread

# Results merge so many at a time, in a tree that depends on the blocks alone and so fixes every sum.
_FAN_IN = 32
# The inner tasks of Dask's shuffles of a frame: on disk, by tasks, and between workers.
_SHUFFLE = re.compile(r"zpartd-|group-\w*shuffle-|shuffle-transfer-|hash-join-transfer-")
_ROWS_WATCHED = 200
_PERSIST = (
    "Call persist() on the whole table before taking columns from it, or write it to Parquet and read that."
)


@dataclass(frozen=True, eq=False)
class Blocks:
    """A lazy array, held as one Dask task for each block of rows.

    Steps added by `map` are fused into the task that uses their result, so no intermediate block is
    kept.
    """

    graph: dict[Any, Any]
    recipes: Sequence[Any]
    lengths: Sequence[Any]  # NaN where the rows have not been counted.
    tail: tuple[int, ...] = ()  # The shape of a row.

    @classmethod
    def of(cls, X: Any, optimize: bool = True) -> "Blocks":
        """Wrap the blocks of a Dask array or frame, and refuse one whose rows come from a shuffle."""
        if isinstance(X, da.Array):
            if any(len(chunks) > 1 for chunks in X.chunks[1:]):
                X = X.rechunk({0: "auto" if X.shape[0] > 0 else None, 1: -1}, method="tasks")
            pieces, lengths = list(X.to_delayed(optimize).ravel()), X.chunks[0]
            # Optimising drops the futures of persisted blocks, which live only while something holds them.
            held = {key: value for key, value in X.dask.items() if isinstance(value, TaskRef)}
        else:
            pieces = X.to_delayed(optimize)
            lengths, held = (np.nan,) * len(pieces), {}
        graph = held | dict(pieces[0].dask)
        # Two readings can agree by luck, and each choice of columns is shuffled on its own.
        if any(_SHUFFLE.search(str(key)) for key in graph):
            raise ValueError(
                "These Dask rows come from a shuffle, such as merge, set_index or sort_values, which can "
                f"order them anew at each reading. Weights and labels would fall on other rows. {_PERSIST}"
            )
        return cls(graph, [TaskRef(piece.key) for piece in pieces], lengths)

    def __len__(self) -> int:
        return sum(self.lengths)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.tail

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise ValueError("This needs the rows in memory, but they are on Dask. Use a sample of them.")

    @property
    def starts(self) -> list[Any]:
        """The position of each block's first row."""
        return np.cumsum([0, *self.lengths[:-1]]).tolist()

    @cached_property
    def sums(self) -> Floats:
        """For weights: each block's sum, and its number of positive ones, (blocks, 2)."""
        return np.array(self.each(_sum_and_count, empty=True))

    def sum(self) -> float:
        return float(self.sums[:, 0].sum())

    def given(self, items: Sequence[Any]) -> "Blocks":
        """Wrap one small value for each block, so that it can be passed to `map` beside the rows."""
        return Blocks({}, items, self.lengths)

    def map(self, step: Callable[..., Any], *beside: "Blocks", tail: tuple[int, ...] = ()) -> "Blocks":
        """Apply `step` lazily to each block and to the matching blocks of `beside`."""
        graph = self.graph
        for other in beside:
            graph = graph if other.graph is graph or not other.graph else graph | other.graph
        arguments = zip(self.recipes, *(other.recipes for other in beside), strict=True)
        return Blocks(graph, [Task(None, step, *recipes) for recipes in arguments], self.lengths, tail)

    def counted(self, marks: Sequence["Mark"]) -> "Blocks":
        """Record the blocks' lengths, and check each block against its mark whenever it is read."""
        lengths = tuple(mark.length for mark in marks)
        return replace(self.map(_unchanged, self.given(marks), tail=self.tail), lengths=lengths)

    def cut_like(self, other: "Blocks") -> "Blocks":
        """Rechunk the rows to match the blocks of `other`. The lengths of both must be known."""
        starts, ends = np.array(self.starts), np.cumsum(self.lengths)
        recipes = []
        for start, length in zip(other.starts, other.lengths, strict=True):
            touched = np.flatnonzero((starts < start + length) & (ends > start)).tolist() or [0]
            first = start - int(starts[touched[0]])
            recipes.append(Task(None, _stretch, first, length, *(self.recipes[i] for i in touched)))
        return Blocks(self.graph, recipes, other.lengths, self.tail)

    def fold[R](
        self, task: Callable[..., R], merge: Callable[..., R], *beside: "Blocks", empty: bool = False
    ) -> R:
        """Map `task` over the blocks in one pass, and reduce the results in order with `merge`.

        Blocks without rows are skipped unless `empty` is set.
        """
        mapped, name = self.map(task, *beside), _new_name("read")
        level = [
            Task((name, 0, i), _alone, recipe)
            for i, recipe in enumerate(_deferred(mapped.recipes))
            if empty or self.lengths[i] != 0
        ]
        tasks, depth = {node.key: node for node in level}, 0
        reads = set(tasks)
        while len(level) > 1:
            depth += 1
            level = [
                Task((name, depth, i), merge, *(node.ref() for node in group))
                for i, group in enumerate(batched(level, _FAN_IN))
            ]
            tasks |= {node.key: node for node in level}
        # Only Dask's own threads call back. A cluster has its dashboard.
        with (
            progress("Reading", len(reads), "blocks") as bar,
            Callback(posttask=lambda key, *_: key in reads and bar.update()),
        ):
            return Delayed(level[0].key, mapped.graph | tasks).compute()

    def each[R](self, task: Callable[..., R], *beside: "Blocks", empty: bool = False) -> list[R]:
        """Map `task` over the blocks in one pass, and list the results."""
        return self.fold(partial(_listed, task), _chained, *beside, empty=empty)

    def lazy(self, like: Any) -> Any:
        """Convert the blocks to a Dask array or frame, with `like` as the example of their type."""
        name = _new_name("rows")
        is_array = isinstance(like, np.ndarray)
        keys = [(name, i, *(0,) * (like.ndim - 1) * is_array) for i in range(len(self.recipes))]
        tasks: dict[Any, Any] = {
            key: Task(key, _alone, recipe) for key, recipe in zip(keys, _deferred(self.recipes), strict=True)
        }
        graph = HighLevelGraph.from_collections(name, self.graph | tasks)
        if is_array:
            return da.Array(graph, name, (tuple(self.lengths), *zip(like.shape[1:])), meta=like[:0])
        import dask.dataframe as dd

        return dd.from_delayed([Delayed(key, graph, layer=name) for key in keys], like[:0], verify_meta=False)


@dataclass(frozen=True)
class Mark:
    """A block's length and a checksum of some of its rows, to detect a change between passes."""

    length: int
    checksum: int

    @classmethod
    def of(cls, block: Any) -> "Mark":
        rows = getattr(block, "iloc", block)[:: 1 + len(block) // _ROWS_WATCHED]
        try:
            # The last digits of computed values may differ between workers.
            digits, powers = np.frexp(np.asarray(rows, np.float64))
            checksum = fingerprint(np.ldexp(digits.round(9), powers))
        except (TypeError, ValueError):
            checksum = zlib.crc32(repr(np.asarray(rows).tolist()).encode())
        return cls(len(block), checksum)


def _new_name(kind: str) -> str:
    return f"bayesmix-{kind}-{uuid4().hex}"


def _deferred(recipes: Sequence[Task]) -> list[Task]:
    """Make each task return its last step uncalled, so that `_alone` can run it."""
    return [Task(None, partial, recipe.func, *recipe.args) for recipe in recipes]


def _alone[R](step: Callable[[], R]) -> R:
    """Run a step on one thread, since Dask already has a thread for each core."""
    with one_thread():
        return step()


def _listed[R](task: Callable[..., R], *blocks: Any) -> list[R]:
    return [task(*blocks)]


def _chained[R](*lists: list[R]) -> list[R]:
    return list(chain(*lists))


def _sum_and_count(weights: Floats) -> tuple[float, int]:
    return weights.sum(), int(np.count_nonzero(weights))


def _unchanged(block: Any, mark: Mark) -> Any:
    if Mark.of(block) != mark:
        now = "other values, or another order" if len(block) == mark.length else f"{len(block):,}"
        raise ValueError(
            f"A block that had {mark.length:,} rows now has {now}. The data must stay the same between "
            f"readings: leave the files alone, and give any random step a seed. {_PERSIST}"
        )
    return block


def _stretch(first: int, length: int, *pieces: Any) -> Any:
    if len(pieces) > 1:
        return np.concatenate(pieces)[first : first + length]
    return getattr(pieces[0], "iloc", pieces[0])[first : first + length]
