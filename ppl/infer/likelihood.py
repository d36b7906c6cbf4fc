"""The log-density of each observation under each draw."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import jax
import numpy as np

from ppl.dist import ops
from ppl.errors import ModelError
from ppl.exact.tables import MOST_ENTRIES, Variable, finite
from ppl.infer.prediction import Transfer
from ppl.results.posterior import Posterior
from ppl.structure.batching import Batched, in_parallel
from ppl.structure.footprints import footprint
from ppl.structure.forms import Unproved
from ppl.structure.graph import Node, Symbolic, inputs_of, symbolic, value_of
from ppl.structure.model import Factor
from ppl.structure.segments import take
from ppl.structure.staging import package
from ppl.structure.tracing import Traced
from ppl.structure.uniform import Uniform
from ppl.target.draws import require_room

_FUSED = 8  # times as many draws in a batch, if it is compiled


def likelihoods(model: Traced) -> dict[str, Factor]:
    """The factor of each observed site that has an entry that is not missing."""
    priors = {latent.prior for latent in model.latents.values()}
    return {factor.name: factor for factor in model.factors if factor.name in model.observed and factor not in priors}


def blank_rows(model: Traced, factor: Factor) -> np.ndarray | None:
    """Which observations of a site are missing, unless only parts of vectors are."""
    return None if factor.value.inputs else model.observed[factor.name]


def pointwise(post: Posterior, transfer: Transfer, summable: Collection[str]) -> dict[str, np.ndarray]:
    """Each observed site's log-likelihood. Only `summable` latents can be a row's own."""
    model, factors = transfer.model, likelihoods(transfer.model)
    if not factors:
        raise ModelError("There are no observations to score. Pass the outcomes, and state them with ppl.observe.")
    nodes = {name: _terms(factor, _own(model, factor, summable)) for name, factor in factors.items()}
    draws, found = transfer.draws(post, inputs_of(nodes), post.seed), {}
    for name, node in nodes.items():
        blank = blank_rows(model, factors[name])
        shape = node.shape if blank is None else blank.shape
        require_room(f"the log-likelihood of {name!r}", draws.shape + shape)
        result = np.zeros((math.prod(draws.shape), *shape))
        _fill(result, ... if shape == node.shape else ~blank, model, node, draws.latents(node.inputs))  # type: ignore[operator]
        found[name] = result.reshape(draws.shape + shape)
    return found


def _fill(result: np.ndarray, where: Any, model: Traced, node: Node, given: Mapping[str, np.ndarray]) -> None:
    if not node.inputs:
        result[:, where] = value_of(node)
        return
    run = Batched(package([model.latents[name].node for name in given], node), len(result))
    if run.compiled:  # its operations are fused, so that fewer calls matter more than the cache
        run.width = min(len(result), run.width * _FUSED)

    def fill(start: int) -> None:
        rows = slice(start, start + run.width)
        result[rows, where] = run([values[rows] for values in given.values()])

    fill(0)  # whatever must be compiled is compiled once
    in_parallel(fill, range(run.width, len(result), run.width))


def _own(model: Traced, factor: Factor, summable: Collection[str]) -> dict[Variable, np.ndarray]:
    """The finite latents of which no element serves two rows, with the element of each row, or -1."""
    own: dict[Variable, np.ndarray] = {}
    readers = [(factor, np.arange(math.prod(factor.shape)))]
    for name, latent in reversed(list(model.latents.items())):
        if not (latent.discrete and latent.node.shape and name in summable) or latent.event_shape:
            continue
        prints = [(footprint(reader, latent.node), rows) for reader, rows in readers if name in reader.inputs]
        if not prints or any(found is None for found, _ in prints):
            continue
        used = np.concatenate([np.where(rows < 0, -1, found[:, rows]) for found, rows in prints])  # type: ignore[index]
        element = used.max(0, initial=-1)
        if np.all((used < 0) | (used == element)) and np.bincount(element[element >= 0]).max(initial=0) == 1:
            with suppress(Unproved):
                own[finite(model, latent)] = element
                readers.append((latent.prior, element))
    if own and math.prod(variable.count for variable in own) * math.prod(factor.shape) > MOST_ENTRIES:
        names = [variable.latent.name for variable in own]
        raise ModelError(f"The latents {names} of {factor.name!r} have too many states to sum. Score fewer rows.")
    return own


def _terms(factor: Factor, own: Mapping[Variable, np.ndarray]) -> Node:
    def summed(scope: Symbolic) -> Any:
        def joint(states: Any) -> Any:
            given = {
                x.latent.node: (state + x.low).astype(x.latent.node.dtype).reshape((1,) * len(x.latent.node.shape))
                for x, state in zip(own, states)
            }
            uniform, prior = Uniform(scope.use, given), 0.0
            for x, element in own.items():
                each = take(ops.ravel(uniform.terms(x.latent.prior)), element.clip(0))
                prior = prior + ops.where(element < 0, -math.log(x.count), each)
            return ops.where(prior > -np.inf, prior + ops.ravel(uniform.terms(factor)), -np.inf)

        grid = np.indices([variable.count for variable in own]).reshape(len(own), -1).T
        return ops.logsumexp(jax.vmap(joint)(grid), 0).reshape(factor.shape)

    return symbolic(summed if own else factor.terms)
