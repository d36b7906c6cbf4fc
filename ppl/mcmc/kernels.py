"""Kernels on a vector, for a density that is roughly a standard normal. Each is an `init` and a `step`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp

LogDensity = Callable[[Any], Any]


class State(NamedTuple):
    position: Any
    log_density: Any
    gradient: Any


class Info(NamedTuple):
    acceptance: Any
    divergent: Any = False
    evaluations: Any = 1


def accept(key: Any, log_ratio: Any) -> tuple[Any, Any]:
    """The Metropolis-Hastings decision, and its probability. NaN rejects."""
    log_ratio = jnp.where(jnp.isnan(log_ratio), -jnp.inf, log_ratio)
    return jnp.log(jax.random.uniform(key, jnp.shape(log_ratio))) < log_ratio, jnp.exp(jnp.minimum(log_ratio, 0))


class Kernel:
    uses_gradient: ClassVar[bool] = False
    lockstep: ClassVar[bool] = True  # whether a step costs every chain the same, so that vectorised ones never wait

    def retuned(self, step_size: float, draws: Any) -> "Kernel":
        """After a window of warm-up. `draws` are its packed values, if the metric that made them is final."""
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RandomWalk(Kernel):
    """Metropolis with Gaussian steps."""

    acceptance: float  # the rate that warm-up aims for

    def first_step_size(self, size: int) -> float:
        return 2.38 / size**0.5

    def init(self, position: Any, log_density: LogDensity) -> State:
        return State(position, log_density(position), jnp.zeros_like(position))

    def step(
        self, key: Any, state: State, log_density: LogDensity, step_size: Any, iteration: Any
    ) -> tuple[State, Info]:
        move_key, accept_key = jax.random.split(key)
        proposal = self.init(
            state.position + step_size * jax.random.normal(move_key, state.position.shape), log_density
        )
        log_ratio = jnp.where(proposal.log_density < jnp.inf, proposal.log_density - state.log_density, -jnp.inf)
        accepted, probability = accept(accept_key, log_ratio)
        return jax.tree.map(lambda new, old: jnp.where(accepted, new, old), proposal, state), Info(probability)


def random_walk(size: int) -> RandomWalk:
    """The best acceptance rate falls from 0.44 in one dimension towards 0.234."""
    return RandomWalk(0.234 + 0.206 / size)
