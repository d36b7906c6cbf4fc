"""Importance sampling, rejection sampling and variational inference."""

from dataclasses import replace
from typing import Any

import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.metric import Metric
from ppl.approx.modes import MOST_DIMENSIONS, Modes, find_modes
from ppl.approx.optimise import Peak, climb_diagonally
from ppl.approx.proposal import fit_proposal
from ppl.approx.sources import Fitted, Normal, Offered, drawable
from ppl.approx.variational import MOST_FULL, fit_gaussian
from ppl.errors import ModelError
from ppl.infer import convergence
from ppl.infer.estimate import require_gradient
from ppl.infer.rejection import reject
from ppl.infer.run import Run
from ppl.infer.settings import Settings
from ppl.infer.weighting import weighted_run
from ppl.mcmc.custom import offers_of
from ppl.plan.methods import Importance, Rejection, Variational, configured, described
from ppl.plan.plan import Decision
from ppl.plan.route import Route
from ppl.target.draws import generator, require_room

_SCOUTS = 4000  # draws that look for mass beyond the support of the user's proposal


def classic(route: Route, method: Any, settings: Settings, clock: Clock) -> Run:
    method, target, fit = configured(method), route.target, _Fit(route, settings, clock)
    require_room("the sampled latents", (settings.chains, settings.first_draws(), target.space.width))
    run = fit.variational(method) if isinstance(method, Variational) else fit.proposed(method)
    faults = convergence.improper(target, run.values) + list(run.faults)
    if fit.modes.exhausted:
        faults.append(f"the posterior has at least {len(fit.modes.peaks)} modes, and more kept turning up")
    if fit.hurried:
        faults.append(f"max_seconds={clock.allowed:g} cut short the search for modes")
    return replace(run, decisions=(Decision(target.space.names, *described(method)),), faults=tuple(faults))


class _Fit:
    def __init__(self, route: Route, settings: Settings, clock: Clock) -> None:
        self.route, self.target, self.settings, self.clock = route, route.target, settings, clock
        self.rng, self.wanted = generator(settings.seed, 0), settings.chains * settings.first_draws()
        self.continuous = not any(latent.discrete for latent in self.target.space.latents)
        self.modes, self.hurried = Modes(()), False

    def proposed(self, method: Importance | Rejection) -> Run:
        target, rng = self.target, self.rng
        offers = method.proposal and offers_of(
            target, lambda _: method.proposal, target.space.scope(np.zeros(target.space.width))
        )
        if isinstance(method, Importance) and not offers:
            return self._fitted()
        source = Offered(target, offers or {})
        self._search()
        if offers and self.modes.peaks:
            source.require_cover(self._mixture(self.modes).draw(rng, _SCOUTS))
        elif offers and all(drawable(target, latent) for latent in target.space.latents):
            source.require_cover(Offered(target, {}).draw(rng, _SCOUTS))
        if isinstance(method, Rejection):
            return reject(source, method.log_bound, self.modes, rng, self.settings, self.clock)
        return weighted_run(source, target, self.modes, rng, self.settings, self.clock)

    def variational(self, method: Variational) -> Run:
        target, size = self.target, self.target.space.size
        require_gradient(target, "Variational inference", self.route.obstacles)
        self._search()
        source = Normal(target, self._gaussian(method.optimizer), 4 * self.wanted)
        run = self._doubted(weighted_run(source, target, self.modes, self.rng, self.settings, self.clock))
        shape = "diagonal" if size > MOST_DIMENSIONS else "shaped by the curvature" if size > MOST_FULL else "full"
        if not run.faults:
            return replace(
                run, notes=(f"The covariance is {shape}, and importance weights correct the draws.", *run.notes)
            )
        values = source.draw(self.rng, self.wanted).values.reshape(run.values.shape)
        return replace(run, values=values, notes=(f"The covariance is {shape}; the draws are uncorrected.", *run.notes))

    def _fitted(self) -> Run:
        target = self.target
        if not (self.continuous and target.differentiable):
            run = weighted_run(Offered(target, {}), target, self.modes, self.rng, self.settings, self.clock)
            return replace(run, notes=("Without a gradient nothing is fitted: the proposal is the prior.", *run.notes))
        if target.space.size > MOST_DIMENSIONS:
            raise ModelError(
                f"An importance proposal is fitted in at most {MOST_DIMENSIONS} dimensions, and the latents have "
                f"{target.space.size:,}. Pass ppl.Importance(proposal=), or use method='auto'."
            )
        self._search()
        source = self._mixture(self.modes if self.modes.peaks else Modes((Peak(self._gaussian(), 0.0, False),)))
        return self._doubted(weighted_run(source, target, self.modes, self.rng, self.settings, self.clock))

    def _search(self) -> None:
        if self.continuous:
            self.modes = find_modes(self.target, self.rng, self.clock, self.settings.inits[0])
            self.hurried = self.clock.expired

    def _mixture(self, modes: Modes) -> Fitted:
        return Fitted(fit_proposal(self.target, modes, self.rng, self.wanted, self.clock)[0])

    def _gaussian(self, optimizer: Any = None) -> Metric:
        """Fitted from the largest mode, or from near a start if that is better, as it is in a funnel."""
        target, size = self.target, self.target.space.size
        start = target.start(self.rng, 1, self.settings.inits[0])
        guesses = [peak.metric for peak in self.modes.peaks[:1]]
        if size > MOST_DIMENSIONS:
            guesses.append(climb_diagonally(target.value_and_gradient, start, self.clock).metric)
        guesses.append(replace(Metric.identity(start, 0), scale=np.full(size, 0.1)))
        return fit_gaussian(target, guesses, self.rng, self.clock, optimizer)

    def _doubted(self, run: Run) -> Run:
        """Weights cannot vouch for a source that was fitted to a target which its modes do not describe."""
        if not self.modes.doubt or self.modes.exhausted or self.target.space.size > MOST_DIMENSIONS:
            return run
        return replace(run, faults=(*run.faults, f"the fit may miss part of the posterior, since {self.modes.doubt}"))
