"""Conjugate priors as exponential families, and what each kind of child adds to their parameters.

A family has a density proportional to exp(sum of parameter * statistic(x)) times something fixed. A rule gives a
child's coefficients of those same statistics, so a posterior's parameters are the prior's plus the children's.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl import dist
from ppl.dist import ops

Parameters = tuple[Any, ...]


@dataclass(frozen=True)
class Family:
    distribution: Callable[..., Any]
    statistics: Callable[[Any], Parameters]
    log_normaliser: Callable[..., Any]
    reference: Callable[..., Any]  # a value at which children with these coefficients are not very unlikely
    gains: str  # what children add to the parameters, in words
    inverse: bool = False  # the family is that of the reciprocal


def _gamma_normaliser(a: Any, b: Any) -> Any:
    return ops.gammaln(a) - a * ops.log(b)


def _typical_rate(a: Any, b: Any) -> Any:
    return ops.where(b > 0, abs(a) + 1, 1.0) / ops.where(b > 0, b, 1.0)


def _log_det(matrix: Any) -> Any:
    return 2 * ops.log(ops.diagonal(ops.cholesky(matrix), axis1=-2, axis2=-1)).sum(-1)


def _inverse(matrix: Any) -> Any:
    root = ops.solve_triangular(ops.cholesky(matrix), np.eye(matrix.shape[-1]))
    return root.mT @ root


def _wishart_normaliser(df: Any, squares: Any) -> Any:
    size = squares.shape[-1]
    return df / 2 * (size * math.log(2) - _log_det(squares)) + ops.multigammaln(df / 2, size)


def _typical_precisions(df: Any, squares: Any) -> Any:
    return _typical_rate(df[..., None], ops.diagonal(squares, axis1=-2, axis2=-1))[..., None]


_COUNT_AND_SUM = "a count to its concentration, and a sum (of exposures, waiting times or squared errors) to its rate"
_SCATTER = "the number of vectors to its degrees of freedom, and the outer products of their errors to "

GAMMA = Family(dist.Gamma, lambda x: (ops.log(x), -x), _gamma_normaliser, _typical_rate, _COUNT_AND_SUM)
INVERSE_GAMMA = Family(
    dist.InverseGamma,
    lambda x: (-ops.log(x), -1 / x),
    _gamma_normaliser,
    lambda a, b: 1 / _typical_rate(a, b),
    _COUNT_AND_SUM,
    inverse=True,
)
BETA = Family(
    dist.Beta,
    lambda x: (ops.log(x), ops.log1p(-x)),
    lambda a, b: ops.gammaln(a) + ops.gammaln(b) - ops.gammaln(a + b),
    lambda a, b: (a + 1) / (a + b + 2),
    "the successes to its first parameter, and the failures to its second",
)
DIRICHLET = Family(
    dist.Dirichlet,
    lambda x: (ops.log(x),),
    lambda a: ops.gammaln(a).sum(-1) - ops.gammaln(a.sum(-1)),
    lambda a: (a + 1) / (a + 1).sum(-1, keepdims=True),
    "each category's count to that category's concentration",
)
WISHART = Family(
    lambda df, squares: dist.Wishart(df, _inverse(squares)),
    lambda x: (_log_det(x) / 2, -x / 2),
    _wishart_normaliser,
    lambda df, squares: _typical_precisions(df, squares) * np.eye(squares.shape[-1]),
    _SCATTER + "the inverse of its scale matrix",
)
INVERSE_WISHART = Family(
    dist.InverseWishart,
    lambda x: (-_log_det(x) / 2, -_inverse(x) / 2),
    _wishart_normaliser,
    lambda df, squares: np.eye(squares.shape[-1]) / _typical_precisions(df, squares),
    _SCATTER + "its scale matrix",
    inverse=True,
)

# Each prior's family, and its parameters there. Uniform counts only between 0 and 1.
PRIORS: dict[type, tuple[Family, Callable[[Any], Parameters]]] = {
    dist.Gamma: (GAMMA, lambda d: (d.concentration, d.rate)),
    dist.Exponential: (GAMMA, lambda d: (1.0, d.rate)),
    dist.InverseGamma: (INVERSE_GAMMA, lambda d: (d.concentration, d.rate)),
    dist.InverseChiSquared: (INVERSE_GAMMA, lambda d: (d.df / 2, d.df * d.scale / 2)),
    dist.Beta: (BETA, lambda d: (d.concentration1, d.concentration0)),
    dist.Uniform: (BETA, lambda d: (1.0, 1.0)),
    dist.Dirichlet: (DIRICHLET, lambda d: (d.concentration,)),
    dist.Wishart: (WISHART, lambda d: (d.concentration, _inverse(ops.floats(d.scale_matrix)))),
    dist.InverseWishart: (INVERSE_WISHART, lambda d: (d.concentration, d.scale_matrix)),
}


def _quadratic(d: Any, y: Any) -> Parameters:
    residual = (y - d.loc)[..., None]
    z = ops.solve_triangular(d.scale_tril, residual)
    return y.shape[-1] / 2, (z * z).sum((-2, -1)) / 2


# A child whose parameter is c * t**power has a log-density of a * log(t) - b * t + constant. Each rule gives the
# power, and (a, b) from the child's value y and its distribution d at t = 1. Weibull's power is -1 / concentration.
RATE_RULES: dict[tuple[type, str], tuple[float, Callable[[Any, Any], Parameters]]] = {
    (dist.Poisson, "rate"): (1, lambda d, y: (y, d.rate)),
    (dist.Exponential, "rate"): (1, lambda d, y: (1.0, d.rate * y)),
    (dist.Gamma, "rate"): (1, lambda d, y: (d.concentration, d.rate * y)),
    (dist.InverseGamma, "rate"): (1, lambda d, y: (d.concentration, d.rate / y)),
    (dist.Pareto, "alpha"): (1, lambda d, y: (1.0, d.alpha * ops.log(y / d.scale))),
    (dist.Laplace, "scale"): (-1, lambda d, y: (1.0, abs(y - d.loc) / d.scale)),
    (dist.Weibull, "scale"): (math.nan, lambda d, y: (1.0, (y / d.scale) ** d.concentration)),
    (dist.Normal, "scale"): (-0.5, lambda d, y: (0.5, ((y - d.loc) / d.scale) ** 2 / 2)),
    (dist.HalfNormal, "scale"): (-0.5, lambda d, y: (0.5, (y / d.scale) ** 2 / 2)),
    (dist.LogNormal, "scale"): (-0.5, lambda d, y: (0.5, ((ops.log(y) - d.loc) / d.scale) ** 2 / 2)),
    (dist.GaussianRandomWalk, "scale"): (
        -0.5,
        lambda d, y: (y.shape[-1] / 2, (ops.diff(y, prepend=0.0) ** 2).sum(-1) / (2 * d.scale**2)),
    ),
    (dist.MultivariateNormal, "precision_matrix"): (1, _quadratic),
    (dist.MultivariateNormal, "covariance_matrix"): (-1, _quadratic),
    (dist.MultivariateNormal, "scale_tril"): (-0.5, _quadratic),
}

# The successes and failures that a child with a `probs` parameter has seen.
TRIAL_RULES: dict[type, Callable[[Any, Any], Parameters]] = {
    dist.Bernoulli: lambda d, y: (y, 1 - y),
    dist.Binomial: lambda d, y: (y, d.total_count - y),
    dist.Geometric: lambda d, y: (1.0, y),
    dist.NegativeBinomial: lambda d, y: (d.successes, y),
}
