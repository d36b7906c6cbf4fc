"""`post.update` gives what fitting all the data at once gives."""

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from truth import assert_mean

import ppl
from ppl import dist, observe, plate, sample

PSI, RNG, N = np.array([[2.0, 0.6], [0.6, 1.0]]), np.random.default_rng(0), 130
# Labels arrive in sorted order, so that one fit codes them as a series of updates does. Some batches lack some.
FRAME = pd.DataFrame(
    {
        "g": [*"abab", *"cca", *RNG.choice([*"bcd"], N - 9), *"ee"],
        "x": RNG.normal(size=N),
        "y": np.where(np.arange(N) == 5, np.nan, RNG.normal(2, 1, N)),
        "z": RNG.normal(size=N),
        "k": RNG.integers(3, size=N),
    }
)


def beta(g, k):
    with plate("g", g.categories):
        p = sample("p", dist.Uniform(0, 1))
    observe("k", dist.Binomial(2, p[g]), k)


def two_betas(x, k):
    observe("k", dist.Binomial(2, jnp.where(x > 0, sample("p", dist.Beta(2, 1)), sample("q", dist.Beta(1, 3)))), k)


def gamma(x, k):
    observe("k", dist.Poisson(abs(x) * sample("rate", dist.Exponential(2))), k)


def inverse_gamma(y):
    observe("y", dist.Normal(0, jnp.sqrt(sample("v", dist.InverseChiSquared(5, 2)))), y)


def dirichlet(g, k):
    with plate("g", g.categories):
        theta = sample("theta", dist.Dirichlet(np.array([1, 2, 0.5])))
    observe("k", dist.Categorical(theta[g]), k)


def wishart(g, x, z):
    with plate("g", g.categories):
        m = sample("m", dist.Wishart(4, PSI))
    observe("xz", dist.MultivariateNormal(np.zeros(2), precision_matrix=m[g]), np.stack([x, z], 1))


def hierarchy(g, x, y):
    mu, b = sample("mu", dist.Normal(1, 3)), sample("b", dist.Normal(0, 2))
    with plate("g", g.categories):
        a = sample("a", dist.Normal(mu, 0.5))
    observe("y", dist.Normal(a[g] + b * x, 1.5), y)


def slopes(g, x, y):
    mu = sample("mu", dist.Flat(), size=2)
    with plate("g", g.categories):
        b = sample("b", dist.MultivariateNormal(mu, PSI))
    observe("y", dist.Normal(b[g, 0] + b[g, 1] * x, 1), y)


def unknown_noise(g, x, y):
    sd = sample("tau", dist.Gamma(3, 2)) ** -0.5
    mu, b = sample("mu", dist.Normal(1, 3 * sd)), sample("b", dist.Normal(0, 2 * sd))
    with plate("g", g.categories):
        a = sample("a", dist.Normal(mu, sd))
    observe("y", dist.Normal(a[g] + b * x, sd), y)


def noise_by_group(g, x, y):
    with plate("g", g.categories):
        sd = jnp.sqrt(sample("v", dist.InverseGamma(3, 2)))
        a, b = sample("a", dist.Normal(1, 2 * sd)), sample("b", dist.Normal(0, sd))
    observe("y", dist.Normal(a[g] + b[g] * x, sd[g]), y)


def two_samples(y, z):
    sd = jnp.sqrt(sample("v", dist.InverseGamma(3, 2)))
    observe("y", dist.Normal(sample("a", dist.Normal(1, sd)), sd), y)
    observe("z", dist.Normal(sample("b", dist.Normal(1, sd)), sd), z)


def unknown_covariance(x, z):
    m = sample("m", dist.InverseWishart(6, PSI))
    observe(
        "xz", dist.MultivariateNormal(sample("mu", dist.MultivariateNormal(np.ones(2), 2 * m)), m), np.stack([x, z], 1)
    )


def shared_covariance(g, x, z):
    m = sample("m", dist.Wishart(6, PSI))
    top = sample("top", dist.MultivariateNormal(np.ones(2), precision_matrix=m / 4))
    with plate("g", g.categories):
        mu = sample("mu", dist.MultivariateNormal(top, precision_matrix=m))
    observe("xz", dist.MultivariateNormal(mu[g], precision_matrix=m), np.stack([x, z], 1))


def covariance_by_group(g, x, z):
    with plate("g", g.categories):
        m = sample("m", dist.InverseWishart(6, PSI))
        mu = sample("mu", dist.MultivariateNormal(np.ones(2), 2 * m))
    observe("xz", dist.MultivariateNormal(mu[g], m[g]), np.stack([x, z], 1))


def network(x, k):
    a = sample("a", dist.Bernoulli(0.3))
    b = sample("b", dist.DiscreteUniform(2, 4))
    c = sample("c", dist.Binomial(2, 0.2 + 0.5 * a))
    observe("k", dist.Poisson(0.9 + 0.05 * b + 0.03 * c), k)
    observe("x", dist.Normal(0.1 * a, 1), x)


def state_by_group(g, x):
    top = sample("top", dist.Bernoulli(0.4))
    with plate("g", g.categories):
        state = sample("state", dist.Bernoulli(0.2 + 0.5 * top))
    observe("x", dist.Normal(0.2 * state[g] - 0.1 * top, 1), x)


def apart(x, y, k):
    observe("x", dist.Normal(0.1 * sample("state", dist.Categorical(np.array([0.2, 0.5, 0.3]))), 1), x)
    observe("y", dist.Normal(sample("mu", dist.Normal()), 1), y)
    observe("k", dist.Geometric(sample("p", dist.Beta(1, 1))), k)
    sample("idle", dist.Gamma(2, 1))


MODELS = [beta, two_betas, gamma, inverse_gamma, dirichlet, wishart, hierarchy, slopes, unknown_noise, noise_by_group]
MODELS += [two_samples, unknown_covariance, shared_covariance, covariance_by_group, network, state_by_group, apart]


@pytest.mark.parametrize("model", MODELS)
def test_updates_equal_one_fit(model):
    post, start = ppl.infer(model, FRAME[:4], seed=0), 4
    for end in 5, 6, 6, 7, N - 2, N:  # among the batches are one whose y is missing and an empty one
        post, start = post.update(FRAME[start:end]), end
    whole = ppl.infer(model, FRAME, seed=0)
    assert post.log_evidence == (None if model is slopes else pytest.approx(whole.log_evidence, rel=1e-9))
    assert post.exact.keys() == whole.exact.keys() == whole.keys()
    for name in whole:
        assert post.labels[name] == whole.labels[name]
        np.testing.assert_allclose([post.mean(name), post.sd(name)], [whole.mean(name), whole.sd(name)], 1e-7, 1e-10)
        assert_mean(post[name], whole.mean(name), errors=5, slack=0.03 * whole.sd(name))


def test_a_new_label_goes_after_the_known_ones():
    first = ppl.infer(beta, {"g": ["m", "z"], "k": [2, 0]}, seed=0)
    post = first.update({"g": ["z", "a"], "k": [0, 1]})
    assert post.labels["p"] == (("m", "z", "a"),)
    np.testing.assert_allclose(post.mean("p"), [3 / 4, 1 / 6, 1 / 2])
    np.testing.assert_allclose(first.mean("p"), [3 / 4, 1 / 4])


def test_a_latent_for_each_row_cannot_change_length():
    def model(y):
        observe("y", dist.Normal(sample("truth", dist.Normal(), size=len(y)), 1), y)

    with pytest.raises(ppl.ModelError, match=r"'truth'.*give it a fixed size"):
        ppl.infer(model, {"y": [1.0, 2]}, seed=0).update({"y": [1.0, 2, 3]})


def test_a_sampled_fit_cannot_be_updated():
    def model(y):
        observe("y", dist.Cauchy(sample("mu", dist.Normal()), 1), y)

    with pytest.raises(ppl.ModelError, match=r"Only an exact.*mu"):
        ppl.infer(model, {"y": [1.0]}, seed=0).update({"y": [2.0]})
