"""A target in which group effects are measured in standard deviations of their approximate conditional.

With effects = mean(rest) + scale(rest) u, u is nearly standard normal whatever the rest is, so there is no funnel.
Where the data say little this is the non-centred form, and where they say much the centred one.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from ppl.dist import ops
from ppl.exact.diagonal import Basis, Diagonalised
from ppl.exact.gaussian import SHAKY
from ppl.exact.rows import Rows
from ppl.exact.system import Solution, solve
from ppl.structure.graph import Scope, constant
from ppl.target.effects import Effects
from ppl.target.target import Target


class Standardised(Target):
    """A position is that of the other latents, followed by u. The `pseudo_data` are rows about `centre`."""

    def __init__(self, effects: Effects, centre: np.ndarray, pseudo_data: Sequence[Rows]) -> None:
        super().__init__(effects.target.model, effects.target.space.names, effects.target.factors)
        self.effects, self.centre, self.pseudo_data = effects, centre, pseudo_data
        assert effects.layout is not None
        self.layout, self.unstandardised = effects.layout, effects.rest.size

    @property
    def owners(self) -> np.ndarray:
        return np.concatenate([self.effects.rest.owners, np.repeat(self.effects.names, self.effects.columns.sizes)])

    def systems(self, scope: Scope) -> list[Rows]:
        priors = [replace(rows, offset=rows.residual(self.centre)) for rows in scope(self.effects.priors)]
        return [*self.pseudo_data, *priors]

    def solution(self, scope: Scope) -> Solution | Diagonalised:
        return self._basis.solve(self.systems(scope)) if self._basis else solve(self.layout, self.systems(scope))

    @cached_property
    def _basis(self) -> Basis | None:
        nodes = [*jax.tree.map(constant, list(self.pseudo_data)), *self.effects.priors]
        basis = Basis(len(self.centre), nodes) if Basis.applies(self.layout, nodes) else None
        return basis if basis and basis.firmness > SHAKY else None

    def place(self, scope: Scope, position: Any) -> Any:
        effects = self.effects
        total = effects.rest.constrain(scope, position[: effects.rest.size])
        solution = self.solution(scope)
        parts = effects.columns.split(self.centre + solution.point(self.layout, position[effects.rest.size :]))
        for latent, logged, part in zip(effects.latents, effects.logged, parts.values()):
            scope[latent.node], total = (ops.exp(part), total + part.sum()) if logged else (part, total)
        return total + solution.log_scale

    def locate(self, scope: Scope) -> Any:
        effects = self.effects
        distance = effects.values(scope) - self.centre
        return ops.concatenate([effects.rest.unconstrain(scope), self.solution(scope).noise(self.layout, distance)])
