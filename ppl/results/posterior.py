"""The result of a fit."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.plan.plan import Plan
from ppl.results.summary import Summary, summarise


class UnknownSiteError(ModelError, KeyError):
    """A name that a posterior does not hold. It is a KeyError too, as a mapping's must be."""

    __str__ = ValueError.__str__


@dataclass(frozen=True, eq=False, repr=False)
class Posterior(Mapping[str, np.ndarray]):
    """`post[name]` is the draws of a latent or deterministic site, a read-only array `(chains, draws, ...)`."""

    _draws: Mapping[str, np.ndarray]
    labels: Mapping[str, tuple[tuple | None, ...]]  # for each axis of each site, its labels or None
    plan: Plan
    seed: int
    faults: tuple[str, ...] = ()  # why the fit has not converged
    acceptance_rate: float | None = None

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
        return self[name].mean((0, 1))

    def sd(self, name: str) -> Any:
        return self[name].std((0, 1))

    def interval(self, name: str, prob: float = 0.9) -> tuple[Any, Any]:
        """The ends of the equal-tailed interval that holds `prob` of the posterior."""
        if not 0 < prob < 1:
            raise ModelError(f"prob is {prob}, but it is the interval's probability. Pass a value such as 0.9.")
        draws = self[name]
        pooled = draws.reshape(draws.shape[0] * draws.shape[1], *draws.shape[2:])
        method: Any = "linear" if draws.dtype.kind == "f" else "inverted_cdf"
        low, high = np.quantile(pooled + 0, [(1 - prob) / 2, (1 + prob) / 2], axis=0, method=method)
        return low, high

    def summary(self, *names: str, prob: float = 0.9) -> Summary:
        """A table with a row for each element of the named sites, or of all."""
        return summarise(
            {name: self[name] for name in names or self},
            self.labels,
            lambda name: (self.mean(name), self.sd(name), *self.interval(name, prob)),
            prob,
            self.notice,
        )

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
