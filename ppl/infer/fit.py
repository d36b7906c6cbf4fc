"""`infer`: from a model and its data to a posterior."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import jax
import numpy as np

from ppl.approx.clock import Clock
from ppl.core.data import bind
from ppl.core.sites import ModelFunction
from ppl.errors import ConvergenceWarning, ModelError
from ppl.infer.sampling import sample
from ppl.infer.settings import Settings, chain_inits, chosen_seed, kept_names, positive, whole
from ppl.plan.methods import HMC, Metropolis
from ppl.plan.plan import Plan, missing_notes
from ppl.results.posterior import Posterior
from ppl.structure.checks import checked_model
from ppl.target.draws import Draws
from ppl.target.target import Target

_METHODS = ("auto", "metropolis", "hmc")


def infer(
    model: ModelFunction,
    data: Any = None,
    *,
    method: Any = "auto",
    chains: int | None = None,
    draws: int | None = None,
    warmup: int | None = None,
    seed: int | None = None,
    init: Mapping[str, Any] | None = None,
    min_ess: float = 400,
    max_seconds: float | None = None,
    keep: Iterable[str] | None = None,
    progress: bool | None = None,
) -> Posterior:
    """The posterior of a model's latents, given `data`: a mapping or a DataFrame, matched to its arguments by name."""
    if not isinstance(method, Metropolis | HMC) and method not in _METHODS:
        raise ModelError(f"method is {method!r}. Use one of {_METHODS}, or an object such as ppl.Metropolis(...).")
    chains = whole("chains", chains, 1) or 4
    options = whole("draws", draws, 1), whole("warmup", warmup, 0), chosen_seed(seed), positive("min_ess", min_ess)
    with jax.enable_x64(True), Clock(positive("max_seconds", max_seconds), progress) as clock:
        traced = checked_model(model, bind(model, data))
        settings = Settings(chains, *options, chain_inits(traced, init, chains))
        names = kept_names(traced, keep)
        target = Target(traced, traced.latents, traced.factors)
        with np.errstate(all="ignore"):
            run = sample(target, method, settings, clock)
        found = Draws(traced, run.values.shape[:2], target.space.unpack(run.values), (), settings.seed)
        plan = Plan(run.decisions, (*missing_notes(traced), *run.notes))
        kept = found if names is None else {name: found[name].copy() for name in names}
        post = Posterior(kept, traced.labels, plan, settings.seed, run.faults, run.acceptance_rate)
    if not post.converged:
        warnings.warn(post.notice, ConvergenceWarning, stacklevel=2)
    return post
