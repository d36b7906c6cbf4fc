"""The options of a fit, checked once."""

import math
import numbers
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.core.primitives import encode
from ppl.core.sites import Site
from ppl.errors import ModelError
from ppl.structure.graph import inputs_of, value_of
from ppl.structure.model import Model


@dataclass(frozen=True)
class Settings:
    chains: int
    draws: int | None
    warmup: int | None
    seed: int
    min_ess: float
    inits: tuple[Mapping[str, np.ndarray], ...]  # one for each chain
    keep: list[str] | None

    def first_draws(self, costly: bool = False) -> int:
        """The length of each chain at the first check."""
        return self.draws or max(150, math.ceil(max(1200 if costly else 4000, 2.5 * self.min_ess) / self.chains))


def whole(name: str, value: Any, least: int) -> Any:
    """An option that is None or a whole number."""
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value % 1 != 0 or value < least:
        raise ModelError(f"{name} is {value!r}. Pass a whole number, {least} or more.")
    return int(value)  # type: ignore[call-overload]


def positive(name: str, value: Any) -> Any:
    if value is not None and not (isinstance(value, numbers.Real) and value > 0):  # type: ignore[operator]
        raise ModelError(f"{name} is {value!r}. Pass a positive number.")
    return value


def chosen_seed(seed: Any) -> int:
    return secrets.randbits(63) if seed is None else whole("seed", seed, 0)


def kept_names(model: Model, keep: Iterable[str] | None) -> list[str] | None:
    names = None if keep is None else [keep] if isinstance(keep, str) else list(keep)
    if unknown := [name for name in names or () if name not in model.outputs]:
        raise ModelError(f"keep names {unknown[0]!r}, which has no draws. Choose from {list(model.outputs)[:30]}.")
    return names


def chain_inits(model: Model, init: Mapping[str, Any] | None, chains: int) -> tuple[dict[str, np.ndarray], ...]:
    """Each chain's starting values. A value is for all chains, or has a leading axis with one for each."""
    if init is not None and not isinstance(init, Mapping):
        raise ModelError("init maps the names of latents to their starting values. Pass a dict.")
    values = {}
    for name, given in (init or {}).items():
        if name not in model.latents:
            raise ModelError(f"init names {name!r}, which is not a latent. The latents are {list(model.latents)[:30]}.")
        latent = model.latents[name]
        labelled = latent.prior.distribution if getattr(latent.prior.distribution, "labels", None) else None
        value, shape = np.asarray(encode(Site(name, "latent", labelled), given)), latent.node.shape
        if value.shape not in ((), shape, (chains, *shape)):
            raise ModelError(f"init gives {name!r} shape {value.shape}. Give it {shape}, or {(chains, *shape)}.")
        values[name] = np.broadcast_to(value, (chains, *shape))
        if not inputs_of(latent.support) and not np.all((support := value_of(latent.support)).contains(values[name])):
            raise ModelError(f"init puts {name!r} outside its support. Give it {support}.")
    return tuple({name: value[chain] for name, value in values.items()} for chain in range(chains))
