"""Hamiltonian kernels and the tuning of step sizes. The only module that knows BlackJAX."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from blackjax.mcmc import hmc, nuts

from ppl.mcmc.kernels import Info, LogDensity, State


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Nuts:
    """The no-U-turn sampler."""

    acceptance: float = 0.8
    uses_gradient: ClassVar = True
    lockstep: ClassVar = False

    def first_step_size(self, size: int) -> float:
        return size**-0.25

    def init(self, position: Any, log_density: LogDensity) -> State:
        return State(*hmc.init(position, log_density))

    def step(self, key: Any, state: State, log_density: LogDensity, step_size: Any) -> tuple[State, Info]:
        unit = jnp.ones_like(state.position)
        moved, info = nuts.build_kernel()(key, hmc.HMCState(*state), _bounded(log_density), step_size, unit)
        return State(*moved), Info(info.acceptance_rate, info.is_divergent, info.num_integration_steps)


def _bounded(log_density: LogDensity) -> LogDensity:
    """A density that has overflowed counts as zero, or a chain would jump there and stay."""

    def bounded(position: Any) -> Any:
        value = log_density(position)
        return jnp.where(value < jnp.inf, value, -jnp.inf)

    return bounded


def start_tuning(step_sizes: np.ndarray) -> Any:
    """The state of dual averaging, for an array of step sizes."""
    log = np.log(step_sizes)
    return DualAveragingAdaptationState(log, log, np.ones(log.shape, int), np.zeros_like(log), log)


def tune(tuning: Any, acceptance: Any, wanted: Any) -> Any:
    return dual_averaging_adaptation(wanted, gamma=0.1)[1](tuning, acceptance)
