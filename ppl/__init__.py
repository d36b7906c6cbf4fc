"""A small probabilistic programming language on JAX."""

from ppl import dist, handlers
from ppl.core.effects import condition, do
from ppl.core.primitives import deterministic, factor, observe, plate, sample
from ppl.errors import ConvergenceWarning, ModelError
from ppl.infer.fit import explain, infer
from ppl.infer.forward import log_density, simulate
from ppl.plan.methods import HMC, Gibbs, Metropolis
from ppl.plan.plan import Plan
from ppl.results.posterior import Posterior

__all__ = [
    "HMC",
    "ConvergenceWarning",
    "Gibbs",
    "Metropolis",
    "ModelError",
    "Plan",
    "Posterior",
    "condition",
    "deterministic",
    "dist",
    "do",
    "explain",
    "factor",
    "handlers",
    "infer",
    "log_density",
    "observe",
    "plate",
    "sample",
    "simulate",
]
