"""Gaussian blocks, alone and with an unknown variance, against dense linear algebra; and the reduction of data."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import log_joint, traced
from scipy import special, stats
from truth import assert_mean, assert_moments, midpoints, quadrature

import ppl
from ppl import dist, observe, sample
from ppl.exact.reduction import reduce_data
from ppl.structure.probes import probe

PSI = np.array([[2.0, 0.6], [0.6, 1.0]])


def rows(n):
    """Awkward data: of the four groups `g`, one has a single row and one has none."""
    rng = np.random.default_rng(n)
    g = np.append(2, rng.integers(2, size=n - 1))
    x, h, w = rng.normal(size=(n, 2)), rng.integers(3, size=n), rng.uniform(0.5, 2, n)
    return {"x": x, "g": g, "h": h, "w": w, "y": 3 + x[:, 0] + g + rng.normal(size=n)}


def regression(x, g, h, w, y):
    b = sample("b", dist.MultivariateNormal(np.array([1.0, -1]), PSI))
    observe("y", dist.Normal(sample("a", dist.Normal(2, 3)) + x @ b - 1, w), y)


def flat(x, g, h, w, y):
    observe("y", dist.Normal(sample("a", dist.Flat()) + x @ sample("b", dist.Flat(), size=2), 2), y)


def nested(x, g, h, w, y):
    top = sample("top", dist.Normal(sample("mu", dist.Normal(1, 5)), 2), size=2)
    observe("y", dist.Normal(sample("a", dist.Normal(top[np.array([0, 0, 1, 1])], 0.7))[g], 1 + g), y)


def crossed(x, g, h, w, y):
    a, b = sample("a", dist.Normal(0, 2), size=4), sample("b", dist.Normal(1, 3), size=3)
    observe("y", dist.Normal(sample("mu", dist.Flat()) + a[g] - w * b[h], 1.5), y)


def correlated(x, g, h, w, y):
    b = sample("b", dist.MultivariateNormal(sample("mu", dist.Normal(0, 3), size=2), precision_matrix=PSI), size=4)
    observe("y", dist.Normal((b[g] * x).sum(1), w), y)


def non_centred(x, g, h, w, y):
    a = sample("mu", dist.Normal(0, 3)) + 0.4 * sample("u", dist.Normal(), size=4)
    observe("y", dist.LogNormal(a[g] + x[:, 0] * a[h], w), np.exp(y))


def walks(x, g, h, w, y):
    level = sample("level", dist.GaussianRandomWalk(np.array([0.5, 2, 1]), 4))
    trend = jnp.cumsum(sample("steps", dist.Normal(0.1, 1), size=4))
    observe("y", dist.Normal(level[h, g] + trend[g], 1), y)


def vectors(x, g, h, w, y):
    b, a = sample("b", dist.Normal(0.5, 2), size=(2, 2)), sample("a", dist.Normal(), size=4)
    mean = x @ b + a[g][:, None]
    observe("y", dist.MultivariateNormal(mean, PSI * w[:, None, None]), np.stack([y, y[::-1]], 1))


def totals(x, g, h, w, y):
    parts = sample("parts", dist.Normal(1, 2), size=4)
    observe("totals", dist.Normal(jax.ops.segment_sum(parts, np.array([1, 0, 1, 1]), 3), 0.5), y[:3])
    observe("y", dist.Normal(jnp.where(w > 1, parts[g], sample("other", dist.Normal())), w), np.where(h, y, np.nan))


def dense(model, data):
    """The mean, covariance and log-integral of a quadratic log-density, from its values at unit steps."""
    with jax.enable_x64(True):
        whole = traced(model, data)
        ends = np.cumsum([latent.node.size for latent in whole.latents.values()])
        places = {
            name: part.reshape(latent.node.shape)
            for (name, latent), part in zip(whole.latents.items(), np.split(np.arange(ends[-1]), ends[:-1]))
        }

        def f(x):
            return log_joint(whole.factors, whole.scope({name: x[place] for name, place in places.items()}))

        steps = np.eye(ends[-1])
        zero, ones = f(0 * steps[0]), np.array([f(step) for step in steps])
        precision = ones + ones[:, None] - zero - np.array([[f(a + b) for a in steps] for b in steps])
        covariance = np.linalg.inv(precision)
        mean = covariance @ (ones - zero + np.diag(precision) / 2)
        return places, mean, covariance, f(mean) + np.linalg.slogdet(2 * np.pi * covariance)[1] / 2


@pytest.mark.parametrize("n", [9, 300])
@pytest.mark.parametrize("model", [regression, flat, nested, crossed, correlated, non_centred, walks, vectors, totals])
def test_block(model, n):
    post = ppl.infer(model, rows(n), seed=0)
    places, mean, covariance, evidence = dense(model, rows(n))
    assert set(post.plan.method.values()) == {"exact"}
    assert post.log_evidence == (None if model in (flat, crossed) else pytest.approx(evidence, rel=1e-8))
    for name, place in places.items():
        sd = np.sqrt(np.diag(covariance))[place]
        np.testing.assert_allclose([post.mean(name), post.sd(name)], [mean[place], sd], rtol=1e-6, atol=1e-8)
        np.testing.assert_allclose(post.interval(name, 0.8), stats.norm(mean[place], sd).interval(0.8), atol=1e-6)
    draws = np.concatenate([post[name].reshape(*post[name].shape[:2], -1) for name in places], -1)
    white = (draws - mean) @ np.linalg.cholesky(np.linalg.inv(covariance))
    assert_mean(white, 0)
    assert_mean(white[..., None] * white[..., None, :], np.eye(len(mean)), errors=5)


def normal_inverse_gamma(x, y, mean, spread, a, b):
    """The textbook update, and the evidence as a Student-t density."""
    after = np.linalg.inv(np.linalg.inv(spread) + x.T @ x)
    centre = after @ (np.linalg.solve(spread, mean) + x.T @ y)
    rate = b + (y @ y + mean @ np.linalg.solve(spread, mean) - centre @ np.linalg.solve(after, centre)) / 2
    shape = b / a * (np.eye(len(y)) + x @ spread @ x.T)
    evidence = stats.multivariate_t.logpdf(y, x @ mean, shape, 2 * a) if len(y) else 0.0
    return (
        stats.t(2 * a + len(y), centre, np.sqrt(np.diag(after) * rate / (a + len(y) / 2))),
        a + len(y) / 2,
        rate,
        evidence,
    )


def variance(kind, size=None):
    if kind == "precision":
        return 1 / sample("v", dist.Gamma(3, 2), size=size)
    return sample("v", dist.InverseGamma(3, 2) if kind == "variance" else dist.InverseChiSquared(6, 2 / 3), size=size)


@pytest.mark.parametrize("n", [7, 200])
@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("kind", ["variance", "precision", "chi-squared"])
def test_regression_with_unknown_noise(kind, joint, n):
    mean, spread = np.array([1.0, -1]), PSI if joint else np.diag([4.0, 9])

    def model(x, g, h, w, y):
        v = variance(kind)
        prior = dist.MultivariateNormal(mean, v * spread) if joint else dist.Normal(mean, jnp.sqrt(v * np.diag(spread)))
        observe("y", dist.Normal(x @ sample("b", prior), w * jnp.sqrt(v)), y)

    post, (x, _, _, w, y) = ppl.infer(model, rows(n), method="exact", seed=0), rows(n).values()
    t, a, b, evidence = normal_inverse_gamma(x / w[:, None], y / w, mean, spread, 3, 2)
    np.testing.assert_allclose([post.exact["v"].concentration, post.exact["v"].rate], [a, b], rtol=1e-8)
    np.testing.assert_allclose(
        [post.mean("b"), post.sd("b"), *post.interval("b")], [t.mean(), t.std(), *t.interval(0.9)]
    )
    assert post.log_evidence == pytest.approx(evidence - np.log(w).sum(), rel=1e-8)
    noise = (1 / post["v"] if kind == "precision" else post["v"])[..., None]
    assert_mean((post["b"] - t.mean()) ** 2 / noise, t.var() * (a - 1) / b)


@pytest.mark.parametrize("n", [7, 200])
@pytest.mark.parametrize("scale", [lambda v, g: jnp.sqrt(v)[g], lambda v, g: jnp.sqrt(v[g])])
@pytest.mark.parametrize("kind", ["variance", "precision"])
def test_a_mean_and_a_variance_for_each_group(kind, scale, n):
    def model(x, g, h, w, y):
        v = variance(kind, size=4)
        observe("y", dist.Normal(sample("mu", dist.Normal(1, jnp.sqrt(v / 0.5)))[g], scale(v, g)), y)

    post, data, total = ppl.infer(model, rows(n), method="exact", seed=0), rows(n), 0
    for k in range(4):
        y = data["y"][data["g"] == k]
        t, a, b, evidence = normal_inverse_gamma(np.ones((len(y), 1)), y, np.ones(1), np.array([[2.0]]), 3, 2)
        found = post.mean("mu")[k], post.sd("mu")[k], post.exact["v"].concentration[k], post.exact["v"].rate[k]
        np.testing.assert_allclose(found, [t.mean()[0], t.std()[0], a, b])
        total += evidence
    assert post.log_evidence == pytest.approx(total, rel=1e-8)


@pytest.mark.parametrize("n", [7, 200])
def test_two_samples_with_one_variance(n):
    def model(first, second):
        sd = jnp.sqrt(variance("variance"))
        observe("first", dist.Normal(sample("a", dist.Normal(1, 2 * sd)), sd), first)
        observe("second", dist.Normal(sample("b", dist.Normal(1, 2 * sd)), sd), second)

    y = rows(n)["y"]
    post = ppl.infer(model, {"first": y[:3], "second": y[3:]}, method="exact", seed=0)
    t, _, _, evidence = normal_inverse_gamma(np.eye(2)[1 * (np.arange(n) > 2)], y, np.ones(2), 4 * np.eye(2), 3, 2)
    np.testing.assert_allclose([[f("a"), f("b")] for f in (post.mean, post.sd)], [t.mean(), t.std()])
    assert post.log_evidence == pytest.approx(evidence, rel=1e-8)


@pytest.mark.parametrize("n", [7, 200])
def test_flat_coefficients_cost_degrees_of_freedom(n):
    def model(x, g, h, w, y):
        observe("y", dist.Normal(x @ sample("b", dist.Flat(), size=2), jnp.sqrt(variance("variance"))), y)

    post = ppl.infer(model, rows(n), method="exact", seed=0)
    b, [squares], *_ = np.linalg.lstsq(rows(n)["x"], rows(n)["y"])
    found = *post.mean("b"), post.exact["v"].concentration, post.exact["v"].rate
    np.testing.assert_allclose(found, [*b, 2 + n / 2, 2 + squares / 2])


@pytest.mark.parametrize("inverse", [True, False])
@pytest.mark.parametrize("groups", [1, 4])
def test_normal_inverse_wishart(inverse, groups):
    def model(g, y):
        m = sample("m", dist.InverseWishart(5, PSI) if inverse else dist.Wishart(5, np.linalg.inv(PSI)), size=groups)
        key = "covariance_matrix" if inverse else "precision_matrix"
        mu = sample("mu", dist.MultivariateNormal(np.array([1.0, 0]), **{key: m / 0.5 if inverse else m * 0.5}))
        observe("y", dist.MultivariateNormal(mu[g], **{key: m[g]}), y)

    g, y = rows(40)["g"] % groups, rows(40)["x"]
    post, evidence = ppl.infer(model, {"g": g, "y": y}, method="exact", seed=0), 0
    mean, kappa, df = np.tile([1.0, 0], (groups, 1)), np.full(groups, 0.5), np.full(groups, 5)
    squares = np.tile(PSI, (groups, 1, 1))
    for k, point in zip(g, y):
        r, share = point - mean[k], kappa[k] / (kappa[k] + 1)
        evidence += stats.multivariate_t.logpdf(r, shape=squares[k] / share / (df[k] - 1), df=df[k] - 1)
        squares[k] += share * np.outer(r, r)
        mean[k], kappa[k], df[k] = mean[k] + r * (1 - share), kappa[k] + 1, df[k] + 1
    df = df[:, None, None]
    np.testing.assert_allclose(post.mean("m"), squares / (df - 3) if inverse else df * np.linalg.inv(squares))
    np.testing.assert_allclose(post.mean("mu"), mean)
    np.testing.assert_allclose(post.sd("mu") ** 2, np.diagonal(squares / (df - 3), 0, 1, 2) / kappa[:, None])
    assert post.log_evidence == pytest.approx(evidence, rel=1e-8)
    assert_mean(post["mu"], mean)


def test_a_regression_without_covariates():
    def model(x, y):
        sd = jnp.sqrt(variance("variance"))
        observe("y", dist.Normal(x @ sample("b", dist.Normal(0, sd), size=0) + sample("a", dist.Normal(0, sd)), sd), y)

    y = rows(5)["y"]
    evidence = normal_inverse_gamma(np.ones((5, 1)), y, np.zeros(1), np.eye(1), 3, 2)[-1]
    assert ppl.infer(model, {"x": np.zeros((5, 0)), "y": y}, seed=0).log_evidence == pytest.approx(evidence)


def test_multivariate_regression():
    def model(x, y):
        m = sample("m", dist.InverseWishart(5, PSI))
        observe(
            "y", dist.MultivariateNormal(x @ sample("b", dist.MultivariateNormal(np.zeros(2), 4 * m), size=2), m), y
        )

    x, y = rows(12)["x"], rows(13)["x"][1:]
    post = ppl.infer(model, {"x": x, "y": y}, method="exact", seed=0)
    b = np.linalg.solve(precision := x.T @ x + np.eye(2) / 4, x.T @ y)
    squares = PSI + y.T @ y - b.T @ precision @ b
    np.testing.assert_allclose([post.mean("b"), post.mean("m")], [b, squares / 14])
    np.testing.assert_allclose(post.sd("b") ** 2, np.outer(np.diag(np.linalg.inv(precision)), np.diag(squares)) / 14)
    logs = np.linalg.slogdet([PSI, squares, 4 * precision])[1] @ [2.5, -8.5, -1]
    gammas = special.multigammaln(8.5, 2) - special.multigammaln(2.5, 2)
    assert post.log_evidence == pytest.approx(logs + gammas - 12 * np.log(np.pi), rel=1e-8)


@pytest.mark.parametrize("n", [7, 200])
@pytest.mark.parametrize(
    "parts",
    [
        lambda v, g: (1.0, 0, jnp.sqrt(v[0])),
        lambda v, g: (v[0], 0, jnp.sqrt(v[0])),
        lambda v, g: (jnp.sqrt(v[0]), 0, jnp.sqrt(v[0] + 1)),
        lambda v, g: (jnp.sqrt(v[0]), v[0], jnp.sqrt(v[0])),
        lambda v, g: (jnp.sqrt(v[0]), 0, jnp.sqrt(v)[g]),
        lambda v, g: (jnp.sqrt(v[0]), 0, jnp.sqrt(v[1])),
        lambda v, g: (jnp.sqrt(v[0]), 0, jnp.where(g == 2, 1.0, jnp.sqrt(v[0]))),
    ],
)
def test_a_variance_that_does_not_scale_everything_is_sampled(parts, n):
    def model(x, g, h, w, y):
        prior, shift, scale = parts(variance("variance", size=4), g)
        observe("y", dist.Normal(sample("mu", dist.Normal(0, prior)) + shift, scale), y)

    assert "exact" not in ppl.explain(model, rows(n)).method.values()


@pytest.mark.parametrize(
    "mean", [lambda mu: mu[::-1], lambda mu: mu * np.array([1, 2]), lambda mu: PSI @ mu, lambda mu: mu[0] + 0 * mu]
)
def test_a_mean_that_mixes_a_vector_is_not_normal_inverse_wishart(mean):
    def model():
        m = sample("m", dist.InverseWishart(5, PSI))
        observe(
            "y", dist.MultivariateNormal(mean(sample("mu", dist.MultivariateNormal(np.ones(2), m))), m), rows(5)["x"]
        )

    assert "exact" not in ppl.explain(model).method.values()


def test_a_block_beside_a_simplex_is_collapsed():
    def model(x, g, h, w, y):
        observe("y", dist.Normal(sample("a", dist.Normal()) + x @ sample("shares", dist.Dirichlet(np.ones(2))), 1), y)

    assert ppl.explain(model, rows(9)).method == {"shares": "metropolis", "a": "collapsed"}


def test_independent_priors_on_mean_and_variance():
    def model(y):
        observe("y", dist.Normal(sample("mu", dist.Normal(0, 1)), jnp.sqrt(variance("variance"))), y)

    def log_density(mu, v):
        prior = stats.norm.logpdf(mu) + stats.invgamma.logpdf(v, 3, scale=2)
        return prior - 20 * np.log(v) - 20 * (y.var() + (y.mean() - mu) ** 2) / v

    y = rows(40)["y"]
    post, (truths, _) = (
        ppl.infer(model, {"y": y}, seed=0),
        quadrature(log_density, midpoints(0, 6, 300), midpoints(0, 12, 300)),
    )
    for name, truth in zip(["mu", "v"], truths):
        assert_moments(post, name, *truth)


@pytest.mark.parametrize("kind", [dist.Normal, dist.LogNormal])
@pytest.mark.parametrize(
    "scale", [lambda s, g, w: w, lambda s, g, w: s[1], lambda s, g, w: w * s[g], lambda s, g, w: jnp.exp(s)[g][::-1]]
)
@pytest.mark.parametrize(
    "mean",
    [
        lambda a, x, g, h: 2.0 * jnp.ones(len(g)) + a[0],
        lambda a, x, g, h: a[g] + a[h] * x[:, 0],
        lambda a, x, g, h: 1e3 + jnp.sin(a)[g] + x @ a[:2] ** 2 + x[:, 1] * a[3],
        lambda a, x, g, h: jnp.where(h == 1, x[:, 0], a[g]) + a[1] * a[2] * (x[:, 0] > 0),
    ],
)
def test_reduced_data_have_the_same_density(mean, scale, kind):
    def model(x, g, h, w, y):
        a, s = sample("a", dist.Normal(), size=4), sample("s", dist.HalfNormal(), size=4)
        observe("y", kind(mean(a, x, g, h), scale(s, g, w)), abs(y))

    with jax.enable_x64(True), np.errstate(all="ignore"):
        whole, rng = traced(model, rows(400)), np.random.default_rng(0)
        short, shortened = reduce_data(whole)
        assert shortened["y"][1] < 200
        for scope in (probe(whole, rng) for _ in range(3)):
            assert log_joint(short.factors, scope) == pytest.approx(log_joint(whole.factors, scope), rel=1e-10)
