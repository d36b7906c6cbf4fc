"""A proposal fitted to a target: Student-t distributions at its modes, refined by importance-weighted draws."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.metric import Metric
from ppl.approx.mixture import Mixture
from ppl.approx.modes import Modes
from ppl.diagnostics import weight_ess
from ppl.structure.batching import Batched, in_parallel
from ppl.target.target import Target

# Every mode also gets a wide component with heavy tails, which keeps the weights bounded.
_GUARD_SHARE, _GUARD_DF, _GUARD_WIDTH = 0.04, 3.0, 1.4
_GOOD_ENOUGH = 0.88  # an acceptance rate
_SPLITS = (1, 1, 3, 6)  # components per mode in successive rounds


@dataclass(frozen=True, eq=False)
class Trial:
    """Draws from a proposal, with the logarithm of the target's density over the proposal's."""

    points: np.ndarray  # in the proposal's coordinates, as columns
    values: np.ndarray  # packed, as rows
    log_weights: np.ndarray

    @cached_property
    def weights(self) -> np.ndarray:
        return np.nan_to_num(np.exp(self.log_weights - self.log_weights.max()))

    @cached_property
    def efficiency(self) -> float:
        """Effective draws per draw, for importance sampling."""
        return weight_ess(self.log_weights) / len(self.log_weights)

    @cached_property
    def acceptance(self) -> float:
        """The rate at which Metropolis-Hastings would accept: the mean smaller weight of a pair, over the mean."""
        ordered, n = np.sort(self.weights), len(self.weights)
        return float(ordered @ np.arange(n - 1, -1, -1) * 2 / ((n - 1) * ordered.sum())) if ordered.any() else 0.0


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mixture in the coordinates of `frame`, and the target that it is weighed against."""

    mixture: Mixture
    frame: Metric
    evaluate: Batched
    chunk: int  # how many draws to make at once

    @cached_property
    def _axes(self) -> np.ndarray:
        return self.frame.step(np.eye(len(self.frame.centre)))

    def weigh(self, points: np.ndarray) -> Trial:
        log_density, values = self.evaluate(points.T @ self._axes + self.frame.centre)
        log_weights = log_density - self.mixture.log_density(points) + self.frame.log_volume
        return Trial(points, values, np.where(log_weights < np.inf, log_weights, -np.inf))

    def draw(self, rng: np.random.Generator, n: int) -> Trial:
        return self.weigh(self.mixture.sample(rng, n))

    def trial(self, rng: np.random.Generator, n: int) -> Trial:
        """At least `n` draws, on every core."""
        size = min(self.chunk, -(-n // self.evaluate.width) * self.evaluate.width)
        parts = in_parallel(lambda rng: self.draw(rng, size), rng.spawn(-(-n // size)))
        points = np.concatenate([part.points for part in parts], 1)
        return Trial(points, *(np.concatenate([getattr(p, name) for p in parts]) for name in ("values", "log_weights")))


def fit_proposal(
    target: Target, modes: Modes, rng: np.random.Generator, draws: int, clock: Clock
) -> tuple[Proposal, Trial]:
    """The best proposal found for a run of about `draws` in all, and a trial of it that played no part in the fit."""
    frame, size, work = modes.peaks[0].metric, target.space.size, target.evaluate.program.work
    evaluate = Batched(target.evaluate)
    chunk = max(1, min(2**13, 2**17 // size, 10**8 // work) // evaluate.width) * evaluate.width
    centres = np.array([frame.whiten(peak.position) for peak in modes.peaks])
    factors = [replace(frame, centre=0).whiten(peak.metric.step(np.eye(size))).T for peak in modes.peaks]
    whole = Mixture(modes.shares, centres, np.array(factors), np.full(len(centres), 6.0 + 4 * size))
    best = Proposal(_guarded(whole, whole), frame, evaluate, chunk)
    trials = [kept := best.trial(rng, 256 if work > 10**5 else 1024)]
    budget = max(2000, 0.05 * draws, min(20_000, 2e8 / work))
    n = int(min(budget / len(_SPLITS), 4000 + 20 * size**2))
    for round_, split in enumerate(_SPLITS):
        hopeless = kept.acceptance < (0.003, 0.02, 0.05, 0.1)[round_]
        if kept.acceptance > _GOOD_ENOUGH or hopeless or clock.expired:
            break
        if len(trials) == 1 and n > 2 * len(kept.weights):
            trials.append(kept := best.trial(rng, n))
        points, weights = _pooled(trials)
        if split > 1 and weights.sum() < 15 * split * len(centres) * (size + 1) * (size + 2) / 2:
            break  # too few draws for so many parameters
        whole = whole.refitted(points, weights, 2)
        body = whole if split == 1 else _split(whole, split, rng).refitted(points, weights, 20)
        candidate = replace(best, mixture=_guarded(body, whole))
        trials.append(candidate.trial(rng, n))
        if trials[-1].acceptance > kept.acceptance + 0.01 * (split > 1):
            best, kept = candidate, trials[-1]
    return best, kept


def _guarded(body: Mixture, whole: Mixture) -> Mixture:
    guards = len(whole.shares)
    shares = _GUARD_SHARE * (whole.shares + 1 / guards) / 2
    guard = Mixture(shares, whole.centres, _GUARD_WIDTH * whole.factors, np.full(guards, _GUARD_DF))
    return replace(body, shares=body.shares * (1 - _GUARD_SHARE)) + guard


def _split(whole: Mixture, parts: int, rng: np.random.Generator) -> Mixture:
    """Each component as several narrower ones, scattered about it."""
    shares, centres, factors, dfs = (np.repeat(getattr(whole, name), parts, 0) for name in whole.__match_args__)
    noise = rng.standard_normal((len(whole.shares), parts, centres.shape[1]))
    noise = (noise - noise.mean(1, keepdims=True)).reshape(centres.shape)
    return Mixture(shares / parts, centres + 0.6 * np.einsum("kij,kj->ki", factors, noise), 0.8 * factors, dfs)


def _pooled(trials: list[Trial]) -> tuple[np.ndarray, np.ndarray]:
    """The last trials' points, with the largest weights cut back and each trial counted by its effective size."""
    pooled = []
    for trial in trials[-2:]:
        weights = np.minimum(trial.weights, trial.weights.mean() * np.sqrt(len(trial.weights)) / 2)
        pooled.append(weights * weights.sum() / max(weights @ weights, 1e-300))
    return np.concatenate([trial.points for trial in trials[-2:]], 1), np.concatenate(pooled)
