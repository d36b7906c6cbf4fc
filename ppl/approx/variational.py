"""The Gaussian that maximises the evidence lower bound (ELBO).

The expectation is over fixed draws, so the objective is smooth, L-BFGS applies, and the fit stops by itself
(Giordano, Ingram and Broderick 2024). The draws have exactly the right mean and covariance, which makes the fit
exact for a Gaussian target.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.metric import Metric, from_factor
from ppl.approx.optimise import follow, lbfgs
from ppl.dist import ops
from ppl.structure.staging import Staged
from ppl.target.target import Target

MOST_FULL = 100  # dimensions with a full covariance
_ROUNDS, _PAIRS = 5, 64


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Elbo:
    """A function of a shift, log scales and, if full, a strictly lower triangle, in the coordinates of `frame`."""

    evaluate: Staged
    frame: Metric
    noise: Any

    @property
    def size(self) -> int:
        return self.noise.shape[1]

    def spread(self, parameters: Any, noise: Any) -> Any:
        size, z = self.size, noise * ops.exp(parameters[self.size : 2 * self.size])
        if size > MOST_FULL or size == 1:
            return z
        index = np.zeros((size, size), int)
        index[np.tril_indices(size, -1)] = np.arange(2 * size, len(parameters))
        return z + noise @ (parameters[index] * (index > 0)).T

    def positions(self, parameters: Any) -> Any:
        return self.frame.position(parameters[: self.size] + self.spread(parameters, self.noise))

    def __call__(self, parameters: Any) -> Any:
        heights = jax.vmap(self.evaluate)(self.positions(parameters))[0]
        volume = ops.log(self.frame.scale).sum() + ops.log(self.frame.stretch).sum()
        return heights.mean() + parameters[self.size : 2 * self.size].sum() + volume

    def value_and_gradient(self, target: Target, parameters: np.ndarray) -> tuple[float, np.ndarray]:
        """Through the target's own compiled gradient, which saves compiling another."""
        heights, gradients = map(np.array, zip(*map(target.value_and_gradient, self.positions(parameters))))
        pulled, log_scales = self.frame.pull(gradients), parameters[self.size : 2 * self.size]
        parts = [pulled.mean(0), (pulled * self.noise).mean(0) * np.exp(log_scales) + 1]
        if self.size <= MOST_FULL:
            parts.append((pulled.T @ self.noise)[np.tril_indices(self.size, -1)] / len(pulled))
        return heights.mean() + log_scales.sum() + self.frame.log_volume, np.concatenate(parts)

    def gaussian(self, parameters: np.ndarray) -> Metric:
        frame, size = self.frame, self.size
        centre = frame.position(parameters[:size])
        if not frame.stretch.size and size > MOST_FULL:
            return replace(frame, centre=centre, scale=frame.scale * np.exp(parameters[size:]))
        return from_factor(centre, frame.step(self.spread(parameters, np.eye(size))).T)


def fit_gaussian(
    target: Target, guesses: Sequence[Metric], rng: np.random.Generator, clock: Clock, optimizer: Any = None
) -> Metric:
    """Start from the best of the guesses. Past `MOST_FULL` dimensions, only shift it and stretch its axes."""
    size = target.space.size
    full = size <= MOST_FULL
    noise = rng.standard_normal((max(_PAIRS, 2 * size) if full else _PAIRS // 2, size))
    noise = np.linalg.qr(noise)[0] * np.sqrt(len(noise)) if full else noise / np.sqrt((noise**2).mean(0))
    zero = np.zeros(size * (size + 3) // 2 if full else 2 * size)
    elbos = [_Elbo(target.evaluate, guess, np.concatenate([noise, -noise])) for guess in guesses]
    elbo = max(elbos, key=lambda elbo: elbo.value_and_gradient(target, zero)[0])

    def objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        return elbo.value_and_gradient(target, parameters)

    if optimizer is not None:
        return elbo.gaussian(follow(objective, zero, optimizer, elbo, clock))
    for _ in range(_ROUNDS):
        parameters, _, gradient = lbfgs(objective, Metric.identity(zero, 0), clock, tolerance=0.1)
        elbo = replace(elbo, frame=elbo.gaussian(parameters))
        if clock.expired or not np.abs(gradient).max() > 0.05:
            break
    return elbo.frame
