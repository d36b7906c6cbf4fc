"""The samplers that a user can ask for and configure."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.approx.optimise import check_optimizer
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


@dataclass(frozen=True, eq=False)
class Importance:
    """Importance sampling with Pareto smoothing, resampled to equal weight.

    `proposal` is `{name: distribution}`, in the model's own parameters; latents that it leaves out are drawn from
    their priors. Without it, a proposal is fitted to the posterior.
    """

    proposal: Mapping[str, Any] | None = None

    def __post_init__(self) -> None:
        _check_proposal(self)


@dataclass(frozen=True, eq=False)
class Rejection:
    """Independent draws from under an envelope: `log_bound` is at least the log joint minus the log proposal.

    `proposal` is `{name: distribution}`; latents that it leaves out are drawn from their priors. Without a
    `log_bound`, one is found by optimisation. A violated bound raises.
    """

    proposal: Mapping[str, Any] | None = None
    log_bound: float | None = None

    def __post_init__(self) -> None:
        _check_proposal(self)
        bound = np.asarray(0 if self.log_bound is None else self.log_bound)
        if bound.shape or bound.dtype.kind not in "iuf" or not np.isfinite(bound):
            raise ModelError(f"log_bound is {self.log_bound!r}. Pass one finite number, or leave it out.")


@dataclass(frozen=True, eq=False)
class Variational:
    """A Gaussian in unconstrained space that maximises the ELBO: by L-BFGS, or by any optax `optimizer`."""

    optimizer: Any = None

    def __post_init__(self) -> None:
        check_optimizer(self.optimizer)


Classic = Importance | Rejection | Variational
_CLASSIC = {"importance": Importance, "rejection": Rejection, "variational": Variational}


def is_classic(method: Any) -> bool:
    return isinstance(method, Classic) or (isinstance(method, str) and method in _CLASSIC)


def configured(method: str | Classic) -> Classic:
    return _CLASSIC[method]() if isinstance(method, str) else method


def described(method: str | Classic) -> tuple[str, str]:
    """A classic method's name, and what it does."""
    method = configured(method)
    if isinstance(method, Variational):
        return "variational", "A Gaussian in unconstrained space, fitted by maximising the evidence lower bound."
    if isinstance(method, Importance):
        source = "your proposal" if method.proposal else "Student-t distributions fitted to the posterior"
        return "importance", f"Importance sampling from {source}, Pareto-smoothed and resampled to equal weight."
    source = "your proposal" if method.proposal else "the prior"
    bound = "a bound found from the model" if method.log_bound is None else "your bound"
    return "rejection", f"Rejection sampling from {source}, under {bound}. The draws are independent."


def _check_proposal(method: Importance | Rejection) -> None:
    proposal = {} if method.proposal is None else method.proposal
    if not isinstance(proposal, Mapping) or not all(hasattr(d, "log_prob") for d in proposal.values()):
        raise ModelError(
            f"{type(method).__name__} takes a dict of distributions as its proposal. "
            "Pass one such as {'x': dist.Normal(0, 2)}."
        )
