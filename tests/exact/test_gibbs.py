"""Automatic and user-written Gibbs sweeps against quadrature and exact answers."""

import itertools

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats
from truth import assert_mean, assert_moments, midpoints, quadrature

import ppl
from ppl import dist, observe, sample

Y, PSI = np.array([0.7, -1.2, 2.1, 0.4, 1.9, 1.3]), np.array([[2.0, 0.6], [0.6, 1.0]])


def normal():
    observe("y", dist.Normal(sample("mu", dist.Normal(2, 1)), sample("tau", dist.Gamma(2, 1)) ** -0.5), Y)


def mu_given_tau(now):
    precision = 1 + len(Y) * now["tau"]
    return dist.Normal((2 + now["tau"] * Y.sum()) / precision, precision**-0.5)


@pytest.mark.parametrize(
    ("method", "steps"),
    [
        ("gibbs", ["gibbs", "gibbs"]),
        (ppl.Gibbs({"mu": mu_given_tau, "tau": ppl.Metropolis()}), ["gibbs", "metropolis"]),
        (ppl.Gibbs({"mu": ppl.HMC()}), ["hmc", "gibbs"]),
        (
            ppl.Gibbs({"tau": ppl.Metropolis(lambda now: dist.LogNormal(jnp.log(now["tau"]), 0.8))}),
            ["gibbs", "metropolis"],
        ),
        (
            ppl.Gibbs(
                {("mu", "tau"): ppl.Metropolis(lambda now: {name: dist.Normal(x, 0.6) for name, x in now.items()})}
            ),
            ["metropolis", "metropolis"],
        ),
    ],
)
def test_mean_and_precision(method, steps):
    def log_density(mu, tau):
        return stats.norm.logpdf(mu, 2) + 4 * np.log(tau) - tau - 3 * tau * (Y.var() + (Y.mean() - mu) ** 2)

    post = ppl.infer(normal, method=method, seed=0)
    assert [post.plan.method[name] for name in ("mu", "tau")] == steps
    for name, truth in zip(["mu", "tau"], quadrature(log_density, midpoints(-4, 7, 400), midpoints(0, 8, 400))[0]):
        assert_moments(post, name, *truth)


def test_a_wrong_full_conditional_is_reported():
    with pytest.warns(ppl.ConvergenceWarning, match="not its full conditional"):
        ppl.infer(normal, method=ppl.Gibbs({"mu": lambda now: dist.Normal(Y.mean(), 0.4)}), draws=500, seed=0)


@pytest.mark.parametrize(
    ("blocks", "message"),
    [
        ({"nu": ppl.HMC()}, "'nu'.*latents are"),
        ({"mu": ppl.HMC(), ("mu", "tau"): ppl.HMC()}, "'mu' twice"),
        ({"mu": lambda now: dist.Normal(np.zeros(3), 1)}, "'mu'.*shape"),
        ({"mu": lambda now: dist.Poisson(1)}, "'mu' is continuous"),
        ({"mu": lambda now: 1.0}, "'mu'.*distribution"),
        ({"mu": lambda now: dist.Normal(now["sigma"], 1)}, "'sigma'.*mu"),
        ({("mu", "tau"): lambda now: dist.Normal()}, "dict from site names"),
    ],
)
def test_mistakes_in_blocks(blocks, message):
    with pytest.raises(ppl.ModelError, match=message):
        ppl.infer(normal, method=ppl.Gibbs(blocks), seed=0)


def test_every_kind_of_conjugate_step_under_a_latent_index():
    """Given z the model is exact, so the truth is a sum of exact fits over the values of z."""
    points = np.stack([Y[:3], Y[3:]], 1)

    def model(z=None):
        z = sample("z", dist.Bernoulli(0.6), size=3) if z is None else z
        observe("a", dist.Normal(sample("mu", dist.Normal(np.array([0.0, 1]), 1))[z], 1.5), Y[:3])
        observe("b", dist.Categorical(sample("theta", dist.Dirichlet(np.array([1.0, 2, 2])), size=2)[z]), [0, 2, 2])
        observe("c", dist.Binomial(2, z * sample("p", dist.Beta(2, 3))), [0, 1, 0])
        observe(
            "d",
            dist.MultivariateNormal(np.zeros(2), sample("cov", dist.InverseWishart(12, 9 * PSI), size=2)[z]),
            points,
        )
        observe("e", dist.Poisson(sample("rate", dist.Gamma(3, 2), size=2)[z]), [1, 3, 0])

    states = np.array([z for z in itertools.product([0, 1], repeat=3) if z[1]])
    fits = [ppl.infer(model, {"z": z}, method="exact", seed=0) for z in states]
    weights = special.softmax([fit.log_evidence for fit in fits] + stats.bernoulli.logpmf(states, 0.6).sum(1))
    post = ppl.infer(model, method="gibbs", draws=2000, seed=0)
    assert post.converged
    assert set(post.plan.method.values()) == {"gibbs"}
    assert_mean(post["z"], weights @ states)
    for name in fits[0]:
        assert_mean(post[name], np.tensordot(weights, [fit.mean(name) for fit in fits], 1))
        assert_mean(
            post[name] ** 2, np.tensordot(weights, [fit.mean(name) ** 2 + fit.sd(name) ** 2 for fit in fits], 1)
        )


def test_a_hierarchy_with_a_step_that_is_not_conjugate():
    counts = np.array([1, 4, 0, 7])

    def model():
        shape = sample("shape", dist.Exponential(0.5))
        rate = sample("rate", dist.Gamma(shape + 1, 1), size=4)
        observe("y", dist.Poisson(2 * rate), counts)
        sample("next", dist.Gamma(3, rate[3]))

    def log_density(shape):
        return stats.nbinom.logpmf(counts, shape[:, None] + 1, 1 / 3).sum(1) - shape / 2

    [(mean, sd)], _ = quadrature(log_density, midpoints(0, 20))
    post = ppl.infer(model, method=ppl.Gibbs({"shape": ppl.Metropolis()}), seed=0)
    assert post.plan.method == {"shape": "metropolis", "rate": "gibbs", "next": "gibbs"}
    assert_moments(post, "shape", mean, sd)
    assert_mean(post["rate"], (mean + 1 + counts) / 3)
    assert_mean(post["next"] * post["rate"][..., 3], 3)
