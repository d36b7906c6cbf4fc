"""Latents drawn straight from a distribution whose parameters depend on other latents."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ppl.errors import ModelError
from ppl.structure.batching import for_rows
from ppl.structure.graph import derive, inputs_of
from ppl.structure.model import Latent, Model


@dataclass(frozen=True, eq=False)
class Direct:
    """A latent and the distribution, with nodes for parameters, that it follows given the latents in those nodes."""

    model: Model
    latent: Latent
    distribution: Any

    @property
    def names(self) -> tuple[str, ...]:
        return (self.latent.name,)

    @property
    def given(self) -> frozenset[str]:
        return inputs_of(self.distribution)

    def sampler(self, rows: int) -> Any:
        name, shape = self.latent.name, self.latent.prior.shape
        parameters = for_rows(self.model, self.distribution, rows)
        nodes, structure = jax.tree.flatten(self.distribution)
        full = jax.tree.leaves(derive(lambda d: d.expand(shape), self.distribution)) if self.given else nodes

        def aligned(value: np.ndarray, node: Any, expanded: Any) -> np.ndarray:
            """A parameter with its axis of draws to the left of all the batch axes."""
            gap = (1,) * (len(expanded.shape) - len(node.shape))
            return value.reshape(len(value), *gap, *node.shape) if node.inputs else value

        def sample(rng: np.random.Generator, given: Mapping[str, np.ndarray], n: int) -> dict[str, np.ndarray]:
            d = jax.tree.unflatten(structure, map(aligned, jax.tree.leaves(parameters(given)), nodes, full))
            for phrase, holds in d.checks():
                if not np.all(holds):
                    raise ModelError(
                        f"Site {name!r} cannot be drawn for some values of {sorted(self.given)}: {phrase}. "
                        "Choose priors that keep its parameters valid."
                    )
            try:
                return {name: d.expand((n, *shape)).sample(rng) if self.given else d.expand(shape).sample(rng, (n,))}
            except ValueError as error:
                raise ModelError(f"Site {name!r} cannot be drawn: {error}") from error

        return sample
