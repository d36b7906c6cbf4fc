"""Hard cases, each standing for a kind of fault that users of other libraries have met."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from truth import assert_mean, assert_moments, compilations, fit_or_loud

import ppl
from ppl import dist, observe, sample


def refused(match, model, data=None, **options):
    with compilations() as compiled, pytest.raises(ppl.ModelError, match=match):
        ppl.infer(model, data, seed=0, **options)
    assert not compiled


@pytest.mark.parametrize("shapes", [((6,), (6, 1)), ((6, 1), (6,))])
def test_1_data_are_never_broadcast(shapes):
    def model(x, height):
        observe("height", dist.Normal(sample("slope", dist.Normal()) * x, 1), height)

    refused("height", model, {"x": np.ones(shapes[0]), "height": np.ones(shapes[1])})


def test_2_codes_that_start_at_one():
    def model(team, score):
        observe("score", dist.Normal(sample("skill", dist.Normal(), size=3)[team], 1), score)

    refused("score.*index 3.*skill", model, {"team": [1, 1, 2, 2, 3, 3], "score": np.zeros(6)})


def test_3_blank_covariate():
    def model(dose, response):
        observe("response", dist.Normal(sample("slope", dist.Normal()) * dose, 1), response)

    refused("response.*dose", model, {"dose": [0.5, np.nan, 1.5, 2], "response": [1.0, 2, 3, 4]})


def counts(y):
    observe("y", dist.Poisson(sample("rate", dist.Gamma(2, 1))), y)


def test_7_data_outside_the_support():
    refused("'y'.*3.5", counts, {"y": [2, 3.5, 1]})
    refused("'y'.*-1", counts, {"y": [2, -1, 1]})
    refused("'hits'.*7", lambda: observe("hits", dist.Binomial(5, sample("p", dist.Beta(1, 1))), 7))
    assert_moments(ppl.infer(counts, {"y": [2.0, 3.0, 1.0]}, seed=0), "rate", 2, 0.7071)


def test_8_repeated_names():
    refused("drift", lambda: [sample("drift", dist.Normal()) for _ in range(2)])
    refused("drift", lambda: ppl.deterministic("drift", sample("drift", dist.Normal())))


def test_9_huge_counts():
    def model():
        observe("y", dist.Poisson(jnp.exp(sample("r", dist.Normal(16, 1)))), [10000000, 10003000, 9998500])

    assert_moments(ppl.infer(model, seed=0), "r", 16.118146, 1.826e-4)
    draws = ppl.simulate(lambda: sample("n", dist.Poisson(1e7)), draws=20_000, seed=0)["n"]
    assert_mean((draws[None] - 1e7) ** 2, 1e7)


def test_10_extreme_logits():
    def model():
        observe("y", dist.Binomial(4, logits=sample("b", dist.Normal()) * np.array([800, -800, 900])), [3, 0, 4])

    with jax.enable_x64(True):
        value, gradient = jax.value_and_grad(lambda b: ppl.log_density(model, None, {"b": b}))(1.0)
    assert (float(value), float(gradient)) == pytest.approx((-800.0326, -801), abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_11_far_truncation(method):
    def model():
        sample("x", dist.Truncated(dist.Normal(0, 1), low=40))

    with jax.enable_x64(True):
        assert float(ppl.log_density(model, None, {"x": 40.01})) == pytest.approx(3.28945, abs=1e-5)
    for draws in ppl.simulate(model, draws=4000, seed=0)["x"][None], ppl.infer(model, seed=0, method=method)["x"]:
        assert draws.min() >= 40
        assert_mean(draws, 40.02497, slack=1e-5)


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_15_bound_that_is_a_latent(method):
    def model():
        top = sample("top", dist.Uniform(0, 1))
        observe("y", dist.Normal(sample("x", dist.Uniform(0, top)), 0.2), 0.6)

    post = ppl.infer(model, seed=0, method=method)
    assert_moments(post, "top", 0.6913, 0.2054)
    assert_moments(post, "x", 0.4708, 0.1828)
    assert np.all(post["x"] <= post["top"])


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_18_improper_posteriors(method):
    def ridge():
        observe("y", dist.Normal(sample("a", dist.Flat()) + sample("b", dist.Flat()), 1), [1, 2])

    def separated():
        observe("y", dist.Bernoulli(logits=sample("s", dist.Flat()) * np.array([-2, -1, 1, 2])), [0, 0, 1, 1])

    assert fit_or_loud(ridge, seed=0, method=method) is None
    assert fit_or_loud(separated, seed=0, method=method) is None


def test_26_two_modes():
    def model():
        observe("y", dist.Normal(sample("x", dist.Normal(1, 3)) ** 2, 1), 16)

    for chain in ppl.infer(model, seed=0)["x"]:
        assert_mean(chain[None] > 0, 0.7081)
    assert fit_or_loud(model, seed=0, method="hmc") is None
    assert fit_or_loud(model, seed=0, method="hmc", chains=1) is None


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_31_no_stale_values(method):
    y, centre = np.array([1.0, 2, 3]), 0

    def model(y):
        observe("y", dist.Normal(sample("m", dist.Normal(centre, 1)), 1), y)

    first = ppl.infer(model, {"y": y}, seed=0, method=method)
    y += 4
    second = ppl.infer(model, {"y": y}, seed=0, method=method)
    centre = 8
    third = ppl.infer(model, {"y": y}, seed=0, method=method)
    for post, mean in (first, 1.5), (second, 4.5), (third, 6.5):
        assert_moments(post, "m", mean, 0.5)


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_32_seeds(method):
    def model():
        for name in "ab":
            observe(f"y_{name}", dist.Normal(sample(name, dist.Normal()), 1), 1.0)

    first, again, other = (ppl.infer(model, seed=seed, method=method) for seed in (0, 0, 1))
    assert all(np.array_equal(first[name], again[name]) for name in "ab")
    chains = [set(chain) for post in (first, other) for name in "ab" for chain in post[name]]
    assert len(set().union(*chains)) == sum(map(len, chains))


@pytest.mark.parametrize("method", ["auto", "metropolis"])
def test_33_threads(method):
    def model(y):
        observe("y", dist.Normal(sample("m", dist.Normal(1e9, 100)), 1), y)

    def fit(shift):
        return ppl.infer(model, {"y": np.full(4, 1e9 + shift)}, seed=shift, method=method)

    with ThreadPoolExecutor(4) as pool:
        for shift, post in zip((3, 6, 9, 12), pool.map(fit, (3, 6, 9, 12))):
            assert_moments(post, "m", 1e9 + shift, 0.5)
    assert not jax.config.jax_enable_x64
