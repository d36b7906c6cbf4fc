"""The built-in handlers. Each public function here takes a model and returns a new one."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl.core.primitives import encode, with_data
from ppl.core.sites import Handler, ModelFunction, Site
from ppl.dist import ops
from ppl.errors import ModelError


class Trace(Handler):
    """Collect the sites, by name."""

    def __init__(self) -> None:
        self.sites: dict[str, Site] = {}

    def record(self, site: Site) -> None:
        if site.name in self.sites:
            raise ModelError(
                f"The name {site.name!r} is used for two sites; names must be unique. "
                f"In a loop, add the index: f'{site.name}_{{i}}'."
            )
        self.sites[site.name] = site


class Seed(Handler):
    """Draw every site that has no value yet."""

    def __init__(self, key: Any) -> None:
        self.key = jax.random.key(key) if np.ndim(key) == 0 and not ops.traced(key) else key

    def process(self, site: Site) -> Site:
        if site.value is not None:
            return site
        self.key, key = jax.random.split(self.key)
        return replace(site, value=site.distribution.expand(site.shape).sample(key))


class Override(Handler):
    """Apply `change(site, value)` to the named sites, all of which must exist."""

    def __init__(self, change: Callable[[Site, Any], Site], values: Mapping[str, Any]) -> None:
        self.change, self.values, self.seen = change, values, list[str]()

    def process(self, site: Site) -> Site:
        self.seen.append(site.name)
        return self.change(site, self.values[site.name]) if site.name in self.values else site

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)
        if error[0] is None and (unknown := [name for name in self.values if name not in self.seen]):
            raise ModelError(f"The model has no site {unknown[0]!r}. Its sites are {self.seen[:30]}.")


def trace(model: ModelFunction) -> Callable[..., dict[str, Site]]:
    """A function with the model's arguments that returns its sites, by name and in order."""

    @functools.wraps(model)
    def traced(*args: Any, **kwargs: Any) -> dict[str, Site]:
        with Trace() as handler:
            model(*args, **kwargs)
        return handler.sites

    return traced


def seed(model: ModelFunction, seed: Any) -> ModelFunction:
    """The model with its latents drawn from their priors. `seed` is an integer or a JAX key."""
    return _under(model, Seed, seed)


def substitute(model: ModelFunction, values: Mapping[str, Any]) -> ModelFunction:
    """The model with the named latents, or the missing entries of the named data, at `values`."""
    return _under(model, Override, _substitute, dict(values))


def condition(model: ModelFunction, values: Mapping[str, Any]) -> ModelFunction:
    """The model with the named sites observed, so that they inform their parents."""
    return _under(model, Override, _condition, dict(values))


def do(model: ModelFunction, values: Mapping[str, Any]) -> ModelFunction:
    """The model with the named sites set by intervention, which cuts them off from their parents."""
    return _under(model, Override, _do, dict(values))


def _under(model: ModelFunction, handler: Callable[..., Handler], *settings: Any) -> ModelFunction:
    """Wrap the model so that each call has a handler of its own."""

    @functools.wraps(model)
    def handled(*args: Any, **kwargs: Any) -> Any:
        with handler(*settings):
            return model(*args, **kwargs)

    return handled


def _substitute(site: Site, value: Any) -> Site:
    value = encode(site, value)
    if site.kind == "factor" or value.shape != _full_shape(site):
        raise ModelError(f"Site {site.name!r} has shape {_full_shape(site)}; give it a value of that shape.")
    if site.kind == "observed" and site.value is not None:
        value = ops.where(ops.isnan(site.value), value, site.value)
    return replace(site, value=value)


def _condition(site: Site, value: Any) -> Site:
    if site.distribution is None:
        raise ModelError(
            f"Site {site.name!r} has no distribution, so it cannot be conditioned on. "
            "Observe a noisy or discrete measurement of it, or set it with ppl.do."
        )
    return with_data(replace(site, shape=()) if site.kind == "observed" else site, value)


def _do(site: Site, value: Any) -> Site:
    value, shape = encode(site, value), _full_shape(site)
    if site.kind == "factor" or value.shape not in ((), shape):
        raise ModelError(f"Site {site.name!r} cannot be set to that value: give a number or an array of shape {shape}.")
    return Site(site.name, "deterministic", None, ops.broadcast_to(value, shape), shape, site.plates)


def _full_shape(site: Site) -> tuple[int, ...]:
    return site.shape + (site.distribution.event_shape if site.distribution is not None else ())
