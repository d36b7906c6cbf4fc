"""An affine change of coordinates under which a posterior looks like a standard normal."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

_MOST_DRAWS = 250  # used to estimate a metric of low rank


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Metric:
    """position = centre + scale * S z, where S stretches each column of the orthonormal `basis` and nothing else.

    Every method works along the last axis.
    """

    centre: Any
    scale: Any
    basis: Any
    stretch: Any

    @staticmethod
    def identity(centre: np.ndarray, rank: int) -> "Metric":
        return Metric(centre, np.ones(len(centre)), np.eye(len(centre), rank), np.ones(rank))

    def position(self, z: Any) -> Any:
        return self.centre + self.step(z)

    def step(self, z: Any) -> Any:
        return self.scale * self._stretched(z, self.stretch)

    def whiten(self, position: Any) -> Any:
        return self._stretched((position - self.centre) / self.scale, 1 / self.stretch)

    def pull(self, gradient: Any) -> Any:
        """A gradient with respect to the position, as one with respect to z."""
        return self._stretched(gradient * self.scale, self.stretch)

    def push(self, gradient: Any) -> Any:
        """The inverse of `pull`."""
        return self._stretched(gradient, 1 / self.stretch) / self.scale

    def _stretched(self, z: Any, by: Any) -> Any:
        return z + ((z @ self.basis) * (by - 1)) @ self.basis.T

    @property
    def log_volume(self) -> float:
        return np.log(self.scale).sum() + np.log(self.stretch).sum()

    def truncated(self, rank: int) -> "Metric":
        """With only the `rank` directions that are stretched or squeezed most."""
        keep = np.argsort(-np.abs(np.log(self.stretch)))[:rank]
        spare = rank - len(keep)
        basis = np.pad(self.basis[:, keep], [(0, 0), (0, spare)])
        return replace(self, basis=basis, stretch=np.pad(self.stretch[keep], (0, spare), constant_values=1))


def from_factor(centre: np.ndarray, factor: np.ndarray) -> Metric:
    """The metric of a normal distribution with covariance `factor @ factor.T`."""
    scale = np.linalg.norm(factor, axis=1)
    basis, stretch, _ = np.linalg.svd(factor / scale[:, None], full_matrices=False)
    stretch = np.maximum(stretch, 1e-12)
    typical = np.median(stretch)  # left to the scale, so that truncation loses least
    return Metric(centre, scale * typical, basis, stretch / typical)


def from_draws(positions: np.ndarray, gradients: np.ndarray | None, previous: Metric) -> Metric:
    """The metric that fits warm-up draws, of the rank of the `previous` one.

    With gradients it minimises the Fisher divergence, as nutpie does: it is the geometric mean of
    the draws' covariance and the inverse of the gradients'. That is exact for a normal target from very few draws.
    """
    (n, size), rank = positions.shape, len(previous.stretch)
    centre, spread = positions.mean(0), positions.std(0)
    scale = spread if gradients is None else np.sqrt(spread / gradients.std(0))
    scale = np.where(np.isfinite(scale) & (scale > 0), scale, np.where(spread > 0, spread, previous.scale))
    rows = slice(None, None, 1 if size <= 2 * _MOST_DRAWS else -(-n // _MOST_DRAWS))
    x = (positions[rows] - centre) / scale
    g = x if gradients is None else (gradients[rows] - gradients.mean(0)) * scale
    if not (np.isfinite(x).all() and np.isfinite(g).all()):
        return previous
    span = np.linalg.qr(np.concatenate([x, g]).T)[0] if size > 2 * len(x) else np.eye(size)
    distinct = len(np.unique(x[:, 0]))
    ridge = (1e-10 if distinct > 5 * size else 0.1) if gradients is not None else min(1, 0.01 * size / distinct)
    of_x, of_g = ((y @ span).T @ (y @ span) / len(y) + ridge * np.eye(span.shape[1]) for y in (x, g))
    if gradients is not None:
        root, inverse_root = _power(of_g, 0.5), _power(of_g, -0.5)
        of_x = inverse_root @ _power(root @ of_x @ root, 0.5) @ inverse_root
    variances, basis = np.linalg.eigh(of_x)
    stretch = np.sqrt(np.clip(variances, 1e-12, 1e12))
    noise = np.sqrt(size / distinct)  # what chance alone would do to the logarithm of a stretch
    stretch = np.where(np.abs(np.log(stretch)) > min(noise, 0.4), stretch, 1.0)
    return Metric(centre, scale, span @ basis, stretch).truncated(rank)


def _power(matrix: np.ndarray, exponent: float) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 1e-16 * values[-1]) ** exponent) @ vectors.T
