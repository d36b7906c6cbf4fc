"""Footprints never miss a dependence, and evaluating many states at once changes no value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppl
from ppl import dist
from ppl.structure.footprints import footprint
from ppl.structure.graph import symbolic, value_of
from ppl.structure.tracing import trace_model
from ppl.structure.uniform import Stacked, Uniform

RNG = np.random.default_rng(0)
TABLE, ORDER, MASK = RNG.normal(size=(6, 6)), RNG.integers(6, size=6), RNG.random((6, 6)) < 0.5


def code(x):
    return (7 * jnp.abs(x)).astype(int) % 6


# Each keeps the shape (6, 6), which has more elements than a footprint has slots.
STEPS = {
    "sin": lambda x: jnp.sin(x) + TABLE,
    "transpose": lambda x: x.T,
    "flip": lambda x: x[::-1] - 2 * x,
    "roll": lambda x: jnp.roll(x, 2, 1),
    "rows": lambda x: x[ORDER],
    "cells": lambda x: x[ORDER[:, None], ORDER[::-1]],
    "reshape": lambda x: x.reshape(4, 9).T.reshape(6, 6),
    "mask": lambda x: jnp.where(MASK, x, 1.0),
    "either": lambda x: jnp.where(x > 0.5, x.T, TABLE),
    "pad": lambda x: jnp.pad(x[1:, :4], ((1, 0), (1, 1))),
    "join": lambda x: jnp.concatenate([x[:, 4:], TABLE[:, :1], x[:, :3]], 1),
    "stack": lambda x: jnp.stack([x[0], TABLE[1], *x[2:]], 1),
    "set": lambda x: x.at[2].set(x[:, 0]),
    "add_at": lambda x: x.at[ORDER].add(x),
    "sum": lambda x: x.sum(1, keepdims=True) + TABLE,
    "max": lambda x: x.max(0) * TABLE,
    "argmax": lambda x: x.argmax(1) + TABLE,
    "cumsum": lambda x: x.cumsum(1),
    "left": lambda x: TABLE @ x,
    "right": lambda x: x @ TABLE,
    "batched": lambda x: jnp.einsum("ij,ij->j", x, TABLE)[:, None] + TABLE,
    "lookup": lambda x: jnp.asarray(TABLE[0])[code(x)],
    "lookup_pair": lambda x: jnp.asarray(TABLE)[code(x), code(x.T)],
    "lookup_rows": lambda x: jnp.asarray(TABLE)[code(x[0])],
    "lookup_columns": lambda x: jnp.asarray(TABLE)[:, code(x[0])],
    "lookup_scalar": lambda x: jnp.asarray(TABLE)[code(x[1, 2])] + TABLE,
    "along": lambda x: jnp.take_along_axis(TABLE, code(x), 1),
    "self_lookup": lambda x: x[code(x[0])],
    "softplus": jax.nn.softplus,
    "one_hot": lambda x: jax.nn.one_hot(code(x[0]), 6),
}


def last_factor(steps, vectors):
    def model():
        x = ppl.sample("x", dist.Normal(0, 1), (6, 6))
        for step in steps:
            x = STEPS[step](x)
        ppl.observe("y", dist.MultivariateNormal(x, np.eye(6)) if vectors else dist.Normal(x, 1), TABLE)

    traced = trace_model(model, {})
    return traced, traced.factors[-1], traced.latents["x"].node


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from(list(STEPS)), min_size=1, max_size=3), st.booleans())
def test_a_changed_element_changes_only_the_terms_in_its_footprint(steps, vectors):
    with jax.enable_x64(True):
        model, factor, node = last_factor(steps, vectors)
        found, x = footprint(factor, node), np.random.default_rng(1).normal(size=(6, 6))
        before = factor.terms(model.scope({"x": x})).ravel()
        for element in range(36) if found is not None else ():
            after = factor.terms(model.scope({"x": x + 1.37 * (np.arange(36) == element).reshape(6, 6)})).ravel()
            assert np.all(np.isclose(before, after, rtol=1e-12) | (found == element).any(0))
        uniform = value_of(symbolic(lambda scope: Uniform(scope.use, {node: np.full((1, 1), 0.8)}).terms(factor)))
        np.testing.assert_allclose(uniform, factor.terms(model.scope({"x": np.full((6, 6), 0.8)})), rtol=1e-10)
        loc = factor.distribution.loc
        each = [model.scope({"x": value})(loc) for value in (x, -x)]
        np.testing.assert_allclose(Stacked({node: np.stack([x, -x])})(loc), each, rtol=1e-10)


@pytest.mark.parametrize("step", ["transpose", "cells", "mask", "join", "stack", "set", "lookup", "along", "softplus"])
def test_elementwise_uses_are_proved_so(step):
    with jax.enable_x64(True):
        assert len(footprint(*last_factor([step], False)[1:])) == 1
