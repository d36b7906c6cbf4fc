"""The one idea behind exact answers, collapsing, Gibbs steps and updating."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ppl.structure.batching import Batched
from ppl.structure.graph import Node, Scope, variable
from ppl.structure.model import Factor, Model
from ppl.structure.staging import package

# From a generator, some draws of what is given and their number, to as many draws of the block.
Sampler = Callable[[np.random.Generator, Mapping[str, np.ndarray], int], Mapping[str, np.ndarray]]


class Conditional:
    """p(block | every other latent), in closed form."""

    model: Model
    names: tuple[str, ...]  # the block
    absorbed: tuple[Factor, ...]  # every factor that involves it
    log_marginal: Node  # the logarithm of the integral of their product over the block
    reason: str  # why it has a closed form, in words

    @cached_property
    def given(self) -> frozenset[str]:
        return frozenset[str]().union(*(factor.inputs for factor in self.absorbed)) - set(self.names)

    @cached_property
    def marginal(self) -> Factor:
        """What takes the place of the absorbed factors once the block is integrated out."""
        return Factor(None, self.log_marginal, self.names[0], ())

    def draw(self, key: Any, scope: Scope) -> dict[str, Any]:
        """One draw, in JAX."""
        raise NotImplementedError

    def sampler(self, rows: int) -> Sampler:
        """Many draws, in NumPy; `rows` is how many there will be in all."""
        raise NotImplementedError

    def distribution(self, name: str) -> Any:
        """One latent's marginal distribution, if nothing is given."""
        raise NotImplementedError


class Transformed(Conditional):
    """A conditional whose draws are a function of standard normal or uniform noise."""

    uniform = False
    noise_size: int

    def transform(self, noise: Node) -> dict[str, Node]:
        raise NotImplementedError

    @cached_property
    def _draws(self) -> tuple[Node, dict[str, Node]]:
        noise = variable("noise", (self.noise_size,), float)
        return noise, self.transform(noise)

    def draw(self, key: Any, scope: Scope) -> dict[str, Any]:
        noise, draws = self._draws
        values = (jax.random.uniform if self.uniform else jax.random.normal)(key, noise.shape)
        return Scope(scope.values | {noise: values})(draws)

    def sampler(self, rows: int) -> Sampler:
        (noise, draws), names = self._draws, sorted(self.given)
        run = Batched(package([noise, *(self.model.latents[name].node for name in names)], draws), rows)

        def sample(rng: np.random.Generator, given: Mapping[str, np.ndarray], n: int) -> dict[str, np.ndarray]:
            values = (rng.random if self.uniform else rng.standard_normal)((n, self.noise_size))
            return run([values, *(given[name] for name in names)])

        return sample
