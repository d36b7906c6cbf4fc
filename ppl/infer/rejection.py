"""Rejection sampling: a draw of log-weight w is kept with probability exp(w - bound)."""

import math

import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.modes import Modes
from ppl.approx.sources import Offered, Weighted
from ppl.approx.summit import Surface, ascend, find_summit
from ppl.errors import ModelError
from ppl.infer.run import Run
from ppl.infer.settings import Settings
from ppl.infer.weighting import budget, first_batch, shortfall
from ppl.plan.plan import listed
from ppl.target.target import Target

_MARGIN = 1e-3  # over the highest log-weight that optimisation finds


def reject(
    source: Offered, bound: float | None, modes: Modes, rng: np.random.Generator, settings: Settings, clock: Clock
) -> Run:
    target, wanted = source.target, settings.chains * settings.first_draws()
    most, batch = 25 * budget(source, target, settings), first_batch(source, target, rng, 4096)
    limit = _bound(source, batch, rng, settings) if bound is None else float(bound)
    if modes.peaks:
        tops = np.array([peak.position for peak in modes.peaks])
        _require_under(target, Weighted(np.array([target.evaluate(top)[1] for top in tops]), source.weigh(tops)), limit)
    kept, accepted, tried, total, squares = [], 0, 0, 0.0, 0.0
    while True:
        _require_under(target, batch, limit)
        chances = np.exp(batch.log_weights - limit)
        kept.append(batch.values[rng.random(len(chances)) < chances])
        accepted, tried = accepted + len(kept[-1]), tried + len(chances)
        total, squares = total + chances.sum(), squares + chances @ chances
        clock.show("sampling", min(accepted, wanted), wanted)
        hopeless = tried > most / 100 and total / tried * most < min(wanted, settings.min_ess)
        if accepted >= wanted or hopeless or tried >= most or clock.expired:
            break
        needed = 1.1 * (wanted - accepted) * tried / max(total, 1e-9)
        batch = source.draw(rng, int(max(256, min(needed, 2**20 // target.space.width, 2e8 // source.work, 2**17))))
    rate, length = total / tried, min(accepted, wanted) // settings.chains
    slow = f"only {accepted:,} of {tried:,} proposals for {listed(target.space.names)} were accepted"
    repair = "Use a proposal nearer the posterior, or method='auto'"
    if not length:
        raise ModelError(f"Rejection sampling stopped: {slow}, an acceptance rate of about {rate:.1g}. {repair}.")
    faults = shortfall(settings.chains * length, settings, clock)
    if accepted < wanted and (faults or settings.draws):
        faults.append(f"{slow}, an acceptance rate of {rate:.2g}. {repair}")
    values = np.concatenate(kept)[: settings.chains * length].reshape(settings.chains, length, -1)
    evidence = limit + math.log(rate), math.sqrt(max(squares / total**2 - 1 / tried, 0))
    note = f"Under the log-bound {limit:.6g}, {accepted:,} of {tried:,} proposals were accepted."
    return Run(values, (), tuple(faults), accepted / tried, notes=(note,), evidence=evidence)


def _bound(source: Offered, pilot: Weighted, rng: np.random.Generator, settings: Settings) -> float:
    """The highest log-weight, from dispersed starts and the best of a pilot; or 0, which bounds any probability."""
    space, repair = source.target.space, "Pass ppl.Rejection(proposal=, log_bound=), or use method='importance'."
    surface = Surface(source.target.model, space.names, source.ratio)
    if any(latent.discrete for latent in space.latents) or not surface.differentiable:
        if all(factor.distribution is not None and factor.support.discrete for factor in source.ratio):
            return 0.0
        raise ModelError(f"No bound can be found over {listed(space.names)}, which have no gradient. {repair}")
    clock = Clock()  # no draw is valid until the search has ended, so max_seconds does not cut it short
    starts = [surface.locate(space.scope(row)) for row in pilot.values[np.argsort(-pilot.log_weights)[:4]]]
    summits = [find_summit(surface, rng, clock, settings.inits[0])]
    summits += [ascend(surface, start, clock, summits) for start in starts if surface.log_density(start) > -np.inf]
    best = max(summits, key=lambda summit: (summit.unbounded, summit.height))
    # A ridge or a plateau bounds the weights as well as a peak does, if every climb has levelled off there.
    level = np.abs(surface.value_and_gradient(best.position)[1]).max() < 1e-3 and all(
        not summit.fault or summit.height > best.height - _MARGIN for summit in summits
    )
    if best.unbounded or (best.fault and not level):
        cause = best.fault.split(". ")[0]
        raise ModelError(f"No bound was found on the ratio of the model to the proposal: {cause}. {repair}")
    return best.height + _MARGIN


def _require_under(target: Target, batch: Weighted, bound: float) -> None:
    worst = np.nan_to_num(batch.log_weights, nan=-np.inf).argmax()
    if batch.log_weights[worst] > bound + 1e-9 * (1 + abs(bound)):
        values = list(target.space.unpack(batch.values[worst]).items())[:6]
        where = ", ".join(f"{name!r} = {np.array2string(x, precision=4, threshold=6)}" for name, x in values)
        raise ModelError(
            f"The bound is violated: at {where}, log joint minus log proposal is {batch.log_weights[worst]:.8g}, "
            f"above log_bound={bound:.8g}. Raise log_bound, or use a proposal with heavier tails."
        )
