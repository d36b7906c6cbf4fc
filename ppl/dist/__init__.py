"""Probability distributions, which compute in NumPy on concrete inputs and in JAX on traced ones.

>>> Beta(11, 5)
Beta(11, 5)
>>> float(Beta(11, 5).mean)
0.6875
"""

from ppl.dist.base import Distribution
from ppl.dist.continuous import (
    Beta,
    Cauchy,
    Exponential,
    Flat,
    Gamma,
    HalfCauchy,
    HalfFlat,
    HalfNormal,
    HalfStudentT,
    InverseChiSquared,
    InverseGamma,
    Laplace,
    LogNormal,
    Normal,
    Pareto,
    StudentT,
    Uniform,
    Weibull,
)
from ppl.dist.derived import Censored, Ordered, Truncated
from ppl.dist.discrete import (
    Bernoulli,
    BetaBinomial,
    Binomial,
    Categorical,
    DiscreteUniform,
    Geometric,
    MarkovChain,
    Multinomial,
    NegativeBinomial,
    Poisson,
)
from ppl.dist.multivariate import (
    Dirichlet,
    GaussianRandomWalk,
    InverseWishart,
    LKJCholesky,
    MultivariateNormal,
    MultivariateStudentT,
    Wishart,
)

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "Binomial",
    "Categorical",
    "Cauchy",
    "Censored",
    "Dirichlet",
    "DiscreteUniform",
    "Distribution",
    "Exponential",
    "Flat",
    "Gamma",
    "GaussianRandomWalk",
    "Geometric",
    "HalfCauchy",
    "HalfFlat",
    "HalfNormal",
    "HalfStudentT",
    "InverseChiSquared",
    "InverseGamma",
    "InverseWishart",
    "LKJCholesky",
    "Laplace",
    "LogNormal",
    "MarkovChain",
    "Multinomial",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "Normal",
    "Ordered",
    "Pareto",
    "Poisson",
    "StudentT",
    "Truncated",
    "Uniform",
    "Weibull",
    "Wishart",
]
