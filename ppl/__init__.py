"""A small probabilistic programming language on JAX."""

from ppl import dist, handlers
from ppl.core.effects import condition, do
from ppl.core.primitives import deterministic, factor, observe, plate, sample
from ppl.errors import ConvergenceWarning, ModelError
from ppl.infer.fit import infer
from ppl.infer.forward import log_density, simulate
from ppl.plan.methods import HMC, Metropolis
from ppl.plan.plan import Plan
from ppl.results.posterior import Posterior

__all__ = [
    "HMC",
    "ConvergenceWarning",
    "Metropolis",
    "ModelError",
    "Plan",
    "Posterior",
    "condition",
    "deterministic",
    "dist",
    "do",
    "factor",
    "handlers",
    "infer",
    "log_density",
    "observe",
    "plate",
    "sample",
    "simulate",
]
