"""The samplers that a user can ask for and configure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ppl.errors import ModelError


@dataclass(frozen=True)
class Metropolis:
    """Metropolis-Hastings: an adaptive random walk, or with a `proposal` of your own.

    `proposal` maps a dict of the current values to `{name: distribution}`, in the model's own parameters. It need
    not be symmetric: the Hastings ratio is worked out. Latents that it leaves out take a random walk.
    """

    proposal: Callable[[Mapping[str, Any]], Any] | None = None

    def __post_init__(self) -> None:
        if self.proposal is not None and not callable(self.proposal):
            raise ModelError(
                "Metropolis takes a function as its proposal, such as lambda now: {'x': dist.Normal(now['x'], 0.5)}."
            )


@dataclass(frozen=True)
class HMC:
    """Hamiltonian Monte Carlo, with the no-U-turn sampler."""
