"""From weighted draws to a run: enough of them, checked, Pareto-smoothed and resampled."""

import math

import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.modes import Modes
from ppl.approx.sources import Source, Weighted
from ppl.diagnostics import smooth, tail_fault, weight_ess
from ppl.errors import ModelError
from ppl.infer.run import Run
from ppl.infer.settings import Settings
from ppl.plan.plan import listed
from ppl.target.target import Target

_NOTICEABLE = 0.005  # a mode's share of the posterior


def budget(source: Source, target: Target, settings: Settings) -> int:
    """The most draws to weigh."""
    affordable = min(1e6, 1e10 / source.work, 2e7 / target.space.width) * max(1, settings.min_ess / 400)
    return int(max(affordable, 3 * settings.chains * settings.first_draws()))


def first_batch(source: Source, target: Target, rng: np.random.Generator, n: int) -> Weighted:
    batch = source.draw(rng, n)
    if not np.any(batch.log_weights > -np.inf):
        raise ModelError(
            f"The model gives zero density to all {n:,} proposals for {listed(target.space.names)}. "
            "Use a proposal that reaches values under which the data are possible, or method='auto'."
        )
    return batch


def shortfall(ess: float, settings: Settings, clock: Clock) -> list[str]:
    if ess >= settings.min_ess:
        return []
    late = [f"time ran out at max_seconds={clock.allowed:g}"] * clock.expired
    return [*late, f"there are {ess:.0f} effective draws, short of {settings.min_ess:g}"]


def weighted_run(
    source: Source, target: Target, modes: Modes, rng: np.random.Generator, settings: Settings, clock: Clock
) -> Run:
    """Draw until the weights are worth as many draws as the run will hold, or the budget ends."""
    wanted, most = settings.chains * settings.first_draws(), budget(source, target, settings)
    goal, chunk = max(1.5 * wanted, settings.min_ess), int(max(256, min(2**17, 5e8 // source.work)))
    batches = [first_batch(source, target, rng, min(max(wanted, 4000), chunk))]
    log_weights = batches[0].log_weights
    while (ess := weight_ess(log_weights)) < goal and (n := len(log_weights)) < most and not clock.expired:
        if n > most / 20 and ess / n * most < settings.min_ess / 2:
            break
        clock.show("weighing", int(ess), int(goal))
        batches.append(source.draw(rng, int(min(1.05 * n * goal / ess - n + 100, 4 * n, most - n, chunk))))
        log_weights = np.concatenate([log_weights, batches[-1].log_weights])
    if ess >= goal and (n := len(log_weights)) < most / 8 and not clock.expired and tail_fault(log_weights):
        # A few thousand weights judge their tail poorly, so a larger sample has the last word.
        batches.append(source.draw(rng, min(7 * n, chunk)))
        ess = weight_ess(log_weights := np.concatenate([log_weights, batches[-1].log_weights]))
    (smoothed, k), n, top = smooth(log_weights), len(log_weights), log_weights.max()
    evidence = top + math.log(np.exp(log_weights - top).mean()), math.sqrt(max(1 / ess - 1 / n, 0))
    faults = [tail_fault(log_weights), *shortfall(min(ess, wanted), settings, clock)]
    if modes.peaks:
        # A mode whose weight would dwarf those seen is one that the source does not reach.
        tops = np.array([peak.position for peak, share in zip(modes.peaks, modes.shares) if share > _NOTICEABLE])
        if len(tops) and np.any(source.weigh(tops) > evidence[0] + math.log(min(n / 10, 30 * n / ess))):
            faults.append(f"the draws miss a mode of the posterior of {listed(target.space.names)}; use method='auto'")
    totals = np.cumsum(np.exp(smoothed))
    rows = rng.permutation(np.searchsorted(totals, (np.arange(wanted) + rng.random()) / wanted * totals[-1]))
    values = np.concatenate([batch.values for batch in batches])[rows].reshape(settings.chains, -1, target.space.width)
    note = f"The weights of {n:,} proposals have an effective sample size of {ess:,.0f} and Pareto k = {k:.2f}."
    return Run(values, (), tuple(filter(None, faults)), None, notes=(note,), evidence=evidence)
