"""Latents drawn straight from a distribution whose parameters depend on other latents."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ppl.errors import ModelError
from ppl.exact.conditional import Conditional, Sampler
from ppl.structure.batching import Batched, for_rows
from ppl.structure.graph import Node, Scope, constant, inputs_of, symbolic, value_of, variable
from ppl.structure.model import Latent, Model, event_ranks
from ppl.structure.staging import package


class Direct(Conditional):
    """A latent that follows `follows`, a distribution with nodes for parameters. By default that is its prior."""

    def __init__(self, model: Model, latent: Latent) -> None:
        self.model, self.latent, self.names, self.absorbed = model, latent, (latent.name,), (latent.prior,)
        self.follows, self.log_marginal = latent.prior.distribution, constant(0.0)
        self.reason = "No data depend on it, so it is drawn straight from its prior."

    def distribution(self, name: str) -> Any:
        d = value_of(self.follows)
        return d if d.batch_shape == self.latent.prior.shape else d.expand(self.latent.prior.shape)

    def draw(self, key: Any, scope: Scope) -> dict[str, Any]:
        return {self.latent.name: scope(self.follows).expand(self.latent.prior.shape).sample(key)}

    def sampler(self, rows: int) -> Sampler:
        name, shape = self.latent.name, self.latent.prior.shape
        varies = inputs_of(self.follows)
        if None in event_ranks(self.follows):
            return self._keyed_sampler()
        parameters = for_rows(self.model, self.follows, rows)
        (nodes, structure), ranks = jax.tree.flatten(self.follows), event_ranks(self.follows)

        def aligned(value: np.ndarray, node: Node, events: int) -> np.ndarray:
            """A parameter with its axis of draws to the left of all the batch axes."""
            gap = (1,) * (len(shape) + events - len(node.shape))
            return value.reshape(len(value), *gap, *node.shape) if node.inputs else value

        def sample(rng: np.random.Generator, given: Mapping[str, np.ndarray], n: int) -> dict[str, np.ndarray]:
            d = jax.tree.unflatten(structure, map(aligned, jax.tree.leaves(parameters(given)), nodes, ranks))
            for phrase, holds in d.checks():
                if not np.all(holds):
                    raise ModelError(
                        f"Site {name!r} cannot be drawn for some values of {sorted(varies)}: {phrase}. "
                        "Choose priors that keep its parameters valid."
                    )
            try:
                return {name: d.expand((n, *shape)).sample(rng) if varies else d.expand(shape).sample(rng, (n,))}
            except ValueError as error:
                raise ModelError(f"Site {name!r} cannot be drawn: {error}") from error

        return sample

    def _keyed_sampler(self) -> Sampler:
        """For NumPyro's distributions, which draw only in JAX."""
        key, names = variable("key", (2,), np.uint32), sorted(inputs_of(self.follows))
        draws = symbolic(lambda scope: self.draw(jax.random.wrap_key_data(scope(key), impl="threefry2x32"), scope))
        run = Batched(package([key, *(self.model.latents[name].node for name in names)], draws))
        return lambda rng, given, n: run([rng.integers(2**32, size=(n, 2)), *(given[name] for name in names)])
