"""The samplers that a user can ask for and configure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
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


@dataclass(frozen=True)
class Gibbs:
    """A sweep over blocks of your choosing. Latents that it leaves out are handled automatically.

    Each key is a site's name or a tuple of names. Each value is `Metropolis(...)`, `HMC()`, or a function from a dict
    of the current values to the full conditional: a distribution, or for a tuple a dict of independent ones.
    """

    blocks: Mapping[str | tuple[str, ...], Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.blocks, Mapping):
            raise ModelError("Gibbs takes a dict from site names to kernels, such as {'mu': ppl.Metropolis()}.")
        for sites, kernel in self.blocks.items():
            if isinstance(kernel, type) or not (isinstance(kernel, Metropolis | HMC) or callable(kernel)):
                raise ModelError(
                    f"Gibbs has {kernel!r} for {sites!r}. Give ppl.Metropolis(), ppl.HMC(), or a function that "
                    "returns the full conditional."
                )
