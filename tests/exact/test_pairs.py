"""Each conjugate pair against quadrature or a textbook formula, and the near misses that must be refused."""

import jax.numpy as jnp
import numpy as np
import pytest
from oracles import assert_conditional, assert_identity
from scipy import special, stats
from truth import assert_mean, assert_moments, compilations

import ppl
from ppl import dist, observe, sample
from ppl.plan.finding import Finder

COUNTS, FLIPS = np.array([2, 0, 5, 3, 1]), np.array([1, 0, 1, 1, 0])
TIMES, REALS = np.array([1.7, 1.2, 3.1, 2.4, 1.1]), np.array([0.7, -1.2, 2.1, 0.4, -0.3])
W, GROUP = np.array([0.5, 1.0, 2.0, 1.5, 3.0]), np.array([0, 2, 0, 2, 2])

# A prior, SciPy's, and a grid with its quadrature weights.
U = np.linspace(-25, 25, 5001)
UNIT = special.expit(U), special.expit(U) * special.expit(-U) * 0.01
POSITIVE, REAL = (np.exp(U), np.exp(U) * 0.01), (U, np.full(len(U), 0.01))
PRIORS = {
    "Beta": (dist.Beta(2, 3.5), stats.beta(2, 3.5).logpdf, UNIT),
    "Uniform": (dist.Uniform(0, 1), np.zeros_like, UNIT),
    "Gamma": (dist.Gamma(2.5, 1.5), stats.gamma(2.5, scale=1 / 1.5).logpdf, POSITIVE),
    "Exponential": (dist.Exponential(0.7), stats.expon(scale=1 / 0.7).logpdf, POSITIVE),
    "InverseGamma": (dist.InverseGamma(4, 2), stats.invgamma(4, scale=2).logpdf, POSITIVE),
    "InverseChiSquared": (dist.InverseChiSquared(9, 0.8), stats.invgamma(4.5, scale=3.6).logpdf, POSITIVE),
    "Normal": (dist.Normal(1.5, 2), stats.norm(1.5, 2).logpdf, REAL),
}
# A child, SciPy's log-density of it, and data.
TRIALS = {
    "Bernoulli": (dist.Bernoulli, lambda y, p: stats.bernoulli.logpmf(y, p), FLIPS),
    "complement": (lambda p: dist.Bernoulli(1 - p), lambda y, p: stats.bernoulli.logpmf(y, 1 - p), FLIPS),
    "Binomial": (lambda p: dist.Binomial(COUNTS + 2, p), lambda y, p: stats.binom.logpmf(y, COUNTS + 2, p), COUNTS),
    "Geometric": (dist.Geometric, lambda y, p: stats.geom.logpmf(y + 1, p), COUNTS),
    "NegativeBinomial": (
        lambda p: dist.NegativeBinomial(successes=2.5, probs=1 - p),
        lambda y, p: stats.nbinom.logpmf(y, 2.5, 1 - p),
        COUNTS,
    ),
    "either side": (
        lambda p: dist.Binomial(6, jnp.where(GROUP > 0, p, 1 - p)),
        lambda y, p: stats.binom.logpmf(y, 6, np.where(GROUP > 0, p, 1 - p)),
        COUNTS,
    ),
}
RATES = {
    "Poisson": (lambda t: dist.Poisson(t * W), lambda y, t: stats.poisson.logpmf(y, t * W), COUNTS),
    "no exposure": (
        lambda t: dist.Poisson(t * COUNTS),
        lambda y, t: stats.poisson.logpmf(y, t * COUNTS),
        COUNTS,
    ),
    "Exponential": (lambda t: dist.Exponential(t / W), lambda y, t: stats.expon.logpdf(y, scale=W / t), TIMES),
    "Gamma": (lambda t: dist.Gamma(W, 2 * t), lambda y, t: stats.gamma.logpdf(y, W, scale=0.5 / t), TIMES),
    "InverseGamma": (lambda t: dist.InverseGamma(W, t), lambda y, t: stats.invgamma.logpdf(y, W, scale=t), TIMES),
    "Pareto": (lambda t: dist.Pareto(0.9, t * W), lambda y, t: stats.pareto.logpdf(y, t * W, scale=0.9), TIMES),
    "power": (lambda t: dist.Normal(W, t**-0.5), lambda y, t: stats.norm.logpdf(y, W, t**-0.5), REALS),
    "over sqrt": (lambda t: dist.Normal(1, W / jnp.sqrt(t)), lambda y, t: stats.norm.logpdf(y, 1, W / t**0.5), REALS),
    "sqrt over": (
        lambda t: dist.Normal(1, jnp.sqrt(W / t)),
        lambda y, t: stats.norm.logpdf(y, 1, (W / t) ** 0.5),
        REALS,
    ),
    "HalfNormal": (lambda t: dist.HalfNormal(t**-0.5), lambda y, t: stats.halfnorm.logpdf(y, scale=t**-0.5), TIMES),
    "LogNormal": (
        lambda t: dist.LogNormal(0.3, 1 / jnp.sqrt(t)),
        lambda y, t: stats.lognorm.logpdf(y, t**-0.5, scale=np.exp(0.3)),
        TIMES,
    ),
    "Laplace": (lambda t: dist.Laplace(0.5, W / t), lambda y, t: stats.laplace.logpdf(y, 0.5, W / t), REALS),
    "Weibull": (
        lambda t: dist.Weibull(W * t ** (-1 / 1.7), 1.7),
        lambda y, t: stats.weibull_min.logpdf(y, 1.7, scale=W * t ** (-1 / 1.7)),
        TIMES,
    ),
}
VARIANCES = {
    name: (lambda v, child=child: child(1 / v), lambda y, v, truth=truth: truth(y, 1 / v), y)
    for name, (child, truth, y) in RATES.items()
} | {"sqrt": (lambda v: dist.Normal(W, jnp.sqrt(v)), lambda y, v: stats.norm.logpdf(y, W, v**0.5), REALS)}
MEANS = {
    "Normal": (lambda m: dist.Normal(m, W), lambda y, m: stats.norm.logpdf(y, m, W), REALS),
    "affine": (lambda m: dist.Normal(2 - W * m / 3, 0.7), lambda y, m: stats.norm.logpdf(y, 2 - W * m / 3, 0.7), REALS),
    "LogNormal": (
        lambda m: dist.LogNormal(m + W, 2),
        lambda y, m: stats.lognorm.logpdf(y, 2, scale=np.exp(m + W)),
        TIMES,
    ),
}
CHILDREN = dict(zip(PRIORS, [TRIALS, TRIALS, RATES, RATES, VARIANCES, VARIANCES, MEANS]))
PAIRS = [(prior, child) for prior, children in CHILDREN.items() for child in children]


def integrate(prior, log_likelihood):
    """The posterior's mean and sd, and the log of the evidence."""
    _, log_prior, (x, widths) = PRIORS[prior]
    with np.errstate(all="ignore"):
        heights = log_prior(x) + log_likelihood(x[:, None]).sum(1) + np.log(widths)
    weights = special.softmax(heights)
    return weights @ x, np.sqrt(weights @ (x - weights @ x) ** 2), special.logsumexp(heights)


def exact(model, data=None):
    return ppl.infer(model, data, method="exact", seed=0)


def test_a_coin_needs_no_compiler():
    with compilations() as compiled:
        post = ppl.infer(lambda: observe("heads", dist.Binomial(14, sample("p", dist.Uniform(0, 1))), 10), seed=0)
        assert repr(post.exact["p"]) == "Beta(11, 5)"
        assert post.log_evidence == pytest.approx(-np.log(15))
        assert post.interval("p", 0.8) == pytest.approx(stats.beta(11, 5).interval(0.8))
        assert_moments(post, "p", stats.beta(11, 5).mean(), stats.beta(11, 5).std())
    assert not compiled
    assert post.plan.method == {"p": "exact"}
    assert "conjugate" in str(post.plan)


@pytest.mark.parametrize(("prior", "child"), PAIRS)
def test_pair(prior, child):
    make, truth, y = CHILDREN[prior][child]

    def model():
        observe("y", make(sample("x", PRIORS[prior][0])), y)

    post = exact(model)
    found = post.mean("x"), post.sd("x"), post.log_evidence
    np.testing.assert_allclose(found, integrate(prior, lambda x: truth(y, x)), rtol=1e-7)
    assert_identity(model, None, post, "x")


@pytest.mark.parametrize(
    ("prior", "child"), [pair for pair in PAIRS if pair[0] in ("Beta", "Gamma", "InverseGamma", "Normal")]
)
def test_pair_with_groups_two_children_and_missing_data(prior, child):
    make, truth, y = CHILDREN[prior][child]
    other = np.where(np.arange(5) == 2, np.nan, y)

    def model(group, y, other):
        x = sample("x", PRIORS[prior][0], size=3)
        observe("y", make(x[group]), y)
        observe("other", make(x[2]), other)

    post = exact(model, data := {"group": GROUP, "y": y, "other": other})
    times = [1.0 * (k == GROUP) + (k == 2) * ~np.isnan(other) for k in range(3)]
    means, sds, logs = np.transpose([integrate(prior, lambda x, n=n: np.where(n, n * truth(y, x), 0)) for n in times])
    np.testing.assert_allclose([post.mean("x"), post.sd("x")], [means, sds], rtol=1e-6)
    assert post.log_evidence == pytest.approx(logs.sum(), rel=1e-7)
    assert_identity(model, data, post, "x")


MISSES = {
    "offset": lambda x: 0.9 * x + 0.05,
    "twice": lambda x: x * x / (1 + x * x) + x / 1e9,
    "step": lambda x: x + jnp.where(x > 1e9, 1.0, 0.0),
    "clip": lambda x: jnp.clip(x, 1e-9, 1e9),
    "power": lambda x: x**1.0001,
}


@pytest.mark.parametrize(
    ("prior", "child"), [pair for pair in PAIRS if pair[0] in ("Beta", "Gamma", "InverseGamma", "Normal")]
)
def test_near_misses_are_refused(prior, child):
    make, _, y = CHILDREN[prior][child]
    d = PRIORS[prior][0]
    models = [
        lambda miss=miss: observe("y", make(miss(sample("x", d))), y)
        for name, miss in MISSES.items()
        if prior != "Normal" or name not in ("offset", "power")
    ]
    models.append(lambda: observe("y", dist.Truncated(make(sample("x", d)), high=7), y))
    models.append(lambda: observe("y", make(sample("x", dist.Truncated(d, high=0.9))), y))
    for model in models:
        with pytest.raises(ppl.ModelError, match=r"no closed form\. For 'x'"):
            exact(model)


@pytest.mark.parametrize(
    ("prior", "make", "truth", "y", "why"),
    [
        ("Beta", lambda p: dist.Bernoulli(0.9 * p), lambda y, p: stats.bernoulli.logpmf(y, 0.9 * p), FLIPS, "neither"),
        ("Gamma", lambda t: dist.Poisson(t + 1), lambda y, t: stats.poisson.logpmf(y, t + 1), COUNTS, "added"),
        ("Gamma", lambda t: dist.Normal(0, t), lambda y, t: stats.norm.logpdf(y, 0, t), REALS, "power"),
        (
            "InverseGamma",
            lambda v: dist.Normal(v, jnp.sqrt(v)),
            lambda y, v: stats.norm.logpdf(y, v, v**0.5),
            REALS,
            "loc and scale",
        ),
        (
            "Normal",
            lambda m: dist.Truncated(dist.Normal(m, 1), low=1),
            lambda y, m: stats.norm.logpdf(y, m) - stats.norm.logsf(1, m),
            TIMES,
            "Truncated",
        ),
    ],
)
def test_near_misses_are_sampled_correctly(prior, make, truth, y, why):
    post = ppl.infer(lambda: observe("y", make(sample("x", PRIORS[prior][0])), y), seed=0)
    assert not post.exact
    assert why in " ".join(str(post.plan).split())
    assert_moments(post, "x", *integrate(prior, lambda x: truth(y, x))[:2])


@pytest.mark.parametrize(
    ("prior", "child"), [pair for pair in PAIRS if pair[0] in ("Beta", "Gamma", "InverseGamma", "Normal")]
)
def test_a_near_miss_of_each_pair_is_sampled_correctly(prior, child):
    make, truth, y = CHILDREN[prior][child]
    miss = (lambda x: x + abs(x) / 2) if prior == "Normal" else (lambda x: 0.7 * x + 0.25)
    post = ppl.infer(lambda: observe("y", make(miss(sample("x", PRIORS[prior][0]))), y), seed=0)
    assert not post.exact
    assert_mean(post["x"], integrate(prior, lambda x: truth(y, miss(x)))[0])


@pytest.mark.parametrize("pick", [lambda g, p, q: jnp.where(g, p, q), lambda g, p, q: jnp.stack([q, p])[g]])
@pytest.mark.parametrize("g", [[1, 0, 0, 1, 1], [1] * 5])
def test_separate_latents_in_one_site(pick, g):
    def model(g):
        observe("y", dist.Bernoulli(pick(g, sample("p", dist.Beta(2, 1)), sample("q", dist.Uniform(0, 1)))), FLIPS)

    post, mine = exact(model, {"g": g}), np.array(g) == 1
    p, q = (np.bincount(1 - FLIPS[rows], minlength=2) + prior for rows, prior in [(mine, [2, 1]), (~mine, 1)])
    assert (post.mean("p"), post.mean("q")) == pytest.approx((p[0] / p.sum(), q[0] / q.sum()))
    assert post.log_evidence == pytest.approx(special.betaln(*p) + special.betaln(*q) + np.log(2))


def test_a_product_of_conjugate_latents_is_not_exact():
    def model():
        observe("y", dist.Poisson(sample("a", dist.Gamma(2, 1)) * sample("b", dist.Gamma(2, 1))), COUNTS)

    assert sorted(ppl.explain(model).method.values()) == ["collapsed", "metropolis"]


ALPHA, STATES = np.array([0.5, 1.0, 2.5]), np.array([2, 0, 2, 1, 2])


def log_beta(alpha):
    return np.sum(special.gammaln(alpha).sum(-1) - special.gammaln(np.sum(alpha, -1)))


def test_dirichlet():
    tallies, path = np.array([[3, 0, 1], [1, 1, 4]]), np.array([0, 1, 1, 2, 0, 1])

    def model(y):
        theta = sample("theta", dist.Dirichlet(ALPHA), size=3)
        observe("y", dist.Categorical(theta[GROUP]), y)
        observe("reversed", dist.Categorical(theta[1, ::-1]), 0)
        observe("start", dist.MarkovChain(theta[1], np.eye(3), 2), [1, 1])
        observe("tallies", dist.Multinomial(tallies.sum(1), theta[:2]), tallies)
        observe("path", dist.MarkovChain(ALPHA / 4, theta, 6), path)

    post = exact(model, data := {"y": np.where(np.arange(5) == 1, np.nan, STATES)})
    alpha = np.tile(ALPHA, (3, 1))
    alpha[:2] += tallies
    for cells in (np.delete(GROUP, 1), np.delete(STATES, 1)), (1, 2), (1, 1), (path[:-1], path[1:]):
        np.add.at(alpha, cells, 1)
    np.testing.assert_allclose(post.exact["theta"].concentration, alpha)
    assert post.log_evidence == pytest.approx(log_beta(alpha) - 3 * log_beta(ALPHA) + np.log(4 * 30 / 8))
    np.testing.assert_allclose(
        post.interval("theta", 0.9), stats.beta(alpha, alpha.sum(1)[:, None] - alpha).interval(0.9)
    )
    assert_identity(model, data, post, "theta")


@pytest.mark.parametrize(
    "miss",
    [
        lambda theta: 0.7 * theta[0] + 0.1,
        lambda theta: theta.mean(0),
        lambda theta: theta[0] @ theta,
        lambda theta: theta[:, 0] / theta[:, 0].sum(),
        lambda theta: jnp.array([theta[0, 0], theta[0, 1] / 2, theta[0, 1] / 2 + theta[0, 2]]),
    ],
)
def test_dirichlet_near_misses(miss):
    with pytest.raises(ppl.ModelError, match="no closed form"):
        exact(lambda: observe("y", dist.Categorical(miss(sample("theta", dist.Dirichlet(ALPHA), size=3))), STATES))


def test_a_contaminated_dirichlet_is_sampled_correctly():
    post = ppl.infer(lambda: observe("y", dist.Categorical(0.7 * sample("t", dist.Dirichlet(ALPHA)) + 0.1), 0), seed=0)
    prior = stats.dirichlet(ALPHA)
    assert not post.exact
    assert_mean(post["t"], prior.mean() + 0.7 * prior.cov()[0] / (0.7 * prior.mean()[0] + 0.1))


PSI, POINTS = np.array([[2.0, 0.6], [0.6, 1.0]]), np.stack([REALS, TIMES], 1)


@pytest.mark.parametrize("inverse", [True, False])
def test_wishart(inverse):
    def model():
        if inverse:
            given = {"covariance_matrix": sample("m", dist.InverseWishart(5, PSI), size=3)[GROUP] / W[:, None, None]}
        else:
            m = sample("m", dist.Wishart(5, np.linalg.inv(PSI)), size=3)
            given = {"precision_matrix": m[GROUP] * W[:, None, None]}
        observe("y", dist.MultivariateNormal(np.array([0.5, 1]), **given), POINTS)

    post, residuals, evidence = exact(model), POINTS - [0.5, 1], 0
    df, squares = np.full(3, 5), np.tile(PSI, (3, 1, 1))
    for k, r, w in zip(GROUP, residuals, W):
        evidence += stats.multivariate_t.logpdf(r, shape=squares[k] / (df[k] - 1) / w, df=df[k] - 1)
        df[k], squares[k] = df[k] + 1, squares[k] + w * np.outer(r, r)
    df = df[:, None, None]
    np.testing.assert_allclose(post.mean("m"), squares / (df - 3) if inverse else df * np.linalg.inv(squares))
    assert post.log_evidence == pytest.approx(evidence)
    assert_identity(model, None, post, "m")


@pytest.mark.parametrize(
    "miss",
    [
        lambda m: {"covariance_matrix": m + np.eye(2)},
        lambda m: {"covariance_matrix": m * np.array([[1, 0.5], [0.5, 1]])},
        lambda m: {"covariance_matrix": m * np.eye(2)},
        lambda m: {"covariance_matrix": m[::-1, ::-1]},
        lambda m: {"covariance_matrix": m @ m},
        lambda m: {"precision_matrix": m},
        lambda m: {"covariance_matrix": m, "loc": m[0]},
    ],
)
def test_wishart_near_misses(miss):
    def model():
        observe(
            "y",
            dist.MultivariateNormal(**{"loc": np.zeros(2)} | miss(sample("m", dist.InverseWishart(5, PSI)))),
            POINTS,
        )

    with pytest.raises(ppl.ModelError, match="no closed form"):
        exact(model)


def test_a_wishart_with_an_offset_is_sampled_correctly():
    def model():
        m = sample("m", dist.Wishart(5, PSI / 5))
        observe("y", dist.MultivariateNormal(np.zeros(2), precision_matrix=m + np.eye(2)), POINTS[:2])

    post, prior = ppl.infer(model, seed=0), stats.wishart(5, PSI / 5).rvs(100_000, random_state=0)
    precision = prior + np.eye(2)
    weights = special.softmax(
        np.linalg.slogdet(precision)[1] - (precision * (POINTS[:2].T @ POINTS[:2])).sum((1, 2)) / 2
    )
    mean = np.tensordot(weights, prior, 1)
    assert not post.exact
    assert_mean(post["m"], mean, slack=4 * np.sqrt(np.tensordot(weights**2, (prior - mean) ** 2, 1)))


@pytest.mark.parametrize(
    "make",
    [
        lambda t: dist.MultivariateNormal(np.ones(2), PSI / t),
        lambda t: dist.MultivariateNormal(np.ones(2), precision_matrix=t * np.eye(2)),
        lambda t: dist.MultivariateNormal(np.ones(2), scale_tril=np.linalg.cholesky(PSI) / jnp.sqrt(t)),
        lambda t: dist.GaussianRandomWalk(t**-0.5, 2),
    ],
)
def test_a_precision_that_scales_vectors(make):
    def model():
        observe("y", make(sample("t", dist.Gamma(2, 1))), POINTS)

    assert_identity(model, None, exact(model), "t")


def conditional(name):
    def find(model):
        finder = Finder(model)
        blocks = list(finder.conditionals([name]))
        assert blocks, finder.obstacles
        return blocks[0]

    return find


def chosen(prior, child, y, z=None):
    def model():
        states = sample("z", dist.Categorical(np.ones(2) / 2), size=5) if z is None else sample("z", z)
        observe("y", child(sample("x", prior, size=2), states), y)

    return model


CHAIN = dist.MarkovChain(np.ones(2) / 2, np.ones((2, 2)) / 2, 5)
CHOSEN = {
    "p[z]": chosen(dist.Beta(2, 3), lambda p, z: dist.Binomial(6, p[z]), COUNTS),
    "z * p": chosen(dist.Beta(2, 3), lambda p, z: dist.Binomial(6, z * p[0]), [0, 0, 0, 2, 0]),
    "(1 - z) * p": chosen(dist.Beta(2, 3), lambda p, z: dist.Bernoulli((1 - z) * p[0]), [0, 0, 0, 1, 0], CHAIN),
    "where": chosen(dist.Beta(2, 3), lambda p, z: dist.Bernoulli(jnp.where(z, p[1], 0.3)), FLIPS),
    "rate[z]": chosen(dist.Gamma(2, 3), lambda t, z: dist.Poisson(W * t[z]), COUNTS),
    "(1 + z) * rate": chosen(dist.Gamma(2, 3), lambda t, z: dist.Poisson((1 + z) * t[1]), COUNTS),
    "where, then a root": chosen(dist.Gamma(2, 3), lambda t, z: dist.Normal(z, jnp.where(z, t[0], 4) ** -0.5), REALS),
    "theta[z]": chosen(dist.Dirichlet(ALPHA), lambda t, z: dist.Categorical(t[z]), STATES),
    "theta[z[0]]": chosen(dist.Dirichlet(ALPHA), lambda t, z: dist.Multinomial(5, t[z[0]]), [1, 0, 4]),
    "cov[z]": chosen(dist.InverseWishart(5, PSI), lambda m, z: dist.MultivariateNormal(np.ones(2), m[z]), POINTS),
    "tau[z] * matrix": chosen(
        dist.Gamma(2, 3), lambda t, z: dist.MultivariateNormal(np.ones(2), PSI / t[z][:, None, None]), POINTS
    ),
}


@pytest.mark.parametrize("name", CHOSEN)
def test_conditionals_under_indices_that_are_latent(name):
    assert_conditional(CHOSEN[name], None, "x", conditional("x"))


@pytest.mark.parametrize(
    "model",
    [
        chosen(dist.Beta(2, 3), lambda p, z: dist.Bernoulli((z + 1) / 2 * p[0]), FLIPS),
        chosen(dist.Beta(2, 3), lambda p, z: dist.Bernoulli(z[0] * p[0] / 2), [0], dist.Multinomial(2, np.ones(2) / 2)),
        chosen(dist.Beta(2, 3), lambda p, z: dist.Bernoulli(p[z] * p[0]), FLIPS),
        chosen(dist.Gamma(2, 3), lambda t, z: dist.Poisson(t[z] + z), COUNTS),
        chosen(dist.Gamma(2, 3), lambda t, z: dist.Poisson(jnp.where(z, t[0], 2) * t[0]), COUNTS),
        chosen(dist.Gamma(2, 3), lambda t, z: dist.Poisson((lambda x: x * x)(t[z])), COUNTS),
        chosen(dist.InverseWishart(5, PSI), lambda m, z: dist.MultivariateNormal(0.0, m[z[0]] + np.eye(2)), POINTS),
    ],
)
def test_near_misses_under_indices_that_are_latent(model):
    assert ppl.explain(model, method="gibbs").method["x"] == "hmc"
