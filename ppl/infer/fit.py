"""`infer`: from a model and its data to a posterior."""

import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from ppl.approx.clock import Clock
from ppl.core.data import Coding, bind, coding_of
from ppl.core.sites import ModelFunction
from ppl.errors import ConvergenceWarning
from ppl.exact.carrying import carry, resumed
from ppl.infer.sampling import sample
from ppl.infer.settings import Settings, chain_inits, chosen_seed, kept_names, positive, whole
from ppl.plan.choice import first_choice, routes
from ppl.plan.plan import Plan
from ppl.plan.route import Route
from ppl.results.marginals import Marginals
from ppl.results.posterior import Posterior
from ppl.structure.checks import checked_model
from ppl.structure.model import Model
from ppl.target.draws import Draws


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
    chains = whole("chains", chains, 1) or 4
    options = whole("draws", draws, 1), whole("warmup", warmup, 0), chosen_seed(seed), positive("min_ess", min_ess)
    with jax.enable_x64(True), Clock(positive("max_seconds", max_seconds), progress) as clock:
        arguments = bind(model, data)
        traced = checked_model(model, arguments)
        settings = Settings(chains, *options, chain_inits(traced, init, chains), kept_names(traced, keep))
        post = _fit(model, coding_of(arguments), traced, method, settings, clock)
    if not post.converged:
        warnings.warn(post.notice, ConvergenceWarning, stacklevel=2)
    return post


def explain(model: ModelFunction, data: Any = None, *, method: Any = "auto") -> Plan:
    """What `infer` would try first, and why. Nothing is sampled."""
    with jax.enable_x64(True), np.errstate(all="ignore"):
        return first_choice(next(routes(checked_model(model, bind(model, data)), method)), method)


@np.errstate(all="ignore")
def _fit(
    function: ModelFunction, coding: Coding, model: Model, method: Any, settings: Settings, clock: Clock
) -> Posterior:
    route = next(routes(model, method))
    if route.target.space.names:
        run = sample(route, method, settings, clock)
        plan = Plan((*run.decisions, *route.decisions), (*route.notes, *run.notes))
        post = _posterior(route, run.values, plan, settings)
        return replace(post, faults=run.faults, acceptance_rate=run.acceptance_rate)
    log_total, proper = route.log_total, all(latent.proper for latent in model.latents.values())
    length = max(settings.first_draws(), int(np.ceil(settings.min_ess / settings.chains)))
    post = _posterior(route, np.empty((settings.chains, length, 0)), Plan(route.decisions, route.notes), settings)
    update = partial(_update, function, coding, route, settings)
    return replace(
        post, log_evidence=log_total if proper else None, log_evidence_error=0.0 if proper else None, _update=update
    )


def _posterior(route: Route, values: np.ndarray, plan: Plan, settings: Settings) -> Posterior:
    draws = Draws(route.model, values.shape[:2], route.target.space.unpack(values), route.blocks, settings.seed)
    kept = draws if settings.keep is None else {name: draws[name].copy() for name in settings.keep}
    return Posterior(kept, route.model.labels, plan, settings.seed, exact=Marginals(route))


def _update(
    function: ModelFunction, coding: Coding, route: Route, settings: Settings, data: Any, seed: int | None
) -> Posterior:
    """Unless a seed is given, it follows from the last one, so that a seeded series of updates can be repeated."""
    settings = replace(settings, seed=(settings.seed + 1) % 2**63 if seed is None else chosen_seed(seed))
    with jax.enable_x64(True), np.errstate(all="ignore"):
        arguments = bind(function, data, coding)
        model = resumed(checked_model(function, arguments), carry(route.model, route.blocks, route.log_total))
        return _fit(function, coding_of(arguments), model, "exact", settings, Clock())
