import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import stats
from truth import assert_mean, assert_moments, compilations, fit_or_loud

import ppl
from ppl import dist

NAMES = ["importance", "rejection", "variational"]
COIN, TRUTH = {"heads": 10, "tosses": 14}, stats.beta(13, 7)
EVIDENCE = stats.betabinom.logpmf(10, 14, 3, 3)


def coin(heads, tosses):
    ppl.observe("heads", dist.Binomial(tosses, ppl.sample("p", dist.Beta(3, 3))), heads)


def two_modes():
    ppl.observe("y", dist.Normal(ppl.sample("x", dist.Normal(1, 3)) ** 2, 1), 16.0)


def funnel(n):
    v = ppl.sample("v", dist.Normal(0, 3))
    ppl.sample("x", dist.Normal(0, jnp.exp(v / 2)), size=n)


@pytest.mark.parametrize(
    "method",
    [
        *NAMES,
        ppl.Importance({"p": dist.Normal(0.5, 0.4)}),
        ppl.Rejection({"p": dist.Uniform(0, 1)}, log_bound=0.0),
        ppl.Rejection({"p": dist.Beta(2, 1)}),
        ppl.Variational(optax.adam(0.02)),
        ppl.Variational(optax.lbfgs()),
    ],
)
def test_an_exact_posterior_and_its_evidence(method):
    post = ppl.infer(coin, COIN, method=method, seed=0)
    assert_moments(post, "p", TRUTH.mean(), TRUTH.std())
    assert abs(post.log_evidence - EVIDENCE) < 4.5 * post.log_evidence_error < 0.1
    assert post.plan.method == ppl.explain(coin, COIN, method=method).method


@pytest.mark.parametrize("method", NAMES)
def test_a_hierarchy(method):
    def model():
        a = ppl.sample("a", dist.Normal(0, 1))
        ppl.observe("y", dist.Normal(ppl.sample("b", dist.Normal(a, 1), size=2), 1), np.array([1.0, 3.0]))

    post = ppl.infer(model, method=method, seed=0)
    assert_moments(post, "a", 1, np.sqrt(0.5))
    assert_moments(post, "b", [1, 2], np.sqrt(0.625))
    truth = stats.multivariate_normal.logpdf([1, 3], cov=1 + 2 * np.eye(2))
    assert abs(post.log_evidence - truth) < 4.5 * post.log_evidence_error + 1e-6


@pytest.mark.parametrize("method", NAMES)
def test_options_and_refits(method):
    options = {"method": method, "chains": 3, "draws": 500, "init": {"p": 0.5}}
    first = ppl.infer(coin, COIN, seed=1, **options)["p"]
    with compilations() as seen:
        assert np.array_equal(first, ppl.infer(coin, COIN, seed=1, **options)["p"])
        assert_mean(ppl.infer(coin, {"heads": 5, "tosses": 15}, seed=2, **options)["p"], 8 / 21)
    assert first.shape == (3, 500) and not seen
    assert ppl.infer(coin, COIN, method=method, min_ess=5000, seed=0)["p"].size >= 5000
    with pytest.warns(ppl.ConvergenceWarning, match="effective draws"):
        ppl.infer(coin, COIN, method=method, draws=10, seed=0)
    with pytest.warns(ppl.ConvergenceWarning, match="max_seconds"):
        ppl.infer(coin, COIN, method=method, max_seconds=1e-6, seed=0)


@pytest.mark.parametrize("n", [1, 9])
def test_a_funnel_is_right_or_loud(n):
    for seed in range(3):
        post = fit_or_loud(funnel, {"n": n}, method="variational", seed=seed)
        assert post is None or abs(post.sd("v") - 3) < 0.2


def test_no_mode_is_missed_quietly():
    for method in ("importance", "rejection"):
        assert_mean(ppl.infer(two_modes, method=method, seed=0)["x"] > 0, 0.7081)
    for method in ("variational", ppl.Importance({"x": dist.Normal(4, 0.3)})):
        with pytest.warns(ppl.ConvergenceWarning, match="miss a mode"):
            assert ppl.infer(two_modes, method=method, seed=0).log_evidence is None


def test_a_light_tailed_proposal_is_loud():
    with pytest.warns(ppl.ConvergenceWarning, match="Pareto"):
        ppl.infer(coin, COIN, method=ppl.Importance({"p": dist.Normal(0.65, 0.02)}), seed=0)


def test_a_count_without_an_upper_limit():
    def model():
        ppl.observe("seen", dist.Binomial(ppl.sample("n", dist.Poisson(300)), 0.25), 90)

    for method in ("importance", "rejection", ppl.Importance({"n": dist.Poisson(315)})):
        assert_moments(ppl.infer(model, method=method, seed=0), "n", 315, 15)
    with pytest.raises(ppl.ModelError, match="discrete latent 'n'"):
        ppl.infer(model, method="variational")


def test_variational_in_many_dimensions():
    def model(y):
        ppl.observe("y", dist.Normal(ppl.sample("x", dist.Normal(0, 1), size=len(y)), 1), y)

    y = np.linspace(-3, 3, 400)
    post = ppl.infer(model, {"y": y}, method="variational", seed=0)
    assert_mean(post["x"], y / 2, errors=5.5)
    assert post.converged and "diagonal" in str(post.plan)


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (ppl.Rejection({"p": dist.Uniform(0, 1)}, log_bound=-3.0), "violated: at 'p'"),
        (ppl.Rejection(log_bound=40.0), "acceptance rate"),
        (ppl.Rejection({"p": dist.Beta(30, 30)}), "No bound.*'p'"),
        (ppl.Importance({"p": dist.Uniform(0, 0.7)}), "'p' never reaches"),
        (ppl.Importance({"q": dist.Uniform(0, 1)}), "no latent 'q'"),
        (ppl.Importance({"p": dist.Poisson(1)}), "'p' is continuous"),
    ],
)
def test_requests_that_cannot_be_met(method, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.infer(coin, COIN, method=method, seed=0)


def test_rejection_needs_a_bounded_likelihood_and_a_proper_prior():
    def spike():
        ppl.observe("y", dist.Normal(0, ppl.sample("s", dist.HalfNormal(1))), 0.0)

    with pytest.raises(ppl.ModelError, match=r"No bound.*'s'"):
        ppl.infer(spike, method="rejection", seed=0)
    with pytest.raises(ppl.ModelError, match="'m' cannot be proposed"):
        ppl.infer(lambda: ppl.observe("y", dist.Normal(ppl.sample("m", dist.Flat()), 1), 0.0), method="rejection")


def test_malformed_options():
    for make in (lambda: ppl.Importance(dist.Beta(1, 1)), lambda: ppl.Rejection(log_bound=np.nan)):
        with pytest.raises(ppl.ModelError, match="Pass one"):
            make()
