"""The search for a target's modes, from dispersed starts."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.metric import Metric
from ppl.approx.optimise import Peak, climb, curvature
from ppl.target.target import Target

MOST_DIMENSIONS = 300  # beyond this, second derivatives cost more than they save
_STARTS, _MOST_STARTS, _MOST_FAILURES = 12, 96, 2
_NEGLIGIBLE = 12.0  # a mode with this much less log-mass than the largest holds none that a run would notice


@dataclass(frozen=True)
class Modes:
    """The modes that hold some mass, largest first, and why they may not describe the target, if they may not."""

    peaks: tuple[Peak, ...]
    doubt: str = ""
    exhausted: bool = False  # new modes were still turning up when the search ended

    @property
    def shares(self) -> np.ndarray:
        masses = np.exp([peak.log_mass - self.peaks[0].log_mass for peak in self.peaks])
        return masses / masses.sum()


def find_modes(target: Target, rng: np.random.Generator, clock: Clock, init: Mapping[str, Any]) -> Modes:
    """Climb from many starts, and from more for as long as they find new modes."""
    size = target.space.size
    if size > MOST_DIMENSIONS or not target.differentiable:
        return Modes((), f"it has {size:,} dimensions" if target.differentiable else "it has no gradient")
    peaks, failures = list[Peak](), list[Peak]()

    def known(position: np.ndarray, height: float) -> Peak | None:
        return next((peak for peak in peaks if _on_slope(peak, position, height)), None)

    attempt, last = 0, _STARTS
    while attempt < min(last, _MOST_STARTS) and not clock.expired and (peaks or len(failures) <= _MOST_FAILURES):
        start = _dispersed(target, rng, attempt, init) if attempt else target.start(rng, attempt, init)
        metric = replace(peaks[0].metric, centre=start) if peaks else Metric.identity(start, size)
        peak, attempt = climb(target.value_and_gradient, metric, clock, tolerance=0.03, known=known), attempt + 1
        if not peak.converged:
            peak = _kink(target, peak)
        if not peak.converged:
            failures.append(peak)
        elif not any(peak is other for other in peaks):
            peaks.append(peak)
            if len(major := _major(peaks)) > 1 and any(peak is other for other in major):
                last = max(last, attempt + 6 * len(major))
    if not peaks:
        return Modes((), "it has no mode that optimisation could settle on")
    if any(failure.height > max(peak.height for peak in peaks) + 0.5 for failure in failures):
        return Modes(_major(peaks), "its density rises past every mode, as in the neck of a funnel")
    if last > _MOST_STARTS:
        return Modes(_major(peaks), f"it has at least {len(_major(peaks))} modes", exhausted=True)
    return Modes(_major(peaks))


def _dispersed(target: Target, rng: np.random.Generator, attempt: int, init: Mapping[str, Any]) -> np.ndarray:
    """A start that ignores the user's, if one can be found without them."""
    try:
        return target.start(rng, attempt, {})
    except ValueError:
        return target.start(rng, attempt, init)


def _kink(target: Target, peak: Peak) -> Peak:
    """Accept a maximum where the gradient jumps, as under a Laplace prior, if the density falls on every side."""
    metric, concave = curvature(target.value_and_gradient, peak.metric, step=1.0)
    if metric is None or not concave:
        return peak
    axes = metric.step(np.eye(len(peak.position)))
    falls = all(target.log_density(peak.position + axis) < peak.height - 0.1 for axis in [*axes, *-axes])
    return Peak(metric, peak.height, True) if falls else peak


def _on_slope(peak: Peak, position: np.ndarray, height: float) -> bool:
    """Whether a point is near a peak, at about the height that its normal approximation gives."""
    fall = np.sum(peak.metric.whiten(position) ** 2) / 2
    return bool(fall < 0.5 + 0.1 * len(position) and abs(peak.height - fall - height) < 0.3 + 0.5 * fall)


def _major(peaks: list[Peak]) -> tuple[Peak, ...]:
    ordered = sorted(peaks, key=lambda peak: -peak.log_mass)
    return tuple(peak for peak in ordered if peak.log_mass > ordered[0].log_mass - _NEGLIGIBLE)
