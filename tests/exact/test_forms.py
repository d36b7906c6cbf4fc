"""Every form that is claimed for a random expression is checked against the expression's value."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ppl.structure.forms import Forms, Unproved
from ppl.structure.graph import Scope, record, symbolic, variable

TABLE = np.array([[0.5, 2.0, 1.5], [3.0, 0.25, 1.0], [1.25, 0.75, 4.0]])
MASK = np.array([[True, False, True], [False, False, False], [True, True, True]])
ROWS, EYE = np.array([2, 0, 2]), np.eye(3)


@jax.custom_jvp
def flat_square(x):
    return x * x


flat_square.defjvp(lambda primals, tangents: (flat_square(*primals), tangents[0]))

# Every expression is 3 by 3. x and y are the sources; w is another latent, z an index and b is 0 or 1.
LEAVES = {
    "x": lambda v: v["x"],
    "y across": lambda v: jnp.broadcast_to(v["y"], (3, 3)),
    "y down": lambda v: v["y"][:, None] * TABLE,
    "one y": lambda v: jnp.full((3, 3), v["y"][1]),
    "w": lambda v: v["w"],
    "table": lambda v: jnp.asarray(TABLE),
}
LINEAR = {
    "transpose": lambda a, v: a.T,
    "flip": lambda a, v: a[::-1, ::-1],
    "roll": lambda a, v: jnp.roll(a, 2),
    "rows": lambda a, v: a[ROWS],
    "cells": lambda a, v: a[ROWS[:, None], np.array([-1, 0, 0])],
    "take": lambda a, v: jnp.take(a, ROWS, axis=1),
    "pad": lambda a, v: jnp.pad(a[1:, :2], ((0, 1), (1, 0)), constant_values=2.0),
    "tile": lambda a, v: jnp.tile(a[1], (3, 1)),
    "unstack": lambda a, v: jnp.stack(list(a)[::-1], 1),
    "split": lambda a, v: jnp.concatenate(jnp.split(a, [1])[::-1]),
    "diagonal": lambda a, v: jnp.diag(a[ROWS, ROWS]),
    "tril": lambda a, v: jnp.tril(a),
    "rows by z": lambda a, v: a[v["z"]],
    "row by z": lambda a, v: jnp.broadcast_to(a[v["z"][0]], (3, 3)),
    "where b": lambda a, v: jnp.where(v["b"], a, 0.5),
    "times b": lambda a, v: a * v["b"],
    "negate": lambda a, v: -a,
    "complement": lambda a, v: 1 - a,
    "scale": lambda a, v: 2.5 * a / TABLE[0],
    "zeros": lambda a, v: a * EYE,
    "times w": lambda a, v: v["w"] * a,
    "over w": lambda a, v: a / v["w"][0, 0],
    "stop": lambda a, v: jax.lax.stop_gradient(a),
    "sum": lambda a, v: a.sum(0) + 0 * TABLE,
    "mean": lambda a, v: jnp.broadcast_to(a.mean(1, keepdims=True), (3, 3)),
    "total": lambda a, v: TABLE * a.sum(),
    "cumsum": lambda a, v: jnp.cumsum(a, 1),
    "backwards": lambda a, v: jax.lax.cumsum(a, 0, reverse=True),
    "left": lambda a, v: TABLE @ a,
    "right": lambda a, v: a @ v["w"],
    "batched": lambda a, v: jnp.einsum("ij,ijk->ki", a, TABLE[:, None] * TABLE),
    "segments": lambda a, v: jax.ops.segment_sum(a, ROWS, 3),
    "dropped": lambda a, v: jax.ops.segment_sum(a, np.array([5, 1, 0]), 3),
}
POWERS = {
    "sqrt": lambda a, v: jnp.sqrt(a),
    "rsqrt": lambda a, v: jax.lax.rsqrt(a),
    "square": lambda a, v: jnp.square(a),
    "self": lambda a, v: a * a,
    "cube": lambda a, v: a**3,
    "root": lambda a, v: a**-0.5,
    "reciprocal": lambda a, v: 2 / a,
}
TRAPS = {
    "floor": lambda a, v: a + jnp.floor(a),
    "step": lambda a, v: a + jnp.where(a > 9, 1.0, 0.0),
    "clip": lambda a, v: jnp.clip(a, -50, 50),
    "abs": lambda a, v: abs(a),
    "relu": lambda a, v: jax.nn.relu(a),
    "custom": lambda a, v: flat_square(a),
    "stopped square": lambda a, v: a * jax.lax.stop_gradient(a),
    "sort": lambda a, v: jnp.sort(a),
    "max": lambda a, v: a - a.max(0),
    "integer": lambda a, v: a.astype(int) * 1.0,
    "narrow": lambda a, v: a.astype(jnp.float16).astype(float),
    "exponent": lambda a, v: 2.0**a,
    "powers": lambda a, v: a**TABLE,
    "power w": lambda a, v: a ** v["w"][0, 0],
    "own index": lambda a, v: a[jnp.argmax(a, 0)],
    "fill": lambda a, v: jnp.take(a, np.array([0, 7, 1]), axis=0, mode="fill", fill_value=3.0),
    "nearly one": lambda a, v: jnp.where(MASK, a, a**1.000001),
}
UNARY = LINEAR | POWERS | TRAPS
BINARY = {
    "add": lambda a, b, v: a + b,
    "subtract": lambda a, b, v: a - b[0],
    "multiply": lambda a, b, v: a * b,
    "divide": lambda a, b, v: a / b,
    "dot": lambda a, b, v: a @ b,
    "where": lambda a, b, v: jnp.where(MASK, a, b),
    "where b": lambda a, b, v: jnp.where(v["b"], a, b),
    "join": lambda a, b, v: jnp.concatenate([a[:1], b[1:]]),
    "stack by z": lambda a, b, v: jnp.stack([a[0], b[1], a[2]])[v["z"]],
    "set": lambda a, b, v: a.at[np.array([2, 0])].set(b[:2]),
    "set by z": lambda a, b, v: a.at[v["z"][1]].set(b[0]),
    "accumulate": lambda a, b, v: a.at[ROWS].add(b),
    "update": lambda a, b, v: jax.lax.dynamic_update_slice(a, b[:2, :2], (v["z"][0] // 2, v["z"][1] // 2)),
}


def evaluate(tree, values):
    name, *parts = tree
    return (LEAVES, UNARY, BINARY)[len(parts)][name](*(evaluate(part, values) for part in parts), values)


def claim_holds(tree, positive):
    """Whether a form is claimed. One that is claimed is asserted to be true at random points."""
    rng = np.random.default_rng(0)
    with jax.enable_x64(True), np.errstate(all="ignore"):
        shapes = {"x": (3, 3), "y": (3,), "w": (3, 3), "z": (3,), "b": (3,)}
        nodes = {name: variable(name, shape, int if name == "z" else float) for name, shape in shapes.items()}
        result = record(lambda use: evaluate(tree, {name: use(node) for name, node in nodes.items()}))
        claimed = []

        def binary(node):
            return node is nodes["b"] or (node.inputs == {"b"} and node.equation.operation.name == "broadcast_in_dim")

        def prove(scope):
            claimed.append(form := Forms([nodes["x"], nodes["y"]], scope, positive, binary)(result))
            claimed.append(form.is_unshifted)
            return [(term.index, term.coefficient) for term in form.terms], form.offset

        try:
            parts = symbolic(prove)
        except Unproved:
            return False
        form, unshifted = claimed
        assert form.shape == (3, 3)
        for _ in range(3):
            x = np.exp(rng.normal(size=12)) if positive else 8 * rng.normal(size=12)
            others = {
                "w": rng.uniform(0.5, 2, (3, 3)),
                "z": rng.integers(3, size=3),
                "b": rng.integers(2, size=3) * 1.0,
            }
            values = others | {"x": x[:9].reshape(3, 3), "y": x[9:]}
            truth = Scope({nodes[name]: value for name, value in values.items()})(result)
            terms, offset = Scope({nodes[name]: value for name, value in others.items()})(parts)
            total, size = offset + np.zeros((3, 3)), 1 + abs(offset)
            for index, coefficient in terms:
                assert np.all((index >= 0) | (coefficient == 0))
                assert not form.unit or np.all((coefficient == 0) | (coefficient == 1))
                assert not unshifted or np.all((index < 0) | (offset == 0) | ~np.isfinite(truth) | np.isnan(offset))
                products = coefficient * x[index] ** form.power
                total, size = total + products.sum(0), size + abs(products).sum(0)
            compared = np.isfinite(truth) & np.isfinite(total)  # a NaN after a division by zero is loud, not false
            assert np.all((abs(total - truth) <= 1e-10 * size)[compared]), (total, truth)
            assert positive or "divide" in str(tree) or compared.all() or not np.isfinite(truth).all()
    return True


def trees(unary):
    def grow(part):
        return st.tuples(st.sampled_from(unary), part) | st.tuples(st.sampled_from(list(BINARY)), part, part)

    def chain(start, names):
        for name in names:
            start = (name, start)
        return start

    base = st.recursive(st.tuples(st.sampled_from(list(LEAVES))), grow, max_leaves=3)
    return st.builds(chain, base, st.lists(st.sampled_from(unary), min_size=1, max_size=3))


@pytest.mark.parametrize("positive", [False, True])
def test_claims_about_random_expressions_are_true(positive):
    claims = []

    @settings(max_examples=250, derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))
    @given(trees([*LINEAR, *LINEAR, *(list(POWERS) * 4 if positive else []), *TRAPS]))
    def check(tree):
        claims.append(claim_holds(tree, positive))

    check()
    assert 0.2 < np.mean(claims) < 0.95


@pytest.mark.parametrize("name", LINEAR)
def test_linear_operations_are_proved(name):
    assert claim_holds((name, ("x",)), False)
    assert claim_holds((name, ("add", ("where b", ("y down",)), ("w",))), False)


@pytest.mark.parametrize("name", POWERS)
def test_powers_are_proved_only_of_positive_monomials(name):
    assert claim_holds((name, ("times w", ("x",))), True)
    assert claim_holds((name, ("rows by z", ("x",))), True) or name == "self"
    assert not claim_holds((name, ("x",)), False)
    assert not claim_holds((name, ("complement", ("x",))), True)
    assert not claim_holds((name, ("cumsum", ("x",))), True)


@pytest.mark.parametrize("name", TRAPS)
def test_traps_are_refused(name):
    assert not claim_holds((name, ("x",)), False)
    assert claim_holds((name, ("x",)), True) == (name == "stopped square")
