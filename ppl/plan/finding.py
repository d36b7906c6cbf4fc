"""Looking for blocks of latents that have a closed form given all the others."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ppl.exact import families, gaussian
from ppl.exact.conditional import Conditional
from ppl.exact.conjugate import Conjugate, family_of, has_family
from ppl.exact.direct import Direct
from ppl.exact.gaussian import Columns, Gaussian
from ppl.exact.rows import require_gaussian
from ppl.exact.tables import by_presence
from ppl.structure.footprints import footprint
from ppl.structure.forms import Unproved
from ppl.structure.graph import constant, substituted, value_of
from ppl.structure.model import Factor, Model
from ppl.structure.probes import probe

_MOST_TRIALS = 32  # latents to try one by one, when they are not Gaussian all together


class Finder:
    """Some latents and factors of a model, indexed for the search. It records what stands in each latent's way."""

    def __init__(
        self, model: Model, names: Iterable[str] | None = None, factors: Iterable[Factor] | None = None
    ) -> None:
        self.model, self.obstacles = model, dict[str, str]()
        self.remaining = dict.fromkeys(model.latents if names is None else names)
        self.factors: dict[Factor, None] = {}
        self._involving: dict[str, dict[Factor, None]] = {name: {} for name in model.latents}
        self.replace((), (), *(model.factors if factors is None else factors))

    def replace(self, names: Iterable[str], old: Iterable[Factor], *new: Factor | None) -> None:
        """Drop these latents, and put the new factors in place of the old."""
        for name in names:
            del self.remaining[name]
        for factor in old:
            for holder in self.factors, *(self._involving[name] for name in factor.inputs):
                del holder[factor]
        for factor in filter(None, new):
            for holder in self.factors, *(self._involving[name] for name in factor.inputs):
                holder[factor] = None

    def factors_of(self, names: Iterable[str]) -> list[Factor]:
        return list({factor: None for name in names for factor in self._involving[name]})

    def components(self, names: Sequence[str]) -> list[list[str]]:
        """The names in groups that share no factor, each in the model's order."""
        group, seen, wanted = dict[str, str](), set[Factor](), set(names)
        for first in names:
            pending = [first]
            while pending:
                if (name := pending.pop()) not in group:
                    group[name] = first
                    factors = self._involving[name].keys() - seen
                    seen |= factors
                    pending += [other for factor in factors for other in factor.inputs & wanted]
        found: dict[str, list[str]] = {}
        for name in names:
            found.setdefault(group[name], []).append(name)
        return list(found.values())

    def conditionals(self, names: Iterable[str]) -> Iterator[Conditional]:
        """The Gaussian blocks and conjugate latents among those named."""
        normal = []
        for latent in (self.model.latents[name] for name in list(names) if not self.model.latents[name].discrete):
            factors = self.factors_of([latent.name])
            try:
                if type(latent.prior.distribution) in gaussian.PRIORS:
                    for factor in (factor for factor in factors if factor is not latent.prior):
                        require_gaussian(factor, {latent.name})
                    normal.append(latent.name)
                    continue
                family_of(latent)
                children = [factor for factor in factors if factor is not latent.prior]
                yield Conjugate(self.model, latent, children) if children else Direct(self.model, latent)
            except Unproved as obstacle:
                self.obstacles[latent.name] = str(obstacle)
        yield from self._pooled(self._gaussians(normal))

    def _pooled(self, blocks: Iterable[Gaussian]) -> Iterator[Gaussian]:
        """The blocks, with those that are given only the same variance made one, so that it can stay conjugate."""
        pools: dict[frozenset[str], list[Gaussian]] = {}
        for block in blocks:
            if len(block.given) == 1 and has_family(self.model.latents[min(block.given)]):
                pools.setdefault(block.given, []).append(block)
            else:
                yield block
        for pool in pools.values():
            try:
                yield self._gaussian([name for block in pool for name in block.names]) if pool[1:] else pool[0]
            except Unproved:
                yield from pool

    def _gaussians(self, names: Sequence[str]) -> Iterator[Gaussian]:
        for component in self.components(names):
            try:
                yield self._gaussian(component)
            except Unproved as obstacle:
                self.obstacles |= dict.fromkeys(component, str(obstacle))
                if 1 < len(component) <= _MOST_TRIALS:
                    yield from self._parts(component)

    def _gaussian(self, names: Sequence[str]) -> Gaussian:
        return Gaussian(self.model, [self.model.latents[name] for name in names], self.factors_of(names))

    def _parts(self, names: Sequence[str]) -> Iterator[Gaussian]:
        """Blocks grown from the largest latent down, as for the two sides of a product."""
        parts: list[list[str]] = []
        for name in sorted(names, key=lambda name: -self.model.latents[name].node.size):
            for part in [*parts, []]:
                try:
                    Columns(self.model.latents[x] for x in [*part, name]).rows(self.factors_of([*part, name]))
                except Unproved as obstacle:
                    self.obstacles[name] = str(obstacle)
                    continue
                parts += [] if part else [part]
                part.append(name)
                break
        for part in parts:
            try:
                yield self._gaussian([name for name in names if name in part])
            except Unproved as obstacle:
                self.obstacles |= dict.fromkeys(part, str(obstacle))

    def separate(self) -> None:
        """Split data whose rows involve different conjugate latents, as with `jnp.where(treated, p, q)`."""
        latents = self.model.latents
        for factor in list(self.factors):
            names = sorted(name for name in factor.inputs if type(latents[name].prior.distribution) in families.PRIORS)
            if not 1 < len(names) <= _MOST_TRIALS or factor.value.inputs:
                continue
            prints = {name: footprint(factor, latents[name].node) for name in names}
            present = {name: (found >= 0).any(0) for name, found in prints.items() if found is not None}
            groups = list(by_presence(present)) if present else []
            if 1 < len(groups) <= _MOST_TRIALS or (groups and len(groups[0][0]) < len(present)):
                scope, parts = probe(self.model, np.random.default_rng(0), names), []
                for inside, rows in groups:
                    weights = np.zeros(factor.shape)
                    weights.flat[rows] = 1
                    absent = [latents[name].node for name in present if name not in inside]
                    part = substituted(factor, {node: constant(scope(node)) for node in absent})
                    weights *= 1 if factor.weights is None else value_of(factor.weights)
                    parts.append(replace(part, weights=constant(weights)))
                self.replace((), [factor], *parts)
