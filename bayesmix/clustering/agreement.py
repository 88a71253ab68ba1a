"""How alike two partitions of weighted rows are."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from bayesmix.runtime.arrays import Floats, Ints


def overlaps(first: Sequence[Ints], second: Sequence[Ints], weights: Floats) -> Floats:
    """For every pair of partitions, the share of the rows in each pair of clusters: (.., .., K, L)."""
    left, right = _indicators(first), _indicators(second)
    left *= (weights / weights.sum()).astype(np.float32)
    table = left.reshape(-1, len(weights)) @ right.reshape(-1, len(weights)).T
    return table.reshape(*left.shape[:2], *right.shape[:2]).transpose(0, 2, 1, 3).astype(np.float64)


def _indicators(partitions: Sequence[Ints]) -> Floats:
    labels = np.array(partitions, np.int16)
    return (labels[:, None] == np.arange(labels.max() + 1, dtype=labels.dtype)[:, None]).astype(np.float32)


def jaccard(tables: Floats) -> Floats:
    """For each cluster of the first partition, (..., K), the Jaccard index of its best match."""
    unions = tables.sum(axis=-1, keepdims=True) + tables.sum(axis=-2, keepdims=True) - tables
    return (tables / unions.clip(1e-300)).max(axis=-1)


def adjusted_rand(tables: Floats) -> Floats:
    """The adjusted Rand index of each table, for many rows. Two single clusters agree fully."""
    both = (tables**2).sum(axis=(-2, -1))
    first, second = (tables.sum(axis=-1) ** 2).sum(axis=-1), (tables.sum(axis=-2) ** 2).sum(axis=-1)
    most = (first + second) / 2 - first * second
    return np.where(most > 1e-5, (both - first * second) / most.clip(1e-5), 1.0)


def translation(table: Floats) -> Floats:
    """How each cluster of one partition is shared among those of another, given their overlaps, (K, L).

    Clusters are paired off. One that is left over goes with the cluster that holds most of it, so a
    cluster that covers several of the other partition is shared among them by their sizes.
    """
    links = np.zeros(table.shape, bool)
    links[linear_sum_assignment(table, maximize=True)] = True
    rows, columns = np.flatnonzero(~links.any(axis=1)), np.flatnonzero(~links.any(axis=0))
    links[rows, table.argmax(axis=1)[rows]] = links[table.argmax(axis=0)[columns], columns] = True
    shares = links * (table + 1e-12)
    return shares / shares.sum(axis=1, keepdims=True)
