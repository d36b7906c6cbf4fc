"""Hard cases, each standing for a kind of fault that users of other libraries have met."""

from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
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


def exact(model, data=None):
    post = ppl.infer(model, data, seed=0)
    assert set(post.plan.method.values()) == {"exact"}
    return post


@pytest.mark.parametrize("method", ["auto", "hmc"])
def test_4_a_real_frame(method):
    def model(cases, weeks):
        observe("cases", dist.Poisson(sample("rate", dist.Gamma(2, 1)) * weeks), cases)

    columns = {
        "cases": pd.array([4, pd.NA, 7, 0, 3], "Int64"),
        "weeks": pd.array([1, 6, 2.5, 0.5, 1], "Float64"),
        "ward": list("abcde"),
    }
    post = ppl.infer(model, pd.DataFrame(columns, index=[3, 0, 4, 1, 2]), method=method, seed=0)
    assert_moments(post, "rate", 2.6667, 0.6667)


def test_5_no_rows():
    post = exact(lambda y: observe("y", dist.Poisson(sample("rate", dist.Gamma(3, 2))), y), {"y": []})
    assert (post.mean("rate"), post.sd("rate"), post.log_evidence) == pytest.approx((1.5, 0.8660, 0), abs=1e-4)


def test_6_huge_totals():
    post = exact(lambda: observe("y", dist.Binomial(5 * 10**9, sample("p", dist.Beta(1, 1))), 3 * 10**9))
    assert_moments(post, "p", 0.6, 6.928e-6)
    post = exact(lambda: observe("y", dist.Poisson(sample("rate", dist.Gamma(1, 1e-9))), np.full(3, 2e9, np.int32)))
    assert_moments(post, "rate", 2e9, 25_820)


def test_12_tiny_concentrations():
    def shares():
        observe("y", dist.Multinomial(5, sample("w", dist.Dirichlet(np.full(3, 0.001)))), [5, 0, 0])

    w = ppl.simulate(shares, draws=40_000, seed=0)["w"]
    assert_mean(w.max(1)[None] > 0.99, 0.9909, slack=1e-4)
    post = exact(shares)
    assert np.isfinite(w).all() and np.isfinite(post["w"]).all()
    assert (post.mean("w")[0], post.log_evidence) == pytest.approx((0.999600, -1.102773), abs=1e-6)
    post = exact(lambda: observe("y", dist.Poisson(sample("rate", dist.Gamma(0.001, 0.001))), [0, 0, 0]))
    assert post.log_evidence == pytest.approx(-0.008007, abs=1e-6)
    assert np.isfinite(post["rate"]).all()


def test_13_a_large_mean_and_a_tiny_variance():
    def model():
        mu, v = sample("mu", dist.Flat()), sample("v", dist.InverseGamma(3, 2e-6))
        observe("y", dist.Normal(mu, jnp.sqrt(v)), 1e9 + np.linspace(-0.002, 0.002, 41))

    post = exact(model)
    assert (post.mean("v"), post.sd("v"), post.sd("mu")) == pytest.approx((1.3955e-6, 3.045e-7, 1.845e-4), rel=1e-3)
    assert post.mean("mu") == pytest.approx(1e9, abs=1e-6, rel=0)
    assert_moments(post, "mu", 1e9, 1.845e-4)
    assert post.log_evidence is None


def test_14_collinear_columns():
    def model():
        b = sample("b", dist.Normal(0, 1), size=2)
        ppl.deterministic("slope", b[0] + 2 * b[1])
        observe("y", dist.Normal(np.outer(np.arange(1, 6), [1, 2]) @ b, 0.5), [1.4, 3.1, 4.4, 6.2, 7.4])

    post = exact(model)
    assert [*post.mean("b"), *post.sd("b")] == pytest.approx([0.3001, 0.6002, 0.8945, 0.4480], abs=1e-4)
    assert_moments(post, "slope", 1.5005, 0.06739)


def test_19_exposures_and_offsets():
    def model(offset):
        rate = sample("rate", dist.Gamma(2, 1)) * np.array([1, 2, 1.5, 4])
        observe("y", dist.Poisson(rate if offset is None else rate + offset), [3, 1, 2, 14])

    assert ppl.explain(model, {"offset": None}).method["rate"] == "exact"
    assert repr(exact(model, {"offset": None}).exact["rate"]) == "Gamma(22, 9.5)"
    assert_moments(ppl.infer(model, {"offset": [0, 4, 4, 4]}, seed=0), "rate", 1.5108, 0.4716)


def fit_m(child, y):
    return ppl.infer(lambda: observe("y", child(sample("m", dist.Normal(0, 2))), y), seed=0)


def test_20_a_latent_used_twice():
    assert_moments(fit_m(lambda m: dist.Normal(m + m, 1), [1.8, 2.6, 2.2]), "m", 1.0776, 0.2857)
    assert_moments(fit_m(lambda m: dist.Normal(m, jnp.exp(m / 2)), [1.8, 2.6, 2.2]), "m", 1.3251, 0.5899)


def test_21_truncations_and_factors():
    def walled(m):
        ppl.factor("wall", jnp.where(m > 0.5, 0, -jnp.inf))
        return dist.Normal(m, 1)

    y = [0.2, 0.5, 0.1, 0.9]
    assert_moments(fit_m(lambda m: dist.Truncated(dist.Normal(m, 1), low=0), y), "m", -1.3590, 1.0280)
    assert_moments(fit_m(walled, y), "m", 0.8529, 0.2748)


def test_22_permuted_and_sliced_vectors():
    def permuted():
        observe("y", dist.Multinomial(12, sample("w", dist.Dirichlet([1, 2, 3]))[np.array([2, 0, 1])]), [10, 0, 2])

    def sliced():
        m = sample("m", dist.MultivariateNormal(np.zeros(3), np.eye(3) + 1))
        observe("y", dist.MultivariateNormal(m[1:], np.eye(2)), [3, -1])

    assert repr(exact(permuted).exact["w"]) == "Dirichlet([1, 4, 13])"
    post = exact(sliced)
    assert [*post.mean("m"), *post.sd("m")] == pytest.approx([0.5, 1.75, -0.25, 1.2247, 0.7906, 0.7906], abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_23_values_that_do_not_start_at_zero(method):
    post = ppl.infer(
        lambda: observe("y", dist.Normal(sample("k", dist.DiscreteUniform(5, 9)), 1.5), [8.2, 9.1]),
        method=method,
        seed=0,
    )
    assert_moments(post, "k", 8.2605, 0.7835)
    assert set(np.unique(post["k"])) <= {5, 6, 7, 8, 9}
    assert post.mean("k") == pytest.approx(8.2605, abs=1e-4 if method == "auto" else 0.06)


def test_24_a_certain_constraint():
    def model():
        observe("differ", dist.Bernoulli(sample("a", dist.Bernoulli(0.3)) != sample("b", dist.Bernoulli(0.6))), 1)

    post = exact(model)
    assert post.mean("a") == pytest.approx(2 / 9)
    assert np.all(post["a"] != post["b"])
    assert_mean(post["a"], 2 / 9)
    assert fit_or_loud(model, method="gibbs", seed=0) is None
    with pytest.warns(ppl.ConvergenceWarning, match="locked"):
        ppl.infer(model, method="gibbs", init={"a": 0, "b": 1}, seed=0)


def test_25_an_unbounded_count():
    post = ppl.infer(lambda: observe("y", dist.Binomial(sample("n", dist.Poisson(300)), 0.25), 90), seed=0)
    assert post["n"].dtype.kind == "i"
    assert_moments(post, "n", 315, 15)


def test_27_impossible_evidence():
    def model():
        leak, rain = sample("leak", dist.Bernoulli(0.1)), sample("rain", dist.Bernoulli(0.3))
        observe("puddle", dist.Bernoulli(jnp.maximum(leak, rain)), 0)
        observe("meter", dist.Bernoulli(0.9 * leak), 1)

    refused("impossible.*meter", model)
    with pytest.raises(ppl.ModelError, match=r"puddle|meter"):
        ppl.infer(model, method="gibbs", seed=0)


def test_28_much_evidence_on_one_node():
    def model(table, y):
        observe("y", dist.Bernoulli(table[sample("z", dist.Bernoulli(0.5))]), y)

    post = exact(model, {"table": [0.5, 0.51], "y": np.arange(5000) < 2530})
    assert post.exact["z"].probs[1] == pytest.approx(0.549824, abs=1e-6)
    assert post.log_evidence == pytest.approx(-3465.6309, abs=1e-4)


@pytest.mark.parametrize("method", ["auto", "gibbs"])
def test_29_rows_that_do_not_sum_to_one(method):
    def model(table):
        observe("gauge", dist.Categorical(table[sample("fault", dist.Bernoulli(0.01))]), 2)

    refused("gauge.*sum to 1", model, {"table": [[0.8, 0.1, 0.1], [0.2, 0.5, 0.7]]}, method=method)
    assert exact(model, {"table": [[0.8, 0.1, 0.1], [0.3333333] * 3]}).mean("fault") == pytest.approx(0.03257, abs=1e-5)
