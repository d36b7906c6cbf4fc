"""Factors as tables over the states of finite discrete latents."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from ppl import dist
from ppl.dist import ops
from ppl.errors import ModelError
from ppl.structure.footprints import Footprints, footprint
from ppl.structure.forms import Unproved
from ppl.structure.graph import Scope, Symbolic, inputs_of
from ppl.structure.model import Factor, Latent, Model
from ppl.structure.probes import probe
from ppl.structure.segments import take
from ppl.structure.uniform import Uniform

MOST_ENTRIES = 2**26  # in all the tables of one elimination: half a gigabyte
_MOST_BOUNDS = 4096
VECTORS = (dist.Categorical, dist.Multinomial, dist.MarkovChain)  # whose rows of probabilities must sum to 1


@dataclass(frozen=True, eq=False)
class Variable:
    """A finite latent: each of its elements by itself, or if `whole`, all of them as one variable."""

    latent: Latent
    low: int
    count: int  # of one element's values
    whole: bool = False

    @property
    def elements(self) -> int:
        return 1 if self.whole else self.latent.node.size

    @property
    def states(self) -> int:
        return self.count**self.latent.node.size if self.whole else self.count

    def value(self, state: Any) -> Any:
        """The latent's value, from one state per element along the last axis."""
        if self.whole:
            state = state // self.count ** np.arange(self.latent.node.size) % self.count
        return state + self.low if self.low else state

    def state(self, value: Any) -> Any:
        """The inverse of `value`."""
        digits = ops.ravel(value) - self.low
        return (digits @ self.count ** np.arange(digits.size))[None] if self.whole else digits


@dataclass(frozen=True, eq=False)
class Table:
    """Some rows of a factor, each of which involves one element of each of some variables."""

    factor: Factor
    index: Mapping[str, np.ndarray]  # for each variable, the element in each row
    rows: np.ndarray

    def logs(self, variables: Mapping[str, Variable], scope: Symbolic) -> Any:
        """The log-density, with an axis for each variable's state and then one for the rows."""
        present = [variables[name] for name in self.index]
        absent = [variables[name] for name in self.factor.inputs - self.index.keys() if name in variables]
        grid: Any = (
            np.indices([variable.states for variable in present]).reshape(len(present), -1, 1) if present else []
        )
        together = all(variable.elements == 1 for variable in present)

        def terms(values: list) -> Any:
            given = {}
            for variable, value in zip(present + absent, values + [np.array([other.low]) for other in absent]):
                node = variable.latent.node
                given[node] = value.reshape(node.shape if value.size > 1 else (1,) * len(node.shape)).astype(node.dtype)
            terms = ops.floats(take(ops.ravel(Uniform(scope.use, given).terms(self.factor)), self.rows))
            return terms.sum(keepdims=True) if together else terms

        values = [variable.value(states) for variable, states in zip(present, grid)]
        logs = jax.vmap(terms)(values) if present else terms([])
        return logs.reshape(*(variable.states for variable in present), -1)


def finite(model: Model, latent: Latent) -> Variable:
    """The latent as a variable. Raises `Unproved` if its values have no bound."""
    if not latent.discrete or not hasattr(latent.support, "low"):
        raise Unproved("its values are not a range of whole numbers")
    parents = [model.latents[name] for name in sorted(inputs_of(latent.support))]
    if not all(parent.discrete for parent in parents):
        raise Unproved("its range depends on a continuous latent")
    for parent, bound in itertools.product(parents, jax.tree.leaves(latent.support)):
        if (found := Footprints(parent.node)(bound)) is None or len(found) > 1:
            raise Unproved(f"its range depends on many elements of {parent.name!r}")
    ranges = [range(other.low, other.low + other.count) for other in (finite(model, parent) for parent in parents)]
    if math.prod(map(len, ranges)) > _MOST_BOUNDS:
        raise Unproved("its range depends on too many other values")
    low, high = math.inf, -math.inf
    for values in itertools.product(*ranges):
        given = {parent.name: np.full(parent.node.shape, value) for parent, value in zip(parents, values)}
        support = model.scope(given)(latent.support)
        low, high = min(low, np.min(support.low)), max(high, np.max(support.high))
    if not math.isfinite(high - low):
        raise Unproved("it is a count with no upper bound")
    return Variable(latent, int(low), int(high - low) + 1)


def check_rows(model: Model, factor: Factor) -> None:
    """Raise if a factor that is not tabulated has invalid parameters for states that its finite parents can take."""
    parents = [model.latents[name] for name in sorted(inputs_of(factor.distribution))]
    try:
        variables = [finite(model, parent) for parent in parents if parent.discrete]
    except Unproved:
        return
    if not variables or (len(variables) < len(parents) and not isinstance(factor.distribution, VECTORS)):
        return
    ranges = [range(variable.low, variable.low + variable.count) for variable in variables]
    for states in itertools.islice(itertools.product(*ranges), _MOST_BOUNDS):
        values = {variable.latent.name: np.array(state) for variable, state in zip(variables, states)}
        scope = _with_states(model, factor, values)
        valid = all(np.all(holds) for _, holds in scope(factor.distribution).checks())
        if not valid and all(variable.latent.prior.log_density(scope) > -np.inf for variable in variables):
            raise invalid_row(model, factor, values)


def invalid_row(model: Model, factor: Factor, values: Mapping[str, np.ndarray]) -> ModelError:
    d = _with_states(model, factor, values)(factor.distribution)
    causes = [phrase for phrase, holds in (d.checks() if d else []) if not np.all(holds)] or ["its value is NaN"]
    where = ", ".join(f"{name} = {value.squeeze()}" for name, value in values.items() if name != factor.name)
    return ModelError(f"Site {factor.name!r} has an invalid parameter when {where}: {causes[0]}. Correct that row.")


def _with_states(model: Model, factor: Factor, values: Mapping[str, np.ndarray]) -> Scope:
    given = {name: np.resize(value, model.latents[name].node.shape) for name, value in values.items()}
    return probe(model, np.random.default_rng(0), factor.inputs, given=given)


def tables_of(factor: Factor, variables: Mapping[str, Variable]) -> Iterator[Table]:
    """The factor's rows, grouped by the variables that they involve."""
    n, index = math.prod(factor.shape), {}
    for name in sorted(factor.inputs & variables.keys()):
        found = (
            np.zeros((1, n), int) if variables[name].elements == 1 else footprint(factor, variables[name].latent.node)
        )
        if found is None or len(found) > 1:
            raise Unproved(f"each term of {factor.name!r} involves several elements of {name!r}")
        index[name] = found[0] if len(found) else np.full(n, -1)
    for names, rows in by_presence({name: elements >= 0 for name, elements in index.items()}):
        if math.prod(variables[name].states for name in names) * n > MOST_ENTRIES:
            raise Unproved(f"the table of {factor.name!r} would have more than {MOST_ENTRIES:,} entries")
        together = all(variables[name].elements == 1 for name in names)
        yield Table(factor, {name: index[name][rows[:1] if together else rows] for name in names}, rows)


def by_presence(present: Mapping[str, Any]) -> Iterator[tuple[Sequence[str], np.ndarray]]:
    """Each distinct set of names that are present in some rows, with those rows."""
    matrix = np.array(list(present.values()))
    if matrix.all():
        yield list(present), np.arange(matrix.shape[1])
        return
    patterns, which = np.unique(matrix, axis=1, return_inverse=True)
    for number, pattern in enumerate(patterns.T):
        yield [name for name, here in zip(present, pattern) if here], np.flatnonzero(which.ravel() == number)
