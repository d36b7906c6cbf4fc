"""Distributions of one number: tails and quantiles, with a search for families that have no inverse."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ppl.dist import ops
from ppl.dist.base import Distribution
from ppl.dist.noise import Noise
from ppl.dist.ops import Array, Shape
from ppl.dist.special import LOG_2, Tails


class Univariate(Distribution):
    """A family supplies `_log_tails` for points strictly inside its support, and `_quantile` if it has one."""

    def cdf(self, x: Array) -> Array:
        """P(X <= x)."""
        return ops.exp(self.log_cdf(x))

    def log_cdf(self, x: Array) -> Array:
        """log P(X <= x)."""
        return self.log_tails(x)[0]

    def log_sf(self, x: Array) -> Array:
        """log P(X > x)."""
        return self.log_tails(x)[1]

    @ops.quiet
    def log_tails(self, x: Array) -> Tails:
        """`log_cdf(x)` and `log_sf(x)`, for the price of one."""
        d, x = self._floats(), ops.floats(x)
        support, shape = d.support, np.broadcast_shapes(x.shape, self.batch_shape)
        valid = ops.every(d._valid(), x == x)
        x = ops.floor(x) if support.discrete else x
        started = (x >= support.low) & (x > -np.inf) if support.discrete else x > support.low
        unfinished = x < support.high
        lower, upper = d._log_tails(ops.either(ops.every(started, unfinished), x, ops.floats(support.inside())))
        lower = ops.either(unfinished, ops.either(started, lower, -np.inf), 0.0)
        upper = ops.either(unfinished, ops.either(started, upper, 0.0), -np.inf)
        return ops.spread(ops.either(valid, lower, np.nan), shape), ops.spread(ops.either(valid, upper, np.nan), shape)

    @ops.quiet
    def icdf(self, q: Array) -> Array:
        """The least x whose `cdf` is at least `q`, as a float."""
        q = ops.floats(q)
        if self.support.discrete:  # Rounding in `cdf(k)` must not carry its inverse on to k + 1.
            q = ops.where(q < 1, q * (1 - 64 * ops.precision(q, *jax.tree.leaves(self)).eps), q)
        return self.quantile(ops.log(q), ops.log1p(-q))

    @ops.quiet
    def quantile(self, log_p: Array, log_q: Array) -> Array:
        """The inverse of `log_tails`, which reaches tails too small for `icdf` to name."""
        d = self._floats()
        support, shape = d.support, np.broadcast_shapes(np.shape(log_p), self.batch_shape)
        inner = (log_p > -np.inf) & (log_q > -np.inf)
        x = d._quantile(*(ops.floats(ops.either(inner, tail, -LOG_2)) for tail in (log_p, log_q)))
        x = ops.either(inner, x, ops.where(log_p < log_q, support.low, support.high))
        return ops.spread(ops.either(ops.every(d._valid(), ~ops.isnan(log_p + log_q)), x, np.nan), shape)

    def _log_tails(self, x: Array) -> Tails:
        raise NotImplementedError

    def _sample(self, noise: Noise, shape: Shape) -> Array:
        u = noise.uniform(shape)
        return self._quantile(ops.log(u), ops.log1p(-u))

    def _quantile(self, log_p: Array, log_q: Array) -> Array:
        if not (self._traced or ops.traced(log_p)):
            return self._search(log_p, log_q, in_jax=False)
        d, targets = jax.lax.stop_gradient((self, (log_p, log_q)))
        x = d._search(*targets, in_jax=True)
        if self.support.discrete:
            return x
        # One Newton step, of length zero, carries the implicit function's gradient.
        lower, upper = self.log_tails(x)
        miss = ops.where(log_p < log_q, log_p - lower, upper - log_q)
        step = miss * jax.lax.stop_gradient(ops.exp(ops.minimum(log_p, log_q) - self.log_prob(x)))
        return x + ops.where(ops.isfinite(step), step - jax.lax.stop_gradient(step), 0.0)

    def _search(self, log_p: Array, log_q: Array, *, in_jax: bool) -> Array:
        """Bisect on the integers, or on a scale that spans every float in the support."""
        support = self.support
        zeros: Array = (jax.numpy if in_jax else np).zeros(np.broadcast_shapes(np.shape(log_p), self.batch_shape))

        def reached(x: Array) -> Array:
            lower, upper = self.log_tails(x)
            return ~ops.where(log_p < log_q, lower < log_p, upper > log_q)

        if support.discrete:
            start = zeros + ops.where(ops.isfinite(support.low), support.low, -(2.0**52)) - 1

            def middle(low: Array, high: Array) -> Array:
                return ops.minimum(ops.floor(low / 2 + high / 2), 2 * low - start + 2)

            return _bisect(reached, middle, start, zeros + support.high, 2200)

        def point(u: Array) -> Array:
            return ops.either(ops.isinf(support.low) & ops.isinf(support.high), ops.sinh(u), support.constrain(u)[0])

        reach = zeros + float(np.log(ops.precision(zeros).max))
        return point(_bisect(lambda u: reached(point(u)), lambda low, high: (low + high) / 2, -reach, reach, 66))


def _bisect(reached: Callable[..., Array], middle: Callable[..., Array], low: Array, high: Array, limit: int) -> Array:
    """The least point above `low` that is `reached`, to the resolution of `middle` or for `limit` steps."""

    def proceed(state: Any) -> Array:
        count, low, high = state
        point = middle(low, high)
        return (count < limit) & ((low < point) & (point < high)).any()

    def step(state: Any) -> Any:
        count, low, high = state
        point = middle(low, high)
        above = reached(point) & (low < point)
        return count + 1, ops.where(above, low, point), ops.where(above, point, high)

    return ops.while_loop(proceed, step, (0, low, high), in_jax=ops.traced(low))[2]
