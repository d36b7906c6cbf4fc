"""A mixture of multivariate Student-t distributions, in NumPy. Points are the columns of an array."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np


@dataclass(frozen=True, eq=False)
class Mixture:
    shares: np.ndarray  # (components,)
    centres: np.ndarray  # (components, size)
    factors: np.ndarray  # (components, size, size): each scale matrix is factor @ factor.T
    dfs: np.ndarray  # (components,)

    def __add__(self, other: "Mixture") -> "Mixture":
        return Mixture(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in self.__match_args__))

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        size, parts = self.centres.shape[1], []
        for count, centre, factor, df in zip(rng.multinomial(n, self.shares), self.centres, self.factors, self.dfs):
            noise = rng.standard_normal((size, count))
            noise *= np.sqrt(df / 2 / rng.standard_gamma(df / 2, count))
            parts.append(factor @ noise + centre[:, None])
        return np.concatenate(parts, 1).take(rng.permutation(n), 1)

    def log_density(self, points: np.ndarray) -> np.ndarray:
        terms = self._terms(self._distances(points))
        peak = terms.max(0)
        terms -= peak
        return peak + np.log(np.exp(terms, out=terms).sum(0))

    def refitted(self, points: np.ndarray, weights: np.ndarray, steps: int) -> "Mixture":
        """After some steps of expectation-maximisation on weighted points. Few points move a component little."""
        mixture, size = self, len(points)
        weights = weights * weights.sum() / (weights @ weights)  # they now sum to their effective number
        inertia = 2.0 * size + 4
        for _ in range(steps):
            distances = mixture._distances(points)
            terms = mixture._terms(distances)
            claims = np.exp(terms - terms.max(0))
            claims *= weights / claims.sum(0)
            pulls = claims * (self.dfs[:, None] + size) / (self.dfs[:, None] + distances)
            counts = claims.sum(1) + inertia
            centres = (pulls @ points.T + inertia * self.centres) / (pulls.sum(1) + inertia)[:, None]
            factors = []
            for centre, pull, count, factor in zip(centres, pulls, counts, self.factors):
                offsets = points - centre[:, None]
                matrix = ((offsets * pull) @ offsets.T + inertia * factor @ factor.T) / count
                factors.append(np.linalg.cholesky(_shrunk(matrix, count)))
            mixture = Mixture(counts / counts.sum(), centres, np.array(factors), self.dfs)
        return mixture

    @cached_property
    def _inverses(self) -> np.ndarray:
        return np.linalg.inv(self.factors)

    @cached_property
    def _constants(self) -> np.ndarray:
        size = self.centres.shape[1]
        gammas = [math.lgamma((df + size) / 2) - math.lgamma(df / 2) for df in self.dfs]
        return np.log(self.shares) + gammas - size / 2 * np.log(np.pi * self.dfs) - np.linalg.slogdet(self.factors)[1]

    def _distances(self, points: np.ndarray) -> np.ndarray:
        """Squared, from each component to each point."""
        components, size = self.centres.shape
        z = (self._inverses.reshape(-1, size) @ points).reshape(components, size, -1)
        z -= self._inverses @ self.centres[..., None]
        return np.einsum("kdn,kdn->kn", z, z)

    def _terms(self, distances: np.ndarray) -> np.ndarray:
        dfs = self.dfs[:, None]
        terms = np.log(distances * (1 / dfs) + 1)
        terms *= -(dfs + self.centres.shape[1]) / 2
        terms += self._constants[:, None]
        return terms


@dataclass(frozen=True, eq=False)
class Product:
    """One mixture for the first coordinates, and another for what a linear function of those leaves of the others."""

    head: Mixture
    tail: Mixture
    slope: np.ndarray

    def sample(self, rng: np.random.Generator, n: int) -> np.ndarray:
        head = self.head.sample(rng, n)
        return np.concatenate([head, self.tail.sample(rng, n) + self.slope @ head])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        head, tail = np.split(points, [self.slope.shape[1]])
        return self.head.log_density(head) + self.tail.log_density(tail - self.slope @ head)


def _shrunk(matrix: np.ndarray, count: float) -> np.ndarray:
    """Without the share of its correlations that `count` draws would give by chance (James and Stein)."""
    diagonal, size = np.diag(matrix), len(matrix)
    squares = (matrix**2 / np.outer(diagonal, diagonal)).sum() - size
    kept = 1.0 if size < 4 else max(0.0, 1 - size * (size - 1) / count / max(squares, 1e-300))
    return kept * matrix + (1 - kept) * np.diag(diagonal)
