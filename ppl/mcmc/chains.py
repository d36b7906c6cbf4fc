"""The driver: it compiles a sweep once, warms it up, and runs its chains in short blocks on every core."""

import functools
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ppl.approx.clock import Clock
from ppl.approx.metric import from_draws
from ppl.mcmc import hamiltonian
from ppl.mcmc.kernels import Info, State
from ppl.mcmc.sweep import Chain, Move, Update, sweep, with_metric
from ppl.structure.batching import CORES, in_parallel
from ppl.structure.staging import WIDE_VECTORS

_WINDOWS = (0.04, 0.06, 0.1, 0.2, 0.4, 0.2)  # shares of the warm-up; all but the last end with a new metric
_BLOCK_SECONDS = 0.2  # about how long Ctrl-C and max_seconds may have to wait
_BLOCK_VALUES = 2**19


class Record(NamedTuple):
    """What the chains did, with leading axes (chains, steps)."""

    chain: Chain
    info: Info


class Chains:
    """Chains that each take `steps` in turn. Their draws do not depend on how the run is cut into blocks."""

    evidence = None  # their draws do not estimate it

    def __init__(self, steps: Sequence[Move | Update], start: Chain, rng: np.random.Generator, clock: Clock) -> None:
        self.steps, self.chain, self.clock = tuple(steps), start, clock
        self.chains, width = start.values.shape
        self.moves = {i: step for i, step in enumerate(steps) if isinstance(step, Move)}
        self.keys = rng.integers(2**32, size=(self.chains, 2), dtype=np.uint32)
        self.step_sizes = np.ones(len(steps))
        for i, step in self.moves.items():
            self.step_sizes[i] = step.kernel.first_step_size(len(step.metric.centre))
        self.lanes = _lanes(self.chains, all(step.kernel.lockstep for step in self.moves.values()))
        self.capacity = int(np.clip(_BLOCK_VALUES // (self.lanes * max(width, 1)), 1, 2048))
        self.taken, self.block = 0, 1
        self.kept = self.divergences = self.evaluations = 0
        self._accepted = np.zeros(len(steps))

    def warm_up(self, length: int) -> None:
        """Tune each move's step size and metric, on the draws of all the chains together."""
        ends = np.unique(np.round(np.cumsum(_WINDOWS if length >= 100 else [1]) * length).astype(int))
        for start, end in zip([0, *ends], ends):
            if start == end or (start and self.clock.expired):
                break
            stride = max(1, (end - start) * self.chains * self.chain.values.shape[1] // 2**23)
            record = self._run(end - start, adapting=True, stage=("warming up", start, length), stride=stride)
            if record.info.acceptance.shape[1] > 2:
                self._adapt(record, first=not start, last=end == length)

    def draw(self, n: int) -> np.ndarray:
        """The next `n` draws of each chain, or fewer if time runs out."""
        parts = []
        for record in self._blocks(n, adapting=False, stage=("sampling", self.kept, self.kept + n)):
            parts.append(record.chain.values)
            self.divergences += int(record.info.divergent.sum())
            self.evaluations += int(record.info.evaluations.sum())
            self._accepted += record.info.acceptance.mean(0).sum(0)
        self.kept += sum(part.shape[1] for part in parts)
        return np.concatenate(parts, 1)

    @property
    def acceptance_rate(self) -> float:
        """The mean over the steps that can reject."""
        rejecting = [isinstance(step, Move) or step.rejects for step in self.steps]
        return float(self._accepted[rejecting].mean() / self.kept) if any(rejecting) else 1.0

    def faults(self) -> list[str]:
        if not self.divergences:
            return []
        return [
            f"{self.divergences:,} of {self.kept * self.chains:,} trajectories diverged, so part of the posterior is "
            "too sharply curved to explore; look for a scale near zero or a hard boundary"
        ]

    def _adapt(self, record: Record, first: bool, last: bool) -> None:
        steps, states = list(self.steps), list(self.chain.states)
        for i in self.moves:
            step, seen, state = steps[i], record.chain.states[i], states[i]
            assert isinstance(step, Move) and seen is not None and state is not None
            # The first steps of all are on their way to the posterior, not in it.
            z, g = (x[:, x.shape[1] // 2 * first :].reshape(-1, x.shape[-1]) for x in (seen.position, seen.gradient))
            if not last and len(np.unique(z[:, 0])) > 2 * self.chains:
                gradients = step.metric.push(g) if step.kernel.uses_gradient else None
                step, states[i] = with_metric(step, state, from_draws(step.metric.position(z), gradients, step.metric))
                self.step_sizes[i] = max(self.step_sizes[i], 0.2 * step.kernel.first_step_size(z.shape[1]))
            kernel = step.kernel.retuned(self.step_sizes[i], record.chain.values if last else None)
            steps[i] = replace(step, kernel=kernel)
        self.steps, self.chain = tuple(steps), self.chain._replace(states=tuple(states))

    def _run(self, n: int, adapting: bool, stage: tuple[str, int, int], stride: int = 1) -> Record:
        parts, done = [], 0
        for record in self._blocks(n, adapting, stage):
            kept = slice(-done % stride, None, stride)
            parts.append(jax.tree.map(lambda x, kept=kept: x[:, kept].copy(), record))
            done += record.info.acceptance.shape[1]
        return jax.tree.map(lambda *xs: np.concatenate(xs, 1), *parts)

    def _blocks(self, n: int, adapting: bool, stage: tuple[str, int, int]) -> Iterator[Record]:
        steps = jax.device_put(self.steps)
        tuning = hamiltonian.start_tuning(np.tile(self.step_sizes, (self.chains, 1)))
        done = 0
        while done < n and not (done and self.clock.expired):
            count, began = int(min(self.block, n - done)), time.monotonic()
            self.chain, tuning, record = self._block(steps, tuning, count, adapting)
            self.taken, done = self.taken + count, done + count
            fitting = count * _BLOCK_SECONDS / max(time.monotonic() - began, 1e-6)
            self.block = int(np.clip(fitting, 1, min(self.capacity, 8 * self.block)))
            self.clock.show(stage[0], stage[1] + done, stage[2])
            yield record
        if adapting:
            self.step_sizes = np.exp(np.median(tuning.log_step_size_avg, 0))

    def _block(self, steps: Any, tuning: Any, count: int, adapting: bool) -> tuple[Chain, Any, Record]:
        def run(first: int) -> tuple[Chain, Any, Record]:
            own = jax.tree.map(lambda x: x[first : first + self.lanes], (self.chain, tuning, self.keys))
            chain, tuned, record = jax.device_get(_advance(steps, *own, self.taken, count, adapting, self.capacity))
            return chain, tuned, jax.tree.map(lambda x: x[:, :count], record)

        groups = range(0, self.chains, self.lanes)
        # The first call compiles, and threads that made it together would each compile.
        results = in_parallel(run, groups) if self.taken else list(map(run, groups))
        return jax.tree.map(lambda *xs: np.concatenate(xs), *results)


def start_chain(steps: Sequence[Move | Update], values: np.ndarray) -> Chain:
    """Chains at the packed `values`, for steps that each find their own position and density."""

    def blank(step: Move) -> State:
        zeros = np.zeros((len(values), len(step.metric.centre)))
        return State(zeros, np.zeros(len(values)), zeros)

    return Chain(values, tuple(blank(step) if isinstance(step, Move) else None for step in steps))


def _lanes(chains: int, lockstep: bool) -> int:
    """How many chains to vectorise in one call."""
    if jax.default_backend() != "cpu":
        return chains
    if not lockstep and chains < 16 * CORES:
        return 1
    return chains // max(groups for groups in range(1, CORES + 1) if chains % groups == 0)


@functools.partial(jax.jit, static_argnums=7, compiler_options=WIDE_VECTORS)
def _advance(
    steps: tuple, chain: Chain, tuning: Any, keys: Any, first: Any, count: Any, adapting: Any, capacity: int
) -> tuple[Chain, Any, Record]:
    """Take `count` sweeps, of which there is room to record `capacity`."""
    wanted = jnp.array([step.kernel.acceptance if isinstance(step, Move) else 0.5 for step in steps])

    def one_chain(chain: Chain, tuning: Any, key: Any) -> tuple[Chain, Any, Record]:
        key = jax.random.wrap_key_data(key, impl="threefry2x32")

        def advance(i: Any, carry: tuple) -> tuple:
            chain, tuning, records = carry
            chain, info = sweep(
                steps, jax.random.fold_in(key, first + i), chain, jnp.exp(tuning.log_step_size), first + i
            )
            tuned = hamiltonian.tune(tuning, jnp.nan_to_num(info.acceptance), wanted)
            tuning = jax.tree.map(lambda new, old: jnp.where(adapting, new, old), tuned, tuning)
            put = functools.partial(jax.lax.dynamic_update_index_in_dim, index=i, axis=0)
            return chain, tuning, jax.tree.map(put, records, Record(chain, info))

        info = Info(*(jnp.zeros(len(steps), dtype) for dtype in (float, bool, int)))
        records = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), Record(chain, info))
        return jax.lax.fori_loop(0, count, advance, (chain, tuning, records))

    if len(keys) > 1:
        return jax.vmap(one_chain)(chain, tuning, keys)
    return jax.tree.map(lambda x: x[None], one_chain(*jax.tree.map(lambda x: x[0], (chain, tuning, keys))))
