"""Supports: membership, wording, and their maps from unconstrained space."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ppl import dist
from ppl.dist import supports
from ppl.dist.supports import Elementwise, Increasing, Interval

MIXED = Interval([-np.inf, 1, -np.inf, -2], [np.inf, np.inf, 3, 5])
MAPS = [
    (Interval(), (), ...),
    (Interval(0), (), ...),
    (Interval(high=2), (), ...),
    (Interval(-1, 3), (), ...),
    (Elementwise(MIXED), (4,), ...),
    (supports.Simplex(), (4,), slice(3)),
    (Increasing(Interval()), (3,), ...),
    (Increasing(Interval(1)), (3,), ...),
    (Increasing(Interval(high=1)), (3,), ...),
    (Increasing(Interval(-1, 2)), (3,), ...),
    (supports.PositiveDefinite(), (3, 3), np.tril_indices(3)),
    (supports.CorrelationCholesky(), (4, 4), np.tril_indices(4, -1)),
]


@pytest.mark.parametrize(("support", "event_shape", "coordinates"), MAPS, ids=[str(row[0]) for row in MAPS])
def test_maps_invert_and_report_their_jacobian(support, event_shape, coordinates):
    u = np.random.default_rng(0).normal(size=(5, *support.free_shape(event_shape)))
    x, log_jacobian = support.constrain(u)
    assert x.shape == (5, *event_shape) and log_jacobian.shape == (5,)
    assert support.contains(x).all() and support.contains(support.inside(event_shape))
    assert_allclose(support.unconstrain(x), u)

    def traced(support, u):
        return support.constrain(u), jax.jacfwd(lambda u: support.constrain(u)[0][coordinates])(u)

    with jax.enable_x64():
        (value, reported), jacobian = jax.jit(traced)(support, u[0])
    assert_allclose(value, x[0])
    expected = np.linalg.slogdet(np.reshape(jacobian, (u[0].size, -1)))[1]
    assert_allclose([reported, log_jacobian[0]], expected, atol=1e-10)


def test_extreme_inputs_stay_within_bounds():
    x, log_jacobian = Interval(0.1, 0.3).constrain(np.array([-800, 800]))
    assert_array_equal(x, [0.1, 0.3])
    assert_allclose(log_jacobian, np.log(0.2) - 800)
    with jax.enable_x64():
        gradient = jax.jit(jax.grad(lambda u: MIXED.constrain(u)[0].sum()))(np.array([900.0, 0, 0, 900]))
    assert_allclose(gradient, [1, 1, 1, 0])


def test_absent_bounds_stay_static():
    support = dist.Truncated(dist.Normal(), low=[1.0, 2.0]).support
    assert len(jax.tree.leaves(support)) == 1
    assert jax.tree.map(lambda _: object(), support).high == np.inf
    assert type(Interval([-np.inf, -np.inf]).low) is float


def test_ordered_bounds_may_differ_along_the_vector():
    support = dist.Ordered(dist.Uniform([0, 5, 1], [6, 7, 9]), 3).support
    assert support.contains(support.inside((3,)))
    assert_array_equal(support.contains([[1, 6, 8], [1, 2, 8], [1, 6, 5]]), [True, False, False])


@pytest.mark.parametrize(
    ("d", "words", "outside"),
    [
        (dist.Gamma(2, 1), "positive numbers", 0),
        (dist.Normal(), "real numbers", np.nan),
        (dist.Beta(2, 2), "numbers strictly between 0 and 1", 1),
        (dist.Binomial(5, 0.5), "whole numbers from 0 to 5", 7),
        (dist.Binomial([5, 6], 0.5), "whole numbers from 0 to the upper bound", 2.5),
        (dist.Truncated(dist.Poisson(1), 0.5), "whole numbers from 1 up", 0),
        (dist.Truncated(dist.HalfFlat(), -1, 2), "numbers from 0 to 2", -0.5),
        (dist.Multinomial(3, [0.5, 0.5]), "vectors of whole numbers that sum to 3", [1, 1]),
        (dist.Dirichlet([1, 1]), "vectors of non-negative numbers that sum to 1", [0.5, 0.6]),
        (dist.Wishart(3, np.eye(2)), "symmetric positive definite matrices", [[1, 2], [2, 1]]),
        (dist.LKJCholesky(2), "Cholesky factors of correlation matrices", [[1, 0], [1, 1]]),
    ],
    ids=str,
)
def test_words_and_membership(d, words, outside):
    assert str(d.support) == words
    assert not d.support.contains(outside).any()
    assert not np.isfinite(d.log_prob(outside)).any()
