"""Every family against SciPy, in both backends."""

import functools
import pickle

import jax
import numpy as np
import pytest
from dist_families import FAMILIES, SCALAR, THETA
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from ppl.errors import ModelError

every_family = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
scalar_families = pytest.mark.parametrize("family", SCALAR, ids=lambda family: family.name)
thetas = st.tuples(*[st.floats(0.5, 5)] * 3)
quickly = settings(max_examples=6, derandomize=True, deadline=None, database=None)
# Most of these tests' time is compilation, which optimising would double.
jit = functools.partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})


def draw(family, theta, count):
    return family.build(*theta).sample(np.random.default_rng(0), (count,))


@functools.cache
def density_and_gradient(family):
    def total(theta, x):
        log_prob = family.build(*theta).log_prob(x)
        return log_prob.sum(), log_prob

    return jit(jax.grad(total, has_aux=True))


@every_family
@quickly
@given(theta=thetas)
@example(theta=(2.0, 1.0, 2.0))
@example(theta=(1.0, 1.0, 1.0))
def test_density_and_gradient_match_scipy(family, theta):
    theta, x = np.array(theta), draw(family, theta, 5)
    expected = family.log_prob(theta, x)
    concrete = family.build(*theta).log_prob(x)
    assert isinstance(concrete, np.ndarray) and concrete.dtype == np.float64
    assert_allclose(concrete, expected, rtol=1e-8, atol=1e-9)
    with jax.enable_x64():
        gradient, traced = density_and_gradient(family)(theta, x)
    assert_allclose(traced, expected, rtol=1e-8, atol=1e-9)
    slopes = [(family.log_prob(theta + h, x) - family.log_prob(theta - h, x)).sum() / 2e-6 for h in 1e-6 * np.eye(3)]
    assert_allclose(gradient, slopes, rtol=1e-4, atol=1e-4)


@scalar_families
@quickly
@given(theta=thetas)
def test_cdf_matches_scipy_and_icdf_inverts_it(family, theta):
    d, x = family.build(*theta), draw(family, theta, 5)
    assert_allclose(d.cdf(x), family.reference(*theta).cdf(x), rtol=1e-7)
    assert_allclose(np.exp(d.log_sf(x)), 1 - d.cdf(x), atol=1e-12)
    assert_allclose(d.icdf(d.cdf(x)), x, rtol=1e-7)
    assert_array_equal(d.cdf([-np.inf, np.inf]), [0, 1])
    assert_array_equal(d.icdf([0, 1, 1.5]), [d.support.low, d.support.high, np.nan])


@scalar_families
def test_traced_tails_and_quantiles_match_concrete_ones(family):
    d, q = family.build(*THETA), np.array([1e-9, 0.3, 0.8, 1 - 1e-9])
    x = d.icdf(q)
    with jax.enable_x64():
        tails, quantiles = jit(lambda d: (d.log_tails(x), d.icdf(q)))(d)
    assert_allclose(tails, d.log_tails(x), rtol=1e-6)
    assert_allclose(quantiles, x, rtol=1e-7, atol=1e-12)


@every_family
@pytest.mark.parametrize("backend", ["numpy", "jax"])
def test_draws_follow_the_distribution(family, backend):
    d, count = family.build(*THETA), 20_000
    if backend == "numpy":
        x = draw(family, THETA, count)
    else:
        with jax.enable_x64():
            x = np.asarray(jit(lambda d, key: d.sample(key, (count,)))(d, jax.random.key(0)))
    assert x.shape == (count, *d.event_shape)
    assert x.dtype == (np.int64 if d.support.discrete else np.float64)
    assert d.support.contains(x).all()
    if not d.event_shape:
        points = np.quantile(x, np.linspace(0.01, 0.99, 30), method="lower")
        gap = np.abs((x[:, None] <= points).mean(0) - d.cdf(points)).max()
        assert gap < stats.kstwobign.isf(1e-4) / np.sqrt(count)
    if np.isfinite(d.variance).all():
        for values, expected in ((x, d.mean), ((x - d.mean) ** 2, d.variance)):
            assert np.all(np.abs(values.mean(0) - expected) <= 4.5 * values.std(0) / np.sqrt(count) + 1e-12)


@every_family
def test_moments_match_scipy_and_can_be_traced(family):
    d, reference = family.build(*THETA), family.reference(*THETA)
    if hasattr(reference, "stats"):
        assert_allclose((d.mean, d.variance), reference.stats(moments="mv"), rtol=1e-8)
    shapes = jax.eval_shape(lambda d: (d.mean, d.variance), d)
    assert [x.shape for x in shapes] == [d.event_shape] * 2


@every_family
def test_shapes_and_pytree(family):
    d, rng = family.build(*THETA), np.random.default_rng(0)
    wide = d.expand((4, 2))
    assert (type(wide), wide.batch_shape, wide.event_shape) == (type(d), (4, 2), d.event_shape)
    x = wide.sample(rng, (3,))
    assert x.shape == (3, 4, 2, *d.event_shape)
    assert_allclose(wide.log_prob(x), d.log_prob(x))
    assert wide.log_prob(d.sample(rng)).shape == (4, 2)
    assert_allclose(wide.mean, np.broadcast_to(d.mean, x.shape[1:]), atol=1e-12)
    assert all(np.broadcast_to(holds, (4, 2)).all() for _, holds in wide.checks())
    assert wide.support.contains(wide.support.inside(d.event_shape)).all()
    assert d.expand((0,)).log_prob(d.sample(rng, (0,))).shape == (0,)
    with pytest.raises(ModelError, match="does not broadcast"):
        wide.expand((3,))
    for tree in (d, d.support):
        assert jax.tree.structure(jax.tree.map(lambda _: object(), tree)) == jax.tree.structure(tree)
    assert repr(pickle.loads(pickle.dumps(d))) == repr(d)


@every_family
def test_nan_parameters_fail_a_check_and_give_nan(family):
    d, x = family.build(*THETA), draw(family, THETA, 3)
    leaves, structure = jax.tree.flatten(d)
    for i, leaf in enumerate(leaves):
        broken = structure.unflatten([*leaves[:i], leaf * np.nan, *leaves[i + 1 :]])
        assert not all(np.all(holds) for _, holds in broken.checks())
        assert np.isnan(broken.log_prob(x)).all()


@scalar_families
def test_density_vanishes_outside_the_support(family):
    d = family.build(*THETA)
    x = [d.support.low - 1, d.support.high + 1, -np.inf, np.inf] + [d.support.low + 0.5] * d.support.discrete
    assert not d.support.contains(x).any()
    assert np.all(d.log_prob(x) == -np.inf)
