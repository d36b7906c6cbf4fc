"""The NumPy rules give what JAX gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import linalg, special

from ppl.structure.graph import Scope, equations, record, variable
from ppl.structure.numpy_rules import RULES
from ppl.structure.segments import segment_sum

RNG = np.random.default_rng(0)
X, INDEX = RNG.normal(size=(3, 4, 5)), np.array([[2, 0, -1], [1, 7, -9]])
PAIR = ((0, 2), (2, 0)), ((), ())

CASES = {
    "gather": lambda x, i: [
        x[i],
        x[:, i],
        x[i, :, i],
        x[..., i[0], i[1]],
        x[1:, i, ::2],
        x[i[:0]],
        x.at[i].get(mode="clip"),
        x.at[:, i].get(mode="fill", fill_value=9.0),
        jnp.take(x, i, axis=2),
        jnp.take_along_axis(x[:2, 0], i, axis=1),
        jax.vmap(lambda a, j: a[j])(x[:2], i),
        jax.vmap(lambda a, j: a[:, j], (1, 1))(x[:, :3], i),
        jax.vmap(lambda j: lax.dynamic_slice(x, (j, j, j), (2, 1, 3)))(i[1]),
    ],
    "scatter": lambda x, i: [
        x.at[i[0, :2]].set(1.0),
        x.at[:, i[1]].set(x[:, :3]),
        x.at[1:, 2, ::2].set(x[:2, 0, :3]),
        x.at[i].add(x[0]),
        x.at[i, :, i].add(x[0, :, 0]),
        x.at[:, i].add(2.0, mode="clip"),
        jax.ops.segment_sum(x, i[1], 4),
        jax.vmap(lambda a, j: a.at[j].add(a[:3]))(x[:2], i),
        jnp.bincount(abs(i[0]), length=4),
    ],
    "windows": lambda x, i: [
        x[i[0, 0]],
        lax.dynamic_slice(x, tuple(i[1]), (2, 2, 3)),
        lax.dynamic_update_slice(x, x[:2, :1, :3], tuple(i[1])),
        x[::-1, 1::2, -2:],
        *jnp.split(x, [1, 3], 2),
        *x,
    ],
    "pad": lambda x, i: [
        jnp.pad(x, ((1, 0), (0, 2), (1, 1)), constant_values=3.0),
        lax.pad(x, 2.0, [(-1, 2, 1), (1, -2, 0), (-2, -1, 2)]),
        lax.pad(x[:0], 2.0, [(1, 2, 1), (0, 0, 0), (0, 0, 0)]),
        jnp.pad(x, 1, mode="reflect"),
    ],
    "shapes": lambda x, i: [
        lax.reshape(x, (20, 3), (2, 0, 1)),
        lax.broadcast_in_dim(x[:, 0], (3, 2, 5), (0, 2)),
        jnp.tile(i, (2, 1, 2)),
        jnp.stack([x, x + 1], -1),
        jnp.concatenate([x, x[:, :1]], 1),
        x[:1].squeeze(0).T,
        jnp.tril(x),
    ],
    "dot": lambda x, i: [
        x @ x[0, 0],
        x[0, 0] @ x[1, 0],
        x @ x.mT,
        jnp.einsum("abc,dbc->bda", x, x),
        lax.dot_general(x, x.T, PAIR),
        lax.dot_general(x[0], x[1], (((), ()), ((1,), (1,)))),
        x[..., :0] @ x[0, :0],
        i @ i.T,
        lax.dot_general(i > 0, (i > 0).T, (((1,), (0,)), ((), ())), preferred_element_type=int),
    ],
    "reductions": lambda x, i: [
        *(f(x, (0, 2)) for f in (jnp.sum, jnp.prod, jnp.max, jnp.min)),
        *(f(x, 1, reverse) for f in (lax.cumsum, lax.cumprod, lax.cummax, lax.cummin) for reverse in (False, True)),
        *(f(x, 1) for f in (jnp.argmax, jnp.argmin)),
        *(f(x > -1, 0) for f in (jnp.all, jnp.any)),
        x[:0].max(0, initial=-5.0),
        (x[:0] > 0).all(0),
    ],
    "integers": lambda x, i: [i // 2, i % -4, lax.div(i, -2), lax.rem(i, 4), i**2, ~i, i & 5, (3 * x).astype(int)],
    "pointwise": lambda x, i: [
        *(f(x) for f in (jnp.sign, jnp.floor, jnp.expm1, jnp.log1p, jnp.cbrt, lax.rsqrt, lax.logistic, jnp.arcsin)),
        *(f(x) for f in (special.gammaln, special.digamma, special.erfc, special.erfinv, jax.nn.softplus)),
        x**-2,
        x**0.5,
        lax.clamp(-0.5, x, 0.5),
        lax.select_n(abs(i[0]).astype(np.int32), *x[:, :3, 0]),
    ],
    "triangular": lambda x, i: [
        jnp.linalg.cholesky(x @ x.mT),
        *(linalg.solve_triangular(x[0, :, :4], x[1], trans, lower) for trans in (0, 1) for lower in (False, True)),
        linalg.solve_triangular(x[0, :, :4], x[1], unit_diagonal=True),
        lax.linalg.triangular_solve(x[0, :, :4], x[1].T, left_side=False, lower=True),
    ],
}


@pytest.mark.parametrize("name", CASES)
def test_rules_match_jax(name):
    with jax.enable_x64(True):
        x, i = variable("x", X.shape, float), variable("i", INDEX.shape, int)
        nodes = record(lambda use: CASES[name](use(x), use(i)))
        assert {step.operation.name for step in equations(nodes)} <= {*RULES, "custom_jvp_call"}
        for k, (ours, theirs) in enumerate(zip(Scope({x: X, i: INDEX})(nodes), jax.jit(CASES[name])(X, INDEX))):
            np.testing.assert_allclose(ours, np.asarray(theirs), 1e-10, 1e-12, err_msg=f"case {k}", strict=True)


@pytest.mark.parametrize("index", [[0, 1, 2], [2, -1, 2, 0], [-1, -1], [1] * 90 + [0], []])
def test_segment_sums_agree_however_they_are_computed(index):
    index, size = np.array(index, int), 3 if len(index) < 9 else 40
    values = np.random.default_rng(1).normal(size=(2, len(index)))
    truth = values @ (index[:, None] == np.arange(size))
    with jax.enable_x64(True):
        both = jax.jit(lambda v, i: [segment_sum(v, j, size, index.shape) for j in (index, i)])(values, index)
    for found in segment_sum(values, index, size, index.shape), *both:
        np.testing.assert_allclose(found, truth, atol=1e-12, strict=True)
