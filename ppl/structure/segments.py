"""Sums and look-ups by index, in whatever way is cheapest for an index that is known."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from ppl.dist import ops


def segment_sum(values: Any, index: Any, size: int, shape: tuple[int, ...]) -> Any:
    """For each number below `size`, the sum of the values whose index is that number. An index of -1 is dropped.

    `index` and the last axes of `values` broadcast to `shape`. Any axes of `values` before those are kept.
    """
    index = ops.reshape(index, (1,) * (len(shape) - np.ndim(index)) + np.shape(index))
    kept = np.shape(values)[: max(0, np.ndim(values) - len(shape))]
    shared = tuple(axis - len(shape) for axis, n in enumerate(shape) if index.shape[axis] != n)
    values = ops.broadcast_to(ops.floats(values), kept + shape)
    values = (values.sum(shared) if shared else values).reshape(*kept, index.size)
    index = index.ravel()
    if ops.traced(index):
        return _scattered(values, index, size)
    if np.array_equal(index, np.arange(size)):
        return values
    if not ops.traced(values):
        sums = [np.bincount(index + 1, row, size + 1)[1:] for row in values.reshape(math.prod(kept), index.size)]
        return np.asarray(sums, float).reshape(*kept, size)
    if np.bincount(index + 1)[1:].max(initial=0) * size > 4 * index.size + 64:
        return _scattered(values, index, size)
    table = members(index, size)  # gathering into a padded table is many times faster than scattering
    return ops.either(table >= 0, take(values, np.maximum(table, 0)), np.zeros((*kept, 1, size))).sum(-2)


def members(index: np.ndarray, size: int) -> np.ndarray:
    """A column for each number below `size`, of the places in the vector `index` that hold it, padded with -1."""
    counts = np.bincount(index + 1, minlength=size + 1)[1:]
    order = np.argsort(index, kind="stable")[index.size - counts.sum() :]
    table = np.full((counts.max(initial=0), size), -1)
    table[np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts), index[order]] = order
    return table


def take(values: Any, index: Any) -> Any:
    """`values[..., index]`, as a slice if it is one."""
    if not ops.traced(index) and index.size:
        first = int(index.flat[0])
        if first >= 0 and np.array_equal(index.ravel(), np.arange(first, first + index.size)):
            return values[..., first : first + index.size].reshape(values.shape[:-1] + index.shape)
    return (jnp.asarray(values) if ops.traced(index) else values)[..., index]


def _scattered(values: Any, index: Any, size: int) -> Any:
    return jnp.zeros((*values.shape[:-1], size + 1)).at[..., index + 1].add(values)[..., 1:]
