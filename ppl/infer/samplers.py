"""The samplers to try on a target, from the quickest to the sturdiest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.modes import Modes, find_modes
from ppl.approx.proposal import Trial, fit_proposal
from ppl.errors import ModelError
from ppl.infer.settings import Settings
from ppl.mcmc import custom
from ppl.mcmc.independence import Independence
from ppl.mcmc.kernels import RandomWalk, State
from ppl.mcmc.sweep import Chain, Move, move
from ppl.plan.methods import HMC, Metropolis
from ppl.plan.plan import Decision
from ppl.structure.probes import probe
from ppl.target.draws import generator
from ppl.target.target import Target, no_start

MOST_INDEPENDENT = 100  # dimensions in which an independence proposal is worth fitting
_LEAST_ACCEPTANCE, _LEAST_EFFICIENCY = 0.25, 0.1
_CAUTION = (0.8, 0.95, 0.99)  # the acceptance rates that NUTS aims for, each after divergences at the last


@dataclass(frozen=True)
class Attempt:
    """A sampler ready to warm up, with its budget."""

    sampler: Any
    decisions: tuple[Decision, ...]
    title: str
    warmup: int
    doublings: int  # how many times the run may double in length
    stretch: int = 1  # how many times longer than usual it must be before its first check


class Ladder:
    """Iterating over it gives each attempt, on the understanding that the one before has failed."""

    def __init__(self, target: Target, method: Any, settings: Settings, clock: Clock) -> None:
        self.target, self.method, self.settings, self.clock = target, method, settings, clock
        self.rng = generator(settings.seed, 0)
        self.notes: list[str] = []
        self.modes = Modes(())

    def __iter__(self) -> Iterator[Attempt]:
        method, target = self.method, self.target
        if isinstance(method, Metropolis) and method.proposal is not None:
            yield self._proposed(method)
            return
        if discrete := [latent.name for latent in target.space.latents if latent.discrete]:
            raise ModelError(f"Site {discrete[0]!r} is discrete. Give it a proposal with ppl.Metropolis(proposal=).")
        self.modes = find_modes(target, self.rng, self.clock, self.settings.inits[0])
        if method in ("auto", "metropolis"):
            yield from self._independence()
        if method in ("auto", "hmc", HMC()) and target.differentiable:
            yield from self._nuts()
        elif method in ("hmc", HMC()):
            raise ModelError(
                "HMC needs gradients, which JAX cannot take through this model's while loop or callback. "
                "Use jax.lax.scan, or method='metropolis'."
            )
        else:
            yield self._random_walk()

    def _independence(self) -> Iterator[Attempt]:
        target, settings, size = self.target, self.settings, self.target.space.size
        doubt = f"it has {size:,} dimensions" if size > MOST_INDEPENDENT else self.modes.doubt
        if not doubt:
            draws = settings.chains * settings.first_draws()
            proposal, trial = fit_proposal(target, self.modes, self.rng, draws, self.clock)
            if trial.acceptance < _LEAST_ACCEPTANCE or trial.efficiency < _LEAST_EFFICIENCY:
                doubt = f"a pilot kept only {min(trial.acceptance, trial.efficiency):.0%} of its draws"
        if doubt:
            self.notes.append(f"No independence proposal fits the sampled posterior: {doubt}.")
            return
        if settings.inits[0]:
            start = proposal.weigh(proposal.frame.whiten(self._positions).T)
        else:
            rows = self.rng.choice(len(trial.weights), settings.chains, p=trial.weights / trial.weights.sum())
            start = Trial(trial.points[:, rows], trial.values[rows], trial.log_weights[rows])
        peaks = len(self.modes.peaks)
        reason = (
            "Independence Metropolis-Hastings. Its proposal is a mixture of Student-t distributions fitted to the "
            f"posterior{f' and its {peaks} modes' * (peaks > 1)}, and a pilot accepted {trial.acceptance:.0%} of "
            "its draws, each for one evaluation of the density."
        )
        decision = Decision(target.space.names, "metropolis", reason)
        sampler = Independence(proposal, start, self.rng, self.clock)
        yield Attempt(sampler, (decision,), "Independence Metropolis-Hastings", warmup=25, doublings=3)

    def _nuts(self) -> Iterator[Attempt]:
        from ppl.mcmc.hamiltonian import Nuts

        reason = "The no-U-turn sampler follows the gradient, with a metric fitted to the scales and correlations."
        sampler = self._alone(Nuts(_CAUTION[0]))
        for caution in _CAUTION:
            title = f"NUTS aiming to accept {caution:.0%}"
            # A run that follows divergences must be longer before their absence means anything.
            decisions = (Decision(self.target.space.names, "hmc", reason),)
            yield Attempt(sampler, decisions, title, 600, *((4, 1) if caution == _CAUTION[0] else (2, 4)))
            if not sampler.divergences or caution == _CAUTION[-1]:
                return
            steps = [replace(sampler.steps[0], kernel=Nuts(_CAUTION[_CAUTION.index(caution) + 1]))]
            sampler = self._chains(steps, sampler.chain)

    def _random_walk(self) -> Attempt:
        size = self.target.space.size
        reason = "A random walk with Gaussian steps, whose size and shape are fitted during warm-up."
        decisions = (Decision(self.target.space.names, "metropolis", reason),)
        return Attempt(self._alone(_walk(size)), decisions, "The random walk", min(2000 * size, 40_000), doublings=8)

    def _proposed(self, method: Metropolis) -> Attempt:
        from ppl.mcmc.chains import start_chain

        target = self.target
        assert method.proposal is not None
        names = custom.proposed_names(target, method.proposal)
        steps: list[Any] = [custom.metropolis_hastings(target, method.proposal, names)]
        decisions = [Decision(names, "metropolis", "Metropolis-Hastings with your proposal.")]
        if rest := tuple(name for name in target.space.names if name not in names):
            steps.append(move(target, _walk(len(rest)), rest))
            decisions.append(Decision(rest, "metropolis", "A random walk, since your proposal leaves them out."))
        values = np.array([self._values(chain) for chain in range(self.settings.chains)])
        return Attempt(self._chains(steps, start_chain(steps, values)), tuple(decisions), "Your proposal", 1000, 8)

    def _values(self, chain: int) -> np.ndarray:
        target, init = self.target, self.settings.inits[chain]
        for radius in [None, 2.0, 0.5, 4.0, 8.0, 16.0] * 16:
            scope = probe(target.model, self.rng, target.space.names, radius=radius, given=init)
            if np.isfinite(target.log_joint(scope)):
                return target.space.pack(scope)
        raise no_start(target.model, scope, init)

    def _alone(self, kernel: Any) -> Any:
        """Chains of one kernel on the whole target."""
        target, positions = self.target, self._positions
        step = move(target, kernel, metric=self.modes.peaks[0].metric if self.modes.peaks else None)
        if kernel.uses_gradient:
            heights, gradients = map(np.array, zip(*map(target.value_and_gradient, positions)))
        else:
            heights, gradients = np.array(list(map(target.log_density, positions))), np.zeros_like(positions)
        state = State(step.metric.whiten(positions), heights, step.metric.pull(gradients))
        return self._chains([step], Chain(np.zeros((len(positions), target.space.width)), (state,)))

    def _chains(self, steps: Sequence[Move | Any], start: Chain) -> Any:
        from ppl.mcmc.chains import Chains  # BlackJAX is slow to import, and many fits do not need it

        return Chains(steps, start, self.rng, self.clock)

    @cached_property
    def _positions(self) -> np.ndarray:
        """Where each chain starts: as the user asked; else around the modes; else at the likelier of random points."""
        target, rng, chains = self.target, self.rng, self.settings.chains
        if self.settings.inits[0]:
            return np.array([target.start(rng, 0, init) for init in self.settings.inits])
        if not self.modes.peaks:
            starts = [target.start(rng, attempt, {}) for attempt in range(2 * min(chains, 16))]
            best = sorted(starts, key=target.log_density, reverse=True)[: len(starts) // 2]
            return np.array([best[chain % len(best)] for chain in range(chains)])
        peaks = [peak for peak, share in zip(self.modes.peaks, self.modes.shares) if share > 0.01]
        positions = []
        for chain in range(chains):
            peak = peaks[chain % len(peaks)]
            near = peak.metric.position(rng.standard_normal(target.space.size))
            fall = peak.height - target.log_density(near)
            positions.append(near if fall < 20 + 2 * len(near) else peak.position)
        return np.array(positions)


def _walk(size: int) -> RandomWalk:
    """The best acceptance rate falls from 0.44 in one dimension towards 0.234."""
    return RandomWalk(0.234 + 0.206 / size)
