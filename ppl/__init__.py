"""A small probabilistic programming language on JAX."""

from ppl import dist, handlers
from ppl.core.effects import condition, do
from ppl.core.primitives import deterministic, factor, observe, plate, sample
from ppl.crosscheck import crosscheck, to_numpyro
from ppl.errors import ConvergenceWarning, ModelError
from ppl.infer.drawing import graph
from ppl.infer.estimate import find_map, find_mle
from ppl.infer.fit import explain, infer
from ppl.infer.forward import log_density, simulate
from ppl.infer.loading import load
from ppl.plan.methods import HMC, Gibbs, Importance, Metropolis, Rejection, Variational
from ppl.plan.plan import Plan
from ppl.results.estimate import Estimate
from ppl.results.posterior import Posterior

__all__ = [
    "HMC",
    "ConvergenceWarning",
    "Estimate",
    "Gibbs",
    "Importance",
    "Metropolis",
    "ModelError",
    "Plan",
    "Posterior",
    "Rejection",
    "Variational",
    "condition",
    "crosscheck",
    "deterministic",
    "dist",
    "do",
    "explain",
    "factor",
    "find_map",
    "find_mle",
    "graph",
    "handlers",
    "infer",
    "load",
    "log_density",
    "observe",
    "plate",
    "sample",
    "simulate",
    "to_numpyro",
]
