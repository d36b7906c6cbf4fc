"""One JAX primitive with its parameters: hashable by what it computes, and runnable in NumPy or JAX."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from ppl.structure.numpy_rules import POINTWISE, RULES

CUSTOM_DERIVATIVES = ("custom_jvp_call", "custom_vjp_call")
# Closures that are new at every trace. They give derivatives only: the value is in `call_jaxpr`.
_DERIVATIVE_RULES = ("jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees")


class Operation:
    """A primitive, its parameters, and the types of its results."""

    def __init__(self, primitive: Primitive, parameters: dict[str, Any], results: Sequence[Any]) -> None:
        self.name, self.primitive, self.parameters = primitive.name, primitive, parameters
        self.dtypes = [result.dtype for result in results]

    def __call__(self, *operands: Any) -> list[Any]:
        """Stage the operation if an operand is traced; otherwise compute it now, and return NumPy arrays."""
        if any(isinstance(operand, jax.core.Tracer) for operand in operands):
            return self.bind(*operands)
        if self.name in CUSTOM_DERIVATIVES or self.name in CALLS:
            return _run(self.parameters[CALLS.get(self.name, "call_jaxpr")], operands)
        if self.name in RULES and not any(map(_is_key, operands)):
            with np.errstate(all="ignore"):
                results = RULES[self.name](*map(np.asarray, operands), **self.parameters)
                results = results if self.primitive.multiple_results else [results]
                return [np.asarray(result, dtype) for result, dtype in zip(results, self.dtypes)]
        with jax.core.eval_context():
            return [result if _is_key(result) else np.asarray(result) for result in _compiled(self, *operands)]

    def bind(self, *operands: Any) -> list[Any]:
        results = self.primitive.bind(*operands, **self.primitive.get_bind_params(self.parameters))
        return results if self.primitive.multiple_results else [results]

    @cached_property
    def pointwise(self) -> bool:
        """Whether each element of the result reads only the same element of each operand, after broadcasting."""
        if self.name in CUSTOM_DERIVATIVES or self.name in CALLS:
            body = _open(self.parameters[CALLS.get(self.name, "call_jaxpr")])
            return all(
                of(equation).pointwise or (equation.primitive.name == "broadcast_in_dim" and _keeps_axes(equation))
                for equation in body.eqns
            ) and not (body.constvars or len(body.outvars) > 1)
        return self.name in POINTWISE

    @cached_property
    def key(self) -> Hashable:
        return self.name, _frozen(self.parameters)

    def __hash__(self) -> int:
        return hash(self.key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Operation) and self.key == other.key


# Primitives that only call a jaxpr, with the parameter that holds it.
CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "remat2": "jaxpr"}

_compiled = jax.jit(Operation.bind, static_argnums=0)


def of(equation: Any) -> Operation:
    return Operation(equation.primitive, equation.params, [variable.aval for variable in equation.outvars])


def interpret(closed: Any, operands: Sequence[Any], constant: Any, apply: Any) -> list[Any]:
    """Walk a jaxpr, with `constant(value, aval)` for each constant and `apply(equation, inputs)` for each equation."""
    jaxpr = _open(closed)
    known = {v: constant(value, v.aval) for v, value in zip(jaxpr.constvars, getattr(closed, "consts", ()))}
    known.update(zip(jaxpr.invars, operands))

    def read(variable: Any) -> Any:
        return constant(variable.val, variable.aval) if isinstance(variable, Literal) else known[variable]

    for equation in jaxpr.eqns:
        known.update(zip(equation.outvars, apply(equation, [read(variable) for variable in equation.invars])))
    return [read(variable) for variable in jaxpr.outvars]


def concrete(value: Any, aval: Any) -> Any:
    """A constant of a jaxpr as a NumPy array of its declared type."""
    return value if _is_key(value) else np.asarray(value, aval.dtype)


def _run(closed: Any, operands: Sequence[Any]) -> list[Any]:
    return interpret(closed, operands, concrete, lambda equation, inputs: of(equation)(*inputs))


def _open(closed: Any) -> Any:
    return getattr(closed, "jaxpr", closed)


def _is_key(value: Any) -> bool:
    return isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)


def _keeps_axes(broadcast: Any) -> bool:
    """Whether a `broadcast_in_dim` aligns axes on the right, as NumPy's broadcasting does."""
    rank, kept = len(broadcast.params["shape"]), tuple(broadcast.params["broadcast_dimensions"])
    return kept == tuple(range(rank - len(kept), rank))


def _frozen(value: Any) -> Hashable:
    """A key that is equal for two parameters only if they mean the same."""
    if hasattr(_open(value), "eqns"):
        steps: list[Hashable] = []

        def step(equation: Any, inputs: list) -> list:
            steps.append((of(equation).key, tuple(inputs)))
            return [(len(steps), position) for position in range(len(equation.outvars))]

        inputs = [(position, v.aval.shape, v.aval.dtype) for position, v in enumerate(_open(value).invars)]
        outputs = interpret(value, inputs, lambda constant, aval: _frozen(concrete(constant, aval)), step)
        return tuple(inputs), tuple(steps), tuple(outputs)
    if isinstance(value, dict):
        return tuple((name, _frozen(item)) for name, item in value.items() if name not in _DERIVATIVE_RULES)
    if isinstance(value, tuple | list):
        return tuple(map(_frozen, value))
    if isinstance(value, np.ndarray | np.floating | float):
        return np.shape(value), np.asarray(value).dtype, np.asarray(value).tobytes()
    return value if isinstance(value, Hashable) else object()
