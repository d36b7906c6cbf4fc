"""A model's sites as a directed graph, and the independences that it implies."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from ppl.core.density import explained
from ppl.core.effects import Trace
from ppl.core.sites import ModelFunction, Plate, Site, isolated
from ppl.dist import ops
from ppl.errors import ModelError
from ppl.structure.graph import Node, inputs_of, record, variable

Names = str | Iterable[str]


@dataclass(frozen=True)
class Vertex:
    kind: str  # as for a site
    parents: frozenset[str]
    plates: tuple[Plate, ...]
    family: str  # of its distribution, if it has one
    shape: tuple[int, ...]  # the batch axes that no plate names


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Each site is one vertex, whatever its shape. Parents come before their children."""

    sites: Mapping[str, Vertex]

    @property
    def observed(self) -> set[str]:
        """The sites that have data."""
        return {name for name, site in self.sites.items() if site.kind == "observed"}

    def parents(self, name: str) -> set[str]:
        """The sites whose values this one reads directly."""
        self._known([name])
        return set(self.sites[name].parents)

    def independent(self, a: Names, b: Names, given: Names = ()) -> bool:
        """Whether `given` d-separates `a` from `b`. Each is a name or several.

        Observed sites count as known only if they are in `given`. A `factor` always ties its parents together, and a
        deterministic site is known once its parents are.
        """
        a, b, known = self._known(a), self._known(b), self._known(given)
        factors = {name for name, site in self.sites.items() if site.kind == "factor"}
        children: dict[str, list[str]] = {name: [] for name in self.sites}
        for name, site in self.sites.items():
            if site.kind in ("deterministic", "factor") and site.parents <= known:
                known.add(name)
            for parent in site.parents:
                children[parent].append(name)
        # Shachter's Bayes ball. Each visit is a site, and whether the ball came to it from a parent.
        pending, seen = [(name, False) for name in a - known], set[tuple[str, bool]]()
        while pending:
            name, falling = visit = pending.pop()
            if visit in seen:
                continue
            seen.add(visit)
            if name not in known:
                pending += [(child, True) for child in children[name]]
            if name in factors or falling == (name in known):
                pending += [(parent, False) for parent in self.sites[name].parents]
        return (b - known).isdisjoint(name for name, _ in seen)

    def _known(self, names: Names) -> set[str]:
        names = [names] if isinstance(names, str) else list(names)
        for name in names:
            if not isinstance(name, str) or name not in self.sites:
                raise ModelError(f"The model has no site {name!r}. Its sites are {list(self.sites)[:30]}.")
        return set(names)


def trace_sites(function: ModelFunction, arguments: Mapping[str, Any]) -> dict[str, Vertex]:
    """Run the model with every site's value as an input of its own, to see which later sites read it.

    A value that the model needs as a plain number or NumPy array cannot be followed, so all later sites may read it.
    """
    # The model itself may raise anything on meeting a tracer. The run with plain values reports its real mistakes.
    for eager in (False, True):
        with suppress(Exception):
            return _run(function, arguments, lambda name: False, eager)
    with explained(arguments):
        sites = _run(function, arguments, lambda name: True, True)
    plain = {name for name, site in sites.items() if site.kind in ("observed", "deterministic")}
    for name in sorted(plain):
        with suppress(Exception):
            sites = _run(function, arguments, (plain - {name}).__contains__, True)
            plain.remove(name)
    return sites


class _Cut(Trace):
    """Note what each site reads, and hand the model a new input in place of its value."""

    def __init__(self, use: Callable[[Node], Any], plain: Callable[[str], bool]) -> None:
        super().__init__()
        self.use, self.plain = use, plain
        self.reads, self.hidden = dict[str, Any](), list[str]()
        self.unseen: dict[str, Collection[str]] = {}

    def process(self, site: Site) -> Site:
        d, value = site.distribution, site.value
        self.reads[site.name] = [leaf for leaf in jax.tree.leaves(value if d is None else d) if ops.traced(leaf)]
        self.unseen[site.name] = tuple(self.hidden)
        if value is not None and self.plain(site.name) and not isinstance(value, jax.core.Tracer):
            self.hidden += [site.name] * (site.kind != "factor")
            return site
        if d is None:
            node = variable(site.name, np.shape(value), jax.numpy.result_type(value))
        else:
            node = variable(site.name, site.shape + d.event_shape, int if d.support.discrete else float)
        return replace(site, value=self.use(node))


def _run(
    function: ModelFunction, arguments: Mapping[str, Any], plain: Callable[[str], bool], eager: bool
) -> dict[str, Vertex]:
    cuts = []

    def traced(use: Callable[[Node], Any]) -> dict[str, Any]:
        cuts.append(cut := _Cut(use, plain))
        with jax.ensure_compile_time_eval() if eager else nullcontext(), isolated(), np.errstate(all="ignore"), cut:
            function(**arguments)
        return cut.reads

    reads, (cut,) = record(traced), cuts
    return {
        name: Vertex(
            site.kind,
            inputs_of(reads[name]).union(cut.unseen[name]),
            site.plates,
            "" if site.distribution is None else site.distribution._name,
            site.shape[len(site.plates) :],
        )
        for name, site in cut.sites.items()
    }
