"""Telling whether two traces are of the same model, by their densities at one arbitrary point."""

import zlib
from typing import Any

import numpy as np

from ppl.structure.graph import Scope
from ppl.structure.model import Model

Fingerprint = dict[str, tuple[str, float]]


def terms(model: Model) -> list[np.ndarray]:
    """Each factor's log-density, at a point whose elements depend only on their site and their label or position."""
    scope = Scope()
    for name, latent in model.latents.items():
        support = scope(latent.support)
        shape = latent.node.shape if latent.discrete else latent.free_shape
        phase = np.full(shape, float(_number(name)))
        for axis, (index, labels) in enumerate(zip(np.indices(shape, sparse=True), model.labels[name])):
            named = labels is not None and name not in model.missing and len(labels) == index.size
            phase += (1.3 + axis) * (np.array(list(map(_number, labels or ())))[index] if named else index)
        if not latent.discrete:
            value = support.constrain(np.sin(phase))[0]
        elif hasattr(support, "low") and not latent.event_shape:
            value = np.clip(support.inside() + np.rint(2 * np.sin(phase)), support.low, support.high)
        else:
            value = support.inside(latent.event_shape)
        scope[latent.node] = np.broadcast_to(value, latent.node.shape)
    return [np.asarray(factor.terms(scope), float) for factor in model.factors]


def fingerprint(model: Model) -> Fingerprint:
    """Each site's family and shape, and a number that changes with its parameters."""
    found: Fingerprint = {}
    for factor, values in zip(model.factors, terms(model)):
        total = np.arcsinh(np.where(np.isfinite(values), values, 1e3)).sum() + found.get(factor.name, ("", 0))[1]
        family = "factor" if factor.distribution is None else type(factor.distribution).__name__
        found[factor.name] = f"{family} of shape {factor.shape}", float(total)
    return found


def difference(then: Fingerprint, now: Fingerprint) -> str:
    """The first way in which two models differ, as a clause; empty if there is none."""
    for name in then | now:
        (before, old), (after, new) = (side.get(name, ("absent", 0.0)) for side in (then, now))
        if before != after:
            return f"site {name!r} was {before} and is now {after}"
        if not np.isclose(old, new, rtol=1e-8, atol=1e-8):
            return f"site {name!r} has other parameters or data than it had"
    return ""


def _number(label: Any) -> int:
    return zlib.crc32(str(label).encode()) % 10007
