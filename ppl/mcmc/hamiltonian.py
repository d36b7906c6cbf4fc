"""Hamiltonian kernels and the tuning of step sizes. The only module that knows BlackJAX."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from blackjax.adaptation.step_size import DualAveragingAdaptationState, dual_averaging_adaptation
from blackjax.mcmc import hmc, nuts

from ppl.mcmc.kernels import Info, Kernel, LogDensity, State

_QUARTER_TURN, _LONGEST, _MOST_STEPS = 1.75, 12.0, 100
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over the unit interval


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Nuts(Kernel):
    """The no-U-turn sampler."""

    acceptance: float = 0.8
    uses_gradient: ClassVar = True
    lockstep: ClassVar[bool] = False

    def first_step_size(self, size: int) -> float:
        return size**-0.25

    def init(self, position: Any, log_density: LogDensity) -> State:
        return State(*hmc.init(position, log_density))

    def step(
        self, key: Any, state: State, log_density: LogDensity, step_size: Any, iteration: Any
    ) -> tuple[State, Info]:
        unit = jnp.ones_like(state.position)
        moved, info = nuts.build_kernel()(key, hmc.HMCState(*state), _bounded(log_density), step_size, unit)
        return State(*moved), Info(info.acceptance_rate, info.is_divergent, info.num_integration_steps)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Leapfrog(Nuts):
    """Trajectories of a length that warm-up chooses. It varies between iterations, but not between chains."""

    duration: float = _QUARTER_TURN  # their mean length, in standard deviations
    steps: float = 8.0  # their mean number of steps
    lockstep: ClassVar = True

    def step(
        self, key: Any, state: State, log_density: LogDensity, step_size: Any, iteration: Any
    ) -> tuple[State, Info]:
        steps = jnp.maximum(1, jnp.round(self.steps * (0.5 + iteration * _GOLDEN % 1))).astype(int)
        unit = jnp.ones_like(state.position)
        moved, info = hmc.build_kernel()(key, hmc.HMCState(*state), _bounded(log_density), step_size, unit, steps)
        return State(*moved), Info(info.acceptance_rate, info.is_divergent, steps)

    def retuned(self, step_size: float, draws: Any) -> "Leapfrog":
        """Long enough for the slowest variable: after a time t its autocorrelation is about cos(t / its scale)."""
        duration = self.duration
        if draws is not None and (moved := (draws[:, 1:] != draws[:, :-1]).any(-1)).sum() > 50:
            centred = draws - draws.mean((0, 1))
            before, after = centred[:, :-1][moved], centred[:, 1:][moved]
            slowest = np.nanmax((before * after).sum(0) / (before**2).sum(0))
            slowest -= np.sqrt(2 * np.log(draws.shape[-1]) / len(before)) * (1 - slowest)  # it is the largest of many
            duration = _QUARTER_TURN * self.steps * step_size / np.arccos(np.clip(slowest, -0.5, 0.95))
        duration = float(np.clip(duration, _QUARTER_TURN, _LONGEST))
        return replace(self, duration=duration, steps=float(np.clip(duration / step_size, 1.5, _MOST_STEPS)))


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
