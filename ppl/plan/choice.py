"""The routes that each method allows, and the sampler of first choice on a route."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ppl.errors import ModelError
from ppl.exact.reduction import reduce_data
from ppl.plan.methods import HMC, Gibbs, Metropolis
from ppl.plan.plan import Decision, Plan, listed, missing_notes
from ppl.plan.route import Route, choose_route
from ppl.plan.sweeps import plan_sweep
from ppl.structure.model import Model
from ppl.target.target import Target

METHODS = ("auto", "exact", "gibbs", "metropolis", "hmc")
MOST_INDEPENDENT = 100  # dimensions in which an independence proposal is worth fitting

INDEPENDENCE = (
    "Independence Metropolis-Hastings, which needs one evaluation of the density for each draw. "
    "Its proposal is a mixture of Student-t distributions fitted to the posterior."
)
NUTS = "The no-U-turn sampler, which follows the gradient, with a metric fitted to the scales and correlations."
RANDOM_WALK = "A random walk with Gaussian steps, whose size and shape are fitted during warm-up."


def routes(model: Model, method: Any) -> Iterator[Route]:
    """The route of first choice, and then those to fall back on."""
    if not isinstance(method, Metropolis | HMC | Gibbs) and not (isinstance(method, str) and method in METHODS):
        raise ModelError(f"method is {method!r}. Use one of {METHODS}, or an object such as ppl.Metropolis(...).")
    model, shortened = reduce_data(model)
    notes = missing_notes(model) + tuple(
        f"The {before:,} values of {name} enter only through sufficient statistics, computed once ({after:,} rows)."
        for name, (before, after) in shortened.items()
    )
    route = choose_route(model, discrete=not _asks_for_sweep(method), continuous=method in ("auto", "exact"))
    if method == "exact" and (names := route.target.space.names):
        name = next((name for name in names if name in route.obstacles), names[0])
        raise ModelError(
            f"The posterior of {listed(names)} has no closed form. For {name!r}, "
            f"{route.obstacles.get(name, 'no rule applies')}. Use method='auto' to sample what is left."
        )
    yield replace(route, notes=notes)


def _asks_for_sweep(method: Any) -> bool:
    return method == "gibbs" or isinstance(method, Gibbs) or (isinstance(method, Metropolis) and bool(method.proposal))


def needs_sweep(target: Target, method: Any) -> bool:
    return _asks_for_sweep(method) or any(latent.discrete for latent in target.space.latents)


def first_choice(route: Route, method: Any) -> Plan:
    """The plan before any pilot has run."""
    space, sampled = route.target.space, list[Decision]()
    if space.names and needs_sweep(route.target, method):
        sampled = [part.decision for part in plan_sweep(route, method)]
    elif space.names:
        few = method in ("auto", "metropolis") and space.size <= MOST_INDEPENDENT
        walk = ("metropolis", RANDOM_WALK) if method in ("metropolis", Metropolis()) else ("hmc", NUTS)
        sampled = [Decision(space.names, *(("metropolis", INDEPENDENCE) if few else walk)).because(route.obstacles)]
    return Plan((*sampled, *route.decisions), route.notes)
