"""Many small factors of one kind as one factor, so that a model written as a loop compiles like a vectorised one."""

from collections.abc import Iterable, Sequence
from typing import Any

import jax

from ppl.dist import ops
from ppl.structure.graph import Symbolic, symbolic
from ppl.structure.model import Factor

_FEWEST = 8


def stacked(factors: Iterable[Factor]) -> list[Factor]:
    """Factors with the same product."""
    kinds: dict[Any, list[Factor]] = {}
    for factor in factors:
        leaves, structure = jax.tree.flatten((factor.distribution, factor.value))
        scalar = factor.weights is None and factor.event_ranks and not any(leaf.shape for leaf in leaves)
        kinds.setdefault(structure if scalar and factor.inputs else factor, []).append(factor)
    return [factor for kind in kinds.values() for factor in (kind if len(kind) < _FEWEST else [_joined(kind)])]


def _joined(kind: Sequence[Factor]) -> Factor:
    def build(scope: Symbolic) -> Factor:
        def join(*nodes: Any) -> Any:
            return scope(nodes[0]) if len(set(nodes)) == 1 else ops.stack([ops.floats(x) for x in scope(nodes)])

        d = jax.tree.map(join, *(factor.distribution for factor in kind))
        value = ops.broadcast_to(join(*(factor.value for factor in kind)), (len(kind),))
        return Factor(d, value, kind[0].name, (len(kind),))

    return symbolic(build)
