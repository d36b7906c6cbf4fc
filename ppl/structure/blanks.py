"""Telling a blank in the data from a NaN that the model made, and keeping blanks out of the arithmetic."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ppl.core.data import blank_hint
from ppl.errors import ModelError
from ppl.structure.graph import Node, Scope, constant, equations, substituted, value_of
from ppl.structure.model import Factor, Model

_NEED_POSITIVE = {"log", "log1p", "sqrt", "rsqrt", "pow", "asin", "acos"}


def check_missing(name: str, value: np.ndarray, arguments: Mapping[str, Any], invalid: bool) -> None:
    """Raise unless the NaN in an observed value are blanks of the data. `invalid` says that NumPy made some NaN."""
    given = [leaf for leaf in jax.tree.leaves(dict(arguments)) if isinstance(leaf, np.ndarray)]
    if any(np.may_share_memory(value, array) for array in given):
        return
    if invalid:
        raise _made(name, "an operation such as the log of a negative number")
    if 0 < sum(np.isnan(array).sum() for array in given if array.dtype.kind == "f") < np.isnan(value).sum():
        raise ModelError(
            f"The data of site {name!r} have more NaN than the data passed in, so the model has spread a blank. "
            "Use np.nanmean and np.nanstd in place of mean and std, or compute the column beforehand."
        )


def refuse_made_nan(name: str, node: Node, scope: Scope | None = None) -> None:
    """Raise if a NaN in `node` comes from a function applied outside its domain, rather than from a blank."""
    scope = scope or Scope()
    for equation in equations([node], lambda node: np.isnan(scope(node)).any()):
        operation = equation.operation.name
        if operation in _NEED_POSITIVE or (operation == "div" and not equation.results[0].inputs):
            finite = np.logical_and.reduce(np.broadcast_arrays(*map(np.isfinite, scope(equation.operands))))
            if np.any(finite & np.isnan(scope(equation.results[0]))):
                latents = sorted(equation.results[0].inputs)
                raise _made(name, f"{operation} outside its domain" + f", for some values of {latents}" * bool(latents))


def at_risk(factor: Factor) -> list[Node]:
    """The factor's parameters that apply a function with a limited domain to a latent."""
    return [
        node
        for node in jax.tree.leaves(factor)
        if any(step.operation.name in _NEED_POSITIVE for step in equations([node], lambda node: node.inputs))
    ]


def check_parameters(factor: Factor, scope: Scope, arguments: Mapping[str, Any]) -> None:
    """Raise if a blank or an undefined operation puts NaN in the factor at the values in `scope`."""
    for node in jax.tree.leaves(factor):
        if node.dtype.kind == "f" and np.isnan(scope(node)).any():
            refuse_made_nan(factor.name, node, scope)
            behind = equations([node], lambda node: np.isnan(scope(node)).any())
            sources = [node, *(operand for equation in behind for operand in equation.operands)]
            if any(not source.inputs and np.isnan(scope(source)).any() for source in sources):
                repair = blank_hint(arguments) or "Drop or fill in the blanks in what it is computed from."
                raise ModelError(
                    f"Site {factor.name!r} has NaN in a parameter. {repair} To infer a missing covariate, "
                    "give it a distribution: x = ppl.observe('x', ..., x)."
                )


def filled(model: Model, scope: Scope) -> Model:
    """Put numbers in the blanks that reach no factor, since a zero gradient times NaN is NaN all the same."""
    behind = equations(jax.tree.leaves(model.factors), lambda node: node.inputs)
    known = {node for equation in behind for node in equation.operands if not node.inputs}
    holes = [node for node in known if np.issubdtype(node.dtype, np.floating) and np.isnan(value_of(node)).any()]
    if not holes:
        return model
    factors = substituted(model.factors, {node: constant(_fill(value_of(node))) for node in holes})
    pairs = dict(zip(model.factors, factors))
    if not all(np.array_equal(old.terms(scope), new.terms(scope), equal_nan=True) for old, new in pairs.items()):
        return model  # the model looks for the blanks itself
    latents = {name: replace(latent, prior=pairs[latent.prior]) for name, latent in model.latents.items()}
    return replace(model, factors=factors, latents=latents)


def _fill(array: np.ndarray) -> np.ndarray:
    """Each blank takes the first number in its column."""
    blank = np.isnan(rows := np.atleast_1d(array))
    first = np.take_along_axis(rows, blank.argmin(0)[None], 0)
    return np.where(blank, np.nan_to_num(first, nan=1), rows).reshape(array.shape)


def _made(name: str, cause: str) -> ModelError:
    return ModelError(
        f"Site {name!r} gets a NaN that the model computed, from {cause}. Correct the data, "
        "or give the latent a prior that keeps the operation defined, such as HalfNormal or Truncated."
    )
