"""How a latent enters a child, and so what that child adds to the latent's conjugate family."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl import dist
from ppl.dist import ops
from ppl.exact import families
from ppl.exact.families import Family, Parameters
from ppl.structure.facts import in_order, is_binary, keeps_events
from ppl.structure.forms import Form, Forms, Unproved, same_power
from ppl.structure.graph import Node, Scope, inputs_of
from ppl.structure.model import Factor, Latent, Model
from ppl.structure.segments import segment_sum


@dataclass(frozen=True)
class Link:
    """A child's coefficients, and for scales the event of the latent that each of its elements involves."""

    coefficients: Parameters
    index: Any = None


def link(model: Model, latent: Latent, family: Family, child: Factor, scope: Scope) -> Link:
    """What `child` says about `latent`. Raises `Unproved` unless it provably keeps the family."""
    if child.distribution is None:
        raise Unproved(f"it enters {child.name!r}, whose density has no known form")
    kind = type(child.distribution)
    used = [name for name, node in child.distribution.parameters.items() if latent.name in inputs_of(node)]
    role = f"the {' and '.join(used) or 'value'} of {child.name!r} ({kind.__name__})"
    rule = _RULES[family]
    try:
        if len(used) != 1 or latent.name in child.value.inputs:
            raise Unproved("a conjugate latent may be in only one")
        positive = family in (families.GAMMA, families.INVERSE_GAMMA)
        forms = Forms([latent.node], scope, positive, functools.partial(is_binary, model))
        return rule(_Child(latent, family, child, kind, used[0], forms))
    except Unproved as obstacle:
        raise Unproved(f"it is in {role}, where {obstacle}") from None


@dataclass(frozen=True)
class _Child:
    latent: Latent
    family: Family
    factor: Factor
    kind: type
    parameter: str
    forms: Forms

    @property
    def prior(self) -> str:
        return type(self.latent.prior.distribution).__name__

    @property
    def node(self) -> Node:
        return self.factor.distribution.parameters[self.parameter]

    @property
    def form(self) -> Form:
        return self.forms(self.node)

    @property
    def value(self) -> Any:
        return ops.floats(self.forms.scope(self.factor.value))

    def require(self, covered: bool) -> None:
        if not covered:
            raise Unproved(f"no conjugate rule covers its {self.prior} prior")

    def at(self, value: Any) -> Any:
        """The child's distribution with this value for the parameter that holds the latent."""
        given = self.factor.distribution.parameters.items()
        parameters = {name: value if name == self.parameter else self.forms.scope(node) for name, node in given}
        steps = {"num_steps": self.factor.distribution.num_steps} if self.kind is dist.GaussianRandomWalk else {}
        return self.kind(**{name: ops.floats(x) for name, x in parameters.items()}, **steps)

    def total(self, values: Any, index: Any, event: tuple[int, ...] = (), into: tuple[int, ...] | None = None) -> Any:
        """Sum values, with `event` axes after the child's own, into the elements of the latent."""
        into = self.latent.node.shape if into is None else into
        if self.factor.weights is not None:
            weights = self.forms.scope(self.factor.weights)
            values = values * weights.reshape(weights.shape + (1,) * len(event))
        return segment_sum(values, index, math.prod(into), self.factor.shape + event).reshape(into)


def _rate(child: _Child) -> Link:
    child.require((child.kind, child.parameter) in families.RATE_RULES)
    power, rule = families.RATE_RULES[child.kind, child.parameter]
    if child.kind is dist.Weibull:
        shape = child.at(1.0).concentration
        if ops.traced(shape) or np.unique(shape).size != 1:
            raise Unproved("the concentration is not one known number")
        power = -1 / float(shape.flat[0])
    power, form = -power if child.family.inverse else power, child.form
    index, coefficient = form.monomial()
    if not same_power(form.power, power):
        raise Unproved(f"it has the power {form.power:g}, but its {child.prior} prior needs the power {power:g}")
    if child.kind is dist.MultivariateNormal:
        index, coefficient = _scaled_matrices(form)
    return Link(tuple(child.total(part, index) for part in rule(child.at(coefficient), child.value)), index)


def _scaled_matrices(form: Form) -> tuple[Any, Any]:
    """The one element of the latent that multiplies each matrix, and the matrices."""
    index, coefficient = form.single()
    if ops.traced(index):
        if index.shape[-2:] != (1, 1):
            raise Unproved("the matrix is not provably a multiple of it")
        return index[..., 0, 0], ops.broadcast_to(coefficient, form.shape)
    owner = index.max((-2, -1), keepdims=True)
    if np.any(owner < 0) or not ops.always((index == owner) | ((index < 0) & (form.offset == 0))):
        raise Unproved("the matrix is not one of its elements times a matrix free of it")
    return owner[..., 0, 0], ops.broadcast_to(coefficient, form.shape)


def _trials(child: _Child) -> Link:
    child.require(child.kind in families.TRIAL_RULES and child.parameter == "probs")
    form = child.form
    index, coefficient = form.single()
    offset = 0.0 if form.is_unshifted else form.offset
    same, flipped = (coefficient == 1) & (offset == 0), False
    if not (form.unit and form.is_unshifted):
        flipped = (coefficient == -1) & (offset == 1)
        if not ops.always(same | flipped | (coefficient == 0)):
            raise Unproved("the probability is neither the latent itself nor 1 minus it")
    successes, failures = families.TRIAL_RULES[child.kind](child.at(0.5), child.value)
    pairs = (successes, failures), (failures, successes)
    return Link(tuple(child.total(same * ours + flipped * theirs, index) for ours, theirs in pairs))


def _counts(child: _Child) -> Link:
    child.require(child.kind in (dist.Categorical, dist.Multinomial, dist.MarkovChain) and child.parameter != "logits")
    form, event = child.form, child.latent.event_shape
    index, coefficient = form.single()
    index = ops.broadcast_to(index, index.shape[:-1] + form.shape[-1:])
    whole = form.shape[-1:] == event and (
        keeps_events(child.node, child.latent.node, event) if ops.traced(index) else in_order(np.sort(index, -1))
    )
    if not (whole and form.is_unshifted and (ops.traced(index) or ops.always((coefficient == 1) | (index < 0)))):
        raise Unproved("the probabilities are not whole, unchanged vectors of it")
    y = child.value
    if child.kind is dist.Multinomial:
        return Link((child.total(y, index, event),))
    if child.kind is dist.Categorical or child.parameter == "initial":
        state = y - child.factor.distribution.low if child.kind is dist.Categorical else y[..., 0]
        return Link((child.total(1.0, ops.pick(index, state)),))
    cells = ops.broadcast_to(index, index.shape[:-2] + event * 2).reshape(*index.shape[:-2], 1, event[0] ** 2)
    return Link((child.total(1.0, ops.pick(cells, y[..., :-1] * event[0] + y[..., 1:]), (y.shape[-1] - 1,)),))


def _squares(child: _Child) -> Link:
    wanted = "covariance_matrix" if child.family.inverse else "precision_matrix"
    child.require(child.kind is dist.MultivariateNormal and child.parameter == wanted)
    form, event = child.form, child.latent.event_shape
    index, coefficient = form.monomial()
    index, size = ops.broadcast_to(index, index.shape[:-2] + form.shape[-2:]), math.prod(event)
    whole = form.shape[-2:] == event and (
        keeps_events(child.node, child.latent.node, event)
        if ops.traced(index)
        else in_order(index.reshape(-1, size))
        and (coefficient.shape[-2:] == (1, 1) or ops.always(coefficient == coefficient[..., :1, :1]))
    )
    if not whole:
        raise Unproved("the matrix is not the latent itself, or a number times it")
    residual = child.value - ops.floats(child.forms.scope(child.factor.distribution.loc))
    multiple = coefficient[..., :1, :1] ** (-1 if child.family.inverse else 1)
    squares = child.total(multiple * residual[..., :, None] * residual[..., None, :], index, event)
    owner = index[..., 0, 0] // size
    return Link((child.total(1.0, owner, into=child.latent.prior.shape), squares), owner)


_RULES = {
    families.GAMMA: _rate,
    families.INVERSE_GAMMA: _rate,
    families.BETA: _trials,
    families.DIRICHLET: _counts,
    families.WISHART: _squares,
    families.INVERSE_WISHART: _squares,
}
