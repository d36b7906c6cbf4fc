"""Splitting a sparse system's columns into many small independent groups and a few that tie them together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ppl.exact.rows import Rows
from ppl.structure.graph import value_of

_MOST_CUTS, _MOST_PASSES = 8, 16


@dataclass(frozen=True, eq=False)
class Layout:
    """Each column's group, or -1 if it is a global one, and its place in that group or among the globals."""

    group: np.ndarray
    slot: np.ndarray

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """The size of the largest group, the number of groups, and the number of globals."""
        local = self.group >= 0
        return int(self.slot[local].max(initial=-1)) + 1, int(self.group.max(initial=-1)) + 1, int((~local).sum())

    @cached_property
    def place(self) -> np.ndarray:
        """Each column's place in a `(size, groups)` array followed by the globals."""
        size, groups, _ = self.shape
        return np.where(self.group >= 0, self.slot * groups + self.group, size * groups + self.slot)

    @property
    def cost(self) -> float:
        """The arithmetic in one factorisation."""
        size, groups, globals_ = self.shape
        return groups * size * (size + globals_) ** 2 + globals_**3 / 3


def choose_layout(systems: Sequence[Rows], sizes: Sequence[int]) -> Layout:
    """The cheapest way found to group the columns, whose latents have these sizes. The rows are made of nodes."""
    total = sum(sizes)
    best = _layout(np.full(total, -1))
    if any(rows.columns.inputs for rows in systems):  # other latents choose the columns
        apart = all(rows.columns.shape[0] + rows.shared.size <= 1 for rows in systems)
        return _layout(np.arange(total)) if apart else best
    patterns = [(value_of(rows.shared), value_of(rows.columns)) for rows in systems]
    uses = np.zeros(total + 1)
    for shared, columns in patterns:
        uses[shared] += columns.shape[1]
        np.add.at(uses, columns.ravel(), 1)
    # The latents whose elements are in the fewest rows are the likeliest to fall apart into groups.
    owner = np.repeat(np.arange(len(sizes)), sizes)
    busy = (np.bincount(owner, uses[:-1], len(sizes)) / np.maximum(sizes, 1))[owner]
    cuts = np.unique(busy)
    for cut in cuts[np.unique(np.linspace(0, len(cuts) - 1, _MOST_CUTS).round().astype(int))]:
        if (labels := _components(patterns, busy <= cut)) is not None:
            best = min(best, _layout(labels), key=lambda layout: layout.cost)
    return best


def _components(patterns: Sequence[tuple[np.ndarray, np.ndarray]], local: np.ndarray) -> np.ndarray | None:
    """A label for each local column, equal for those that rows connect; None if long paths connect them."""
    total, local = len(local), np.append(local, False)
    edges = [np.zeros((2, 0), int)]
    for shared, columns in patterns:
        shared, columns = shared[local[shared]], np.where(local[columns], columns, -1)
        hub = np.maximum(columns.max(0, initial=-1), shared.max(initial=-1))
        edges += [np.stack([slot, hub])[:, (slot >= 0) & (slot != hub)] for slot in columns]
        if len(shared):
            ends = np.union1d(shared, hub)
            edges.append(np.stack([ends, np.full(len(ends), shared[0])]))
    (left, right), labels = np.concatenate(edges, 1), np.arange(total)
    for _ in range(_MOST_PASSES):
        if np.array_equal(labels[left], labels[right]):
            return np.where(local[:-1], labels, -1)
        np.minimum.at(labels, left, labels[right])
        np.minimum.at(labels, right, labels[left])
        labels = labels[labels]
    return None


def _layout(labels: np.ndarray) -> Layout:
    values, group, counts = np.unique(labels, return_inverse=True, return_counts=True)
    slot = np.empty(len(labels), int)
    slot[np.argsort(group, kind="stable")] = np.arange(len(labels)) - np.repeat(np.cumsum(counts) - counts, counts)
    return Layout(group - np.sum(values < 0), slot)
