"""Short simulation-based calibration, the statistics that it rests on, and posteriors with awkward tails."""

import jax.numpy as jnp
import numpy as np
import pytest
from calibration import KEPT, LEVEL, ROUTES, calibrate, rank, uniformity
from scipy import stats
from truth import assert_mean, fit_or_loud

import ppl
from ppl import dist


@pytest.mark.parametrize("route", ROUTES)
def test_route_is_calibrated(route):
    result = calibrate(route, 20)
    assert result.passed, str(result)


def normal_ranks(shift=0.0, scale=1.0):
    rng = np.random.default_rng(0)
    return np.array([rank(rng, rng.normal(), rng.normal(shift, scale, KEPT)) for _ in range(500)])


def test_true_draws_rank_uniformly_even_when_tied():
    rng = np.random.default_rng(0)
    tied = np.array([rank(rng, rng.poisson(0.3), rng.poisson(0.3, KEPT)) for _ in range(5000)])
    assert min(uniformity(tied), uniformity(normal_ranks())) > LEVEL


@pytest.mark.parametrize("error", [{"shift": 0.25}, {"scale": 0.8}, {"scale": 1.25}])
def test_the_long_form_sees_a_modest_error(error):
    assert uniformity(normal_ranks(**error)) < LEVEL / 10


def assert_tail(model, beyond, mass):
    """Most fits converge, and together those put this much mass on |x| > `beyond`."""
    fits = [post for seed in range(6) if (post := fit_or_loud(model, seed=seed)) is not None]
    assert len(fits) >= 3
    assert_mean(np.concatenate([np.abs(post["x"][:, :1000]) > beyond for post in fits]), mass)


def test_a_cauchy_tail_that_the_data_leave_alone_is_reached():
    def model():
        ppl.observe("y", dist.Bernoulli(logits=ppl.sample("x", dist.Cauchy(0, 1))), 1)

    assert_tail(model, 60, 2 * stats.cauchy.sf(60))  # the likelihoods at x and -x sum to 1


def test_a_thin_wide_shoulder_is_reached():
    def model():
        x = ppl.sample("x", dist.Flat(), size=5)
        core, shoulder = (dist.Normal(0, scale).log_prob(x).sum() for scale in (1, 30))
        ppl.factor("mixture", jnp.logaddexp(np.log(0.8) + core, np.log(0.2) + shoulder))

    assert_tail(model, 10, 0.2 * 2 * stats.norm.sf(10, scale=30))
