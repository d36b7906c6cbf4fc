"""One table of families, each built from three positive numbers, beside an independent reference."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from ppl import dist
from ppl.dist import ops


class Family(NamedTuple):
    name: str
    build: Callable
    reference: Callable  # A frozen SciPy distribution, or a log-density.

    def log_prob(self, theta, x):
        reference = self.reference(*theta)
        density = getattr(reference, "logpmf", None) or getattr(reference, "logpdf", reference)
        return np.array([density(value) for value in x]) if np.ndim(x) > 1 else density(x)


class Folded:
    def __init__(self, whole):
        self.logpdf = lambda x: whole.logpdf(x) + math.log(2)
        self.cdf = lambda x: 2 * whole.cdf(x) - 1


class Cut:
    """A SciPy distribution truncated or censored, by plain arithmetic on its distribution function."""

    def __init__(self, base, low, high, *, censor=False):
        discrete = hasattr(base, "pmf")
        self.density = base.pmf if discrete else base.pdf
        self.base, self.low, self.high, self.censor = base, low, high, censor
        self.below, self.top = base.cdf(low - discrete), base.sf(high - discrete)

    def logpdf(self, x):
        if self.censor:
            return np.log(np.select([x == self.low, x == self.high], [self.base.cdf(x), self.top], self.density(x)))
        return np.log(self.density(x) / (self.base.cdf(self.high) - self.below))

    def cdf(self, x):
        if self.censor:
            return np.where(x >= self.high, 1, self.base.cdf(x))
        return (self.base.cdf(x) - self.below) / (self.base.cdf(self.high) - self.below)


def vector(*entries):
    return ops.stack([ops.floats(entry) for entry in entries])


def shares(*weights):
    return vector(*weights) / sum(weights)


def factor(a, b, c):
    return ops.stack([vector(a, 0), vector(b - 1, c)])


def matrix(a, b, c):
    return factor(a, b, c) @ factor(a, b, c).T


def transitions(a, b, c):
    return ops.stack([shares(a, b), shares(c, 1)])


def chain(a, b, c):
    return lambda x: np.log(shares(b, c)[x[0]] * transitions(a, b, c)[x[:-1], x[1:]].prod())


def lkj(eta):
    """Lewandowski, Kurowicka and Joe's density of a 3 by 3 correlation matrix, times the factor's Jacobian."""
    log_volume = (2 * eta - 1) * math.log(2) + special.betaln(eta, eta) + 2 * (2 * eta) * math.log(2)
    log_volume += 2 * special.betaln(eta + 0.5, eta + 0.5)
    return lambda x: (eta - 1) * np.linalg.slogdet(x @ x.T)[1] + np.log(x[1, 1]) - log_volume


def table(probs, low=0):
    return stats.rv_discrete(values=(low + np.arange(len(probs)), probs))


SCALAR = [
    Family("Normal", lambda a, b, c: dist.Normal(a, b), lambda a, b, c: stats.norm(a, b)),
    Family("HalfNormal", lambda a, b, c: dist.HalfNormal(a), lambda a, b, c: stats.halfnorm(0, a)),
    Family("LogNormal", lambda a, b, c: dist.LogNormal(a, b / 4), lambda a, b, c: stats.lognorm(b / 4, 0, np.exp(a))),
    Family("StudentT", lambda a, b, c: dist.StudentT(4 * a, b, c), lambda a, b, c: stats.t(4 * a, b, c)),
    Family("HalfStudentT", lambda a, b, c: dist.HalfStudentT(4 * a, b), lambda a, b, c: Folded(stats.t(4 * a, 0, b))),
    Family("Cauchy", lambda a, b, c: dist.Cauchy(a, b), lambda a, b, c: stats.cauchy(a, b)),
    Family("HalfCauchy", lambda a, b, c: dist.HalfCauchy(a), lambda a, b, c: stats.halfcauchy(0, a)),
    Family("Laplace", lambda a, b, c: dist.Laplace(a, b), lambda a, b, c: stats.laplace(a, b)),
    Family("Uniform", lambda a, b, c: dist.Uniform(-a, b), lambda a, b, c: stats.uniform(-a, a + b)),
    Family("Beta", lambda a, b, c: dist.Beta(a, b), lambda a, b, c: stats.beta(a, b)),
    Family("Gamma", lambda a, b, c: dist.Gamma(a, b), lambda a, b, c: stats.gamma(a, 0, 1 / b)),
    Family("InverseGamma", lambda a, b, c: dist.InverseGamma(4 * a, b), lambda a, b, c: stats.invgamma(4 * a, 0, b)),
    Family(
        "InverseChiSquared",
        lambda a, b, c: dist.InverseChiSquared(8 * a, b),
        lambda a, b, c: stats.invgamma(4 * a, 0, 4 * a * b),
    ),
    Family("Exponential", lambda a, b, c: dist.Exponential(a), lambda a, b, c: stats.expon(0, 1 / a)),
    Family("Weibull", lambda a, b, c: dist.Weibull(a, b), lambda a, b, c: stats.weibull_min(b, 0, a)),
    Family("Pareto", lambda a, b, c: dist.Pareto(b, 4 * a), lambda a, b, c: stats.pareto(4 * a, 0, b)),
    Family("Bernoulli", lambda a, b, c: dist.Bernoulli(a / 6), lambda a, b, c: stats.bernoulli(a / 6)),
    Family(
        "Bernoulli-logits",
        lambda a, b, c: dist.Bernoulli(logits=a - b),
        lambda a, b, c: stats.bernoulli(special.expit(a - b)),
    ),
    Family("Binomial", lambda a, b, c: dist.Binomial(9, a / 6), lambda a, b, c: stats.binom(9, a / 6)),
    Family(
        "Binomial-logits",
        lambda a, b, c: dist.Binomial(90, logits=a - b),
        lambda a, b, c: stats.binom(90, special.expit(a - b)),
    ),
    Family("Geometric", lambda a, b, c: dist.Geometric(a / 6), lambda a, b, c: stats.geom(a / 6, -1)),
    Family("Poisson", lambda a, b, c: dist.Poisson(a), lambda a, b, c: stats.poisson(a)),
    Family("DiscreteUniform", lambda a, b, c: dist.DiscreteUniform(-2, 5), lambda a, b, c: stats.randint(-2, 6)),
    Family("BetaBinomial", lambda a, b, c: dist.BetaBinomial(a, b, 300), lambda a, b, c: stats.betabinom(300, a, b)),
    Family(
        "NegativeBinomial",
        lambda a, b, c: dist.NegativeBinomial(successes=a, probs=b / 6),
        lambda a, b, c: stats.nbinom(a, b / 6),
    ),
    Family(
        "NegativeBinomial-mean",
        lambda a, b, c: dist.NegativeBinomial(mean=a, concentration=b),
        lambda a, b, c: stats.nbinom(b, b / (a + b)),
    ),
    Family("Categorical", lambda *t: dist.Categorical(shares(*t), low=5), lambda *t: table(shares(*t), 5)),
    Family("Categorical-logits", lambda *t: dist.Categorical(logits=vector(*t)), lambda *t: table(special.softmax(t))),
    Family(
        "Truncated-Normal",
        lambda a, b, c: dist.Truncated(dist.Normal(a, b), low=c),
        lambda a, b, c: stats.truncnorm((c - a) / b, np.inf, a, b),
    ),
    Family(
        "Truncated-Gamma",
        lambda a, b, c: dist.Truncated(dist.Gamma(a, b), 0.2, c),
        lambda a, b, c: Cut(stats.gamma(a, 0, 1 / b), 0.2, c),
    ),
    Family(
        "Truncated-StudentT",
        lambda a, b, c: dist.Truncated(dist.StudentT(4 * a, b - 1, c), high=0),
        lambda a, b, c: Cut(stats.t(4 * a, b - 1, c), -np.inf, 0),
    ),
    Family(
        "Truncated-Poisson",
        lambda a, b, c: dist.Truncated(dist.Poisson(a), 1, 6),
        lambda a, b, c: Cut(stats.poisson(a), 1, 6),
    ),
    Family(
        "Censored-Weibull",
        lambda a, b, c: dist.Censored(dist.Weibull(a, b), 1.0, 2.5),
        lambda a, b, c: Cut(stats.weibull_min(b, 0, a), 1.0, 2.5, censor=True),
    ),
    Family(
        "Censored-Binomial",
        lambda a, b, c: dist.Censored(dist.Binomial(9, a / 6), 2, 5),
        lambda a, b, c: Cut(stats.binom(9, a / 6), 2, 5, censor=True),
    ),
]

ARRAY = [
    Family("Multinomial", lambda *t: dist.Multinomial(7, shares(*t)), lambda *t: stats.multinomial(7, shares(*t))),
    Family("MarkovChain", lambda a, b, c: dist.MarkovChain(shares(b, c), transitions(a, b, c), 4), chain),
    Family("Dirichlet", lambda *t: dist.Dirichlet(list(t)), lambda *t: stats.dirichlet(t)),
    Family(
        "MultivariateNormal",
        lambda *t: dist.MultivariateNormal(list(t[:2]), matrix(*t)),
        lambda *t: stats.multivariate_normal(t[:2], matrix(*t)),
    ),
    Family(
        "MultivariateNormal-precision",
        lambda *t: dist.MultivariateNormal(t[0], precision_matrix=matrix(*t)),
        lambda *t: stats.multivariate_normal([t[0]] * 2, np.linalg.inv(matrix(*t))),
    ),
    Family(
        "MultivariateStudentT",
        lambda *t: dist.MultivariateStudentT(4 * t[0], list(t[1:]), factor(*t)),
        lambda *t: stats.multivariate_t(t[1:], matrix(*t), 4 * t[0]),
    ),
    Family("Wishart", lambda *t: dist.Wishart(2 + t[0], matrix(*t)), lambda *t: stats.wishart(2 + t[0], matrix(*t))),
    Family(
        "InverseWishart",
        lambda *t: dist.InverseWishart(12 + t[0], matrix(*t)),
        lambda *t: stats.invwishart(12 + t[0], matrix(*t)),
    ),
    Family("LKJCholesky", lambda a, b, c: dist.LKJCholesky(3, a), lambda a, b, c: lkj(a)),
    Family(
        "GaussianRandomWalk",
        lambda a, b, c: dist.GaussianRandomWalk(a, 3),
        lambda a, b, c: stats.multivariate_normal(None, a**2 * np.minimum.outer([1, 2, 3], [1, 2, 3])),
    ),
    Family(
        "Ordered",
        lambda a, b, c: dist.Ordered(dist.Exponential(a), 3),
        lambda a, b, c: lambda x: stats.expon(0, 1 / a).logpdf(x).sum() + math.log(6),
    ),
    Family(
        "Ordered-unlike",
        lambda a, b, c: dist.Ordered(dist.Normal([a, b, c], 3.0), 3),
        lambda a, b, c: lambda x: stats.norm([a, b, c], 3).logpdf(x).sum() + math.log(6),
    ),
]

FAMILIES = SCALAR + ARRAY
THETA = (2.5, 1.5, 3.0)
