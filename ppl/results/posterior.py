"""The result of a fit."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl import dist
from ppl.errors import ModelError
from ppl.plan.plan import Plan
from ppl.results.marginals import UnknownSiteError
from ppl.results.summary import Summary, summarise


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Mapping[str, np.ndarray]):
    """`post[name]` is the draws of a latent or deterministic site, a read-only array `(chains, draws, ...)`."""

    _draws: Mapping[str, np.ndarray]
    labels: Mapping[str, tuple[tuple | None, ...]]  # for each axis of each site, its labels or None
    plan: Plan
    seed: int
    faults: tuple[str, ...] = ()  # why the fit has not converged
    acceptance_rate: float | None = None
    exact: Mapping[Any, Any] = field(default_factory=dict)  # marginals in closed form; for several names, their table
    log_evidence: float | None = None
    log_evidence_error: float | None = None
    _update: Callable[..., "Posterior"] | None = None

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def converged(self) -> bool:
        return not self.faults

    def __getitem__(self, name: str) -> np.ndarray:
        return self._draws[self._known(name)]

    def __iter__(self) -> Iterator[str]:
        return iter(self._draws)

    def __len__(self) -> int:
        return len(self._draws)

    def __contains__(self, name: object) -> bool:
        return name in self._draws

    def mean(self, name: str) -> Any:
        return self.exact[name].mean if name in self.exact else self[name].mean((0, 1))

    def sd(self, name: str) -> Any:
        return np.sqrt(self.exact[name].variance) if name in self.exact else self[name].std((0, 1))

    def interval(self, name: str, prob: float = 0.9) -> tuple[Any, Any]:
        """The ends of the equal-tailed interval that holds `prob` of the posterior."""
        if not 0 < prob < 1:
            raise ModelError(f"prob is {prob}, but it is the interval's probability. Pass a value such as 0.9.")
        if name in self.exact and (d := _elementwise(self.exact[name])) is not None:
            return d.icdf((1 - prob) / 2), d.icdf((1 + prob) / 2)
        draws = self[name]
        pooled = draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])
        method: Any = "linear" if draws.dtype.kind == "f" else "inverted_cdf"
        low, high = np.quantile(pooled + 0, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method=method)
        return low, high

    def summary(self, *names: str, prob: float = 0.9) -> Summary:
        """A table with a row for each element of the named sites, or of all."""
        return summarise(
            {self._known(name): None if name in self.exact else self[name] for name in names or self},  # type: ignore[misc]
            self.labels,
            lambda name: (self.mean(name), self.sd(name), *self.interval(name, prob)),
            prob,
            self.notice,
            independent=self.exact,
        )

    def update(self, data: Any, *, seed: int | None = None) -> "Posterior":
        """The posterior after more `data`, with this one as the prior. Only an exact fit can be updated."""
        if self._update is None:
            sampled = [name for name, method in self.plan.method.items() if method != "exact"]
            raise ModelError(
                f"Only an exact posterior can be updated, and {sampled[:6]} were sampled. Refit on all the data."
            )
        return self._update(data, seed)

    @property
    def notice(self) -> str:
        """Why the fit has not converged, as a sentence; empty if it has."""
        return f"Not converged: {'; '.join(self.faults)}." if self.faults else ""

    def __repr__(self) -> str:
        names = ", ".join(list(self)[:20]) + ", ..." * (len(self) > 20)
        return f"<Posterior of {names}. {self.notice or 'Converged.'}>"

    def _known(self, name: str) -> str:
        if name not in self._draws:
            raise UnknownSiteError(f"The posterior has no site {name!r}. It holds {list(self)[:30]}.")
        return name


def _elementwise(d: Any) -> Any:
    """The marginals of a distribution's single numbers, where those are of a known family."""
    if isinstance(d, dist.MultivariateNormal | dist.GaussianRandomWalk):
        return dist.Normal(d.mean, np.sqrt(d.variance))
    if isinstance(d, dist.MultivariateStudentT):
        return dist.StudentT(np.asarray(d.df)[..., None], d.loc, np.linalg.norm(d.scale_tril, axis=-1))
    if isinstance(d, dist.Dirichlet) and d.event_shape != (1,):
        return dist.Beta(d.concentration, d.concentration.sum(-1, keepdims=True) - d.concentration)
    return None if d.event_shape else d
