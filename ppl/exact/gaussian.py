"""Latents with Gaussian or flat priors that enter only the means of Gaussian factors, as one joint block."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl import dist
from ppl.dist import ops
from ppl.errors import ModelError
from ppl.exact.conditional import Transformed
from ppl.exact.diagonal import Basis, Diagonalised
from ppl.exact.layout import choose_layout
from ppl.exact.rows import Rows, gaussian_rows
from ppl.exact.system import Solution, solve
from ppl.structure.forms import Forms, Unproved, starts_of
from ppl.structure.graph import Node, Scope, Symbolic, derive, inputs_of, symbolic, value_of
from ppl.structure.model import Factor, Latent, Model
from ppl.structure.probes import probe
from ppl.structure.stacking import stacked

PRIORS = (dist.Normal, dist.MultivariateNormal, dist.GaussianRandomWalk, dist.Flat)
MOST_CELLS = 100_000_000  # of the factor
SINGULAR, SHAKY = 1e-14, 1e-11  # firmness at which a pivot is rounding error, and at which few digits are left
_LONGEST_JOINT = 500  # elements of a vector whose marginal is reported with its correlations


class Columns:
    """Some latents laid end to end as the columns of a linear system."""

    def __init__(self, latents: Iterable[Latent]) -> None:
        self.latents = {latent.name: latent for latent in latents}
        self.sizes = [latent.node.size for latent in self.latents.values()]
        self.starts = starts_of(latent.node for latent in self.latents.values())
        self.size = sum(self.sizes)

    def split(self, x: Any) -> dict[Node, Any]:
        return {node: x[start : start + node.size].reshape(node.shape) for node, start in self.starts.items()}

    def join(self, scope: Scope) -> Any:
        return ops.concatenate([ops.ravel(scope(node)) for node in self.starts])

    def of(self, name: str) -> np.ndarray:
        node = self.latents[name].node
        return self.starts[node] + np.arange(node.size).reshape(node.shape)

    def rows(self, factors: Iterable[Factor]) -> dict[Factor, Rows]:
        """Each factor but flat priors as rows made of nodes. Raises `Unproved` unless all are Gaussian."""
        factors = [factor for factor in factors if type(factor.distribution) is not dist.Flat]

        def build(scope: Symbolic) -> list[Rows]:
            forms = Forms(self.starts, scope)
            return [gaussian_rows(factor, forms) for factor in factors]

        return dict(zip(factors, symbolic(build)))


class Gaussian(Transformed):
    def __init__(self, model: Model, latents: Sequence[Latent], factors: Sequence[Factor]) -> None:
        self.model, self.columns, self.absorbed = model, Columns(latents), tuple(factors)
        self.names, self.noise_size = tuple(self.columns.latents), self.columns.size
        self._stacked = stacked(factors)
        self.rows = self.columns.rows(self._stacked)
        self.layout = choose_layout(list(self.rows.values()), self.columns.sizes)
        size, groups, globals_ = self.layout.shape
        if groups * size * (size + globals_) + globals_**2 > MOST_CELLS:
            raise Unproved(f"its Gaussian block would need a matrix of more than {MOST_CELLS:,} entries")
        self.centre = self._centre()
        self.reason = (
            "Gaussian or flat priors and Gaussian children with linear means make a log-density that is quadratic. So "
            + f"given {', '.join(sorted(self.given)[:6])}, " * bool(self.given)
            + (f"the {self.columns.size:,} numbers are jointly Gaussian" if self.columns.size > 1 else "it is Gaussian")
            + f": {groups:,} independent groups, tied together by {globals_:,} more" * (groups > 1 and globals_ > 0)
            + "."
        )

    @cached_property
    def solution(self) -> Solution:
        return symbolic(lambda scope: solve(self.layout, self._centred(scope)))

    @cached_property
    def _quickest(self) -> Solution | Diagonalised:
        """The factorisation to repeat for each value of what is given."""
        if self.given and Basis.applies(self.layout, nodes := list(self.rows.values())):
            basis = Basis(self.columns.size, nodes)
            if basis.firmness > SHAKY**0.5:
                return symbolic(lambda scope: basis.solve(self._centred(scope)))
        return self.solution

    @property
    def entries(self) -> int:
        """The coefficients in its rows."""
        return sum(rows.dense.size + rows.sparse.size for rows in self.rows.values())

    @property
    def cost(self) -> float:
        """The arithmetic in each repeat of the factorisation."""
        return self.columns.size**2 if Basis.applies(self.layout, list(self.rows.values())) else self.layout.cost

    @property
    def firmness(self) -> Node:
        return derive(lambda solution: solution.firmness, self._quickest)

    @cached_property
    def log_marginal(self) -> Node:  # type: ignore[override]
        """The density at the mean, where nothing cancels, times the volume around it."""

        def build(scope: Symbolic) -> Any:
            solution = scope(self._quickest)
            at_mean = scope.fixing(self.columns.split(self.centre + solution.point(self.layout)))
            return sum(factor.log_density(at_mean) for factor in self._stacked) + self.log_volume(solution)

        return symbolic(build)

    def log_volume(self, solution: Solution | Diagonalised) -> Any:
        return solution.log_scale + self.columns.size * math.log(2 * math.pi) / 2

    def transform(self, noise: Node) -> dict[str, Node]:
        def build(scope: Symbolic) -> dict[str, Any]:
            point = self.centre + scope(self._quickest).point(self.layout, scope(noise))
            return dict(zip(self.names, self.columns.split(point).values()))

        return symbolic(build)

    def distribution(self, name: str) -> Any:
        return self.spread(name, value_of(self.solution))

    def spread(self, name: str, solution: Solution, df: Any = None, variance: Any = 1.0) -> Any:
        """A latent's marginal: normal, or Student-t if its elements have these `df` and multiples of the variance."""
        columns, latent = self.columns.of(name), self.columns.latents[name]
        mean = (self.centre + solution.point(self.layout))[columns]
        if (latent.event_shape or (columns.ndim == 1 and 1 < columns.size <= _LONGEST_JOINT)) and (
            df is None or np.all((df == df[..., :1]) & (variance == variance[..., :1]))
        ):
            matrix = solution.covariance(self.layout, columns[..., None], columns[..., None, :])
            if latent.event_shape or np.any(matrix != np.diag(np.diag(matrix))):
                if df is None:
                    return dist.MultivariateNormal(mean, matrix)
                return dist.MultivariateStudentT(df[..., 0], mean, ops.cholesky(matrix * variance[..., None]))
        scale = np.sqrt(solution.covariance(self.layout, columns, columns) * variance)
        return dist.Normal(mean, scale) if df is None else dist.StudentT(df, mean, scale)

    def _centred(self, scope: Scope) -> list[Rows]:
        systems = scope(list(self.rows.values()))
        return [replace(rows, offset=rows.residual(self.centre)) for rows in systems] if self.centre.any() else systems

    def _centre(self) -> np.ndarray:
        """A first solution, so that later ones solve only for a small correction. It also checks the rank."""
        systems, flat = list(self.rows.values()), [name for name, x in self.columns.latents.items() if not x.proper]
        scope = probe(self.model, np.random.default_rng(0), inputs_of(systems), radius=0.5)
        with np.errstate(all="ignore"):
            solution = solve(self.layout, found := scope(systems))
            firmness, centre = solution.firmness, solution.point(self.layout)
        chosen = any(self.model.latents[name].discrete for name in inputs_of(systems))
        usable = all(np.isfinite(rows.weight).all() and np.isfinite(rows.dense).all() for rows in found)
        if firmness < SINGULAR and flat and usable and not chosen and self._singular(found):
            raise ModelError(
                f"The posterior is improper: the data do not determine {flat}, which have flat priors. Drop "
                "covariates that are combinations of others, centre those far from 0, or use proper priors."
            )
        if firmness < SHAKY and not chosen:
            raise Unproved("its Gaussian block is too nearly singular to factor accurately")
        fixed = not inputs_of([(rows.dense, rows.columns, rows.sparse) for rows in systems])
        return centre if fixed and np.isfinite(centre).all() else np.zeros(len(centre))

    def _singular(self, systems: Sequence[Rows]) -> bool:
        """Whether the rank is short even with every row scaled alike, so that no tight prior can be to blame."""
        sizes = [(rows.dense**2).sum(0) + (rows.sparse**2).sum(0) for rows in systems]
        # A row that is only the rounding error of a reduction must not be scaled up into information.
        noise = 1e-24 * max((size.max(initial=0) for size in sizes), default=0)
        real = [np.where(size > noise, size, np.inf) for size in sizes]
        even = [replace(rows, weight=1 / size) for rows, size in zip(systems, real)]
        with np.errstate(all="ignore"):
            return bool(solve(self.layout, even).firmness < SINGULAR)
