"""What families require of their parameters, in words and as tests."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ppl.dist import ops, supports
from ppl.dist.ops import Array


class Requirement(NamedTuple):
    """`holds` maps a parameter to a boolean over its batch axes; it is false for NaN."""

    phrase: str
    holds: Callable[[Array], Array]
    evident: bool = False  # The density is already not finite where it fails, so `log_prob` need not test it.


Rule: TypeAlias = tuple[Requirement, ...]

FINITE = (Requirement("must be finite", ops.isfinite, evident=True),)
POSITIVE = (Requirement("must be positive and finite", lambda x: (x > 0) & (x < np.inf)),)
SCALE = (POSITIVE[0]._replace(evident=True),)
NON_NEGATIVE = (Requirement("must be non-negative and finite", lambda x: (x >= 0) & (x < np.inf)),)
PROBABILITY = (Requirement("must be between 0 and 1", lambda x: (x >= 0) & (x <= 1)),)
POSITIVE_PROBABILITY = (Requirement("must be above 0 and at most 1", lambda x: (x > 0) & (x <= 1)),)
LOGIT = (Requirement("must not be NaN", lambda x: x == x, evident=True),)
WHOLE = (Requirement("must be a whole number", supports.Integers().contains),)
COUNT = (Requirement("must be a non-negative whole number", supports.Integers(0).contains),)

FINITE_VECTOR = (Requirement("must be finite", lambda x: ops.isfinite(ops.atleast_1d(x)).all(-1), evident=True),)
POSITIVE_VECTOR = (POSITIVE[0]._replace(holds=lambda x: POSITIVE[0].holds(x).all(-1)),)
LOGITS = (Requirement("must have a finite maximum", lambda x: ops.isfinite(x.max(-1))),)
PROBABILITIES = (
    Requirement("must be non-negative", lambda x: (x >= 0).all(-1)),
    Requirement("must sum to 1", lambda x: abs(x.sum(-1) - 1) <= supports.SUM_TOLERANCE),
)
TRANSITIONS = (
    Requirement("must be non-negative", lambda x: PROBABILITIES[0].holds(x).all(-1)),
    Requirement("must sum to 1 in every row", lambda x: PROBABILITIES[1].holds(x).all(-1)),
)
COVARIANCE = (
    Requirement("must be symmetric", supports.symmetric),
    Requirement("must be positive definite", lambda x: (supports.diagonal(ops.cholesky(x)) > 0).all(-1), evident=True),
)
CHOLESKY = (Requirement("must be lower triangular with a positive diagonal", supports.lower_triangular),)
