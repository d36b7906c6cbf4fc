"""Cholesky factors of many matrices at once. Matrices are `(n, n, batch)`; right-hand sides are `(n, ..., batch)`."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ppl.dist import ops

UNROLLED = 5  # up to this size, arithmetic across the batch beats a library call for each matrix


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Cholesky:
    """The lower factor L: an array `(batch, n, n)`, or if it is small its rows as lists of arrays `(batch,)`."""

    lower: Any

    @staticmethod
    def of(matrix: Any) -> "Cholesky":
        if len(matrix) > UNROLLED:
            return Cholesky(ops.cholesky(ops.moveaxis(matrix, -1, 0)))
        rows: list[list[Any]] = []
        for i in range(len(matrix)):
            rows.append([])
            for j in range(i + 1):
                rest = matrix[i, j] - sum(a * b for a, b in zip(rows[i], rows[j]))
                rows[i].append(ops.sqrt(rest) if i == j else rest / rows[j][j])
        return Cholesky(rows)

    @property
    def diagonal(self) -> Any:
        """Shaped `(n, batch)`."""
        if isinstance(self.lower, list):
            return ops.stack([row[-1] for row in self.lower]) if self.lower else np.ones((0, 1))
        return ops.diagonal(self.lower, axis1=1, axis2=2).T

    def solve(self, b: Any, transposed: bool = False) -> Any:
        """The inverse of L, or of its transpose, times `b`."""
        n = len(b)
        if 0 in b.shape:
            return np.zeros(b.shape)
        if not isinstance(self.lower, list):
            x = ops.solve_triangular(self.lower, ops.moveaxis(b.reshape(n, -1, b.shape[-1]), -1, 0), trans=transposed)
            return ops.moveaxis(x, 0, -1).reshape(b.shape)
        found: dict[int, Any] = {}
        for i in reversed(range(n)) if transposed else range(n):
            known = sum(self.lower[max(i, j)][min(i, j)] * x for j, x in found.items())
            found[i] = (b[i] - known) * (1 / self.lower[i][i])
        return ops.stack([found[i] for i in range(n)])

    @property
    def array(self) -> Any:
        """L itself, shaped `(n, n, batch)`."""
        if not isinstance(self.lower, list):
            return ops.moveaxis(self.lower, 0, -1)
        rows = [ops.stack(row + [0 * row[0]] * (len(self.lower) - len(row))) for row in self.lower]
        return ops.stack(rows) if rows else np.zeros((0, 0, 1))
