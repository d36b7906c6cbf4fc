"""The result of an optimisation."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ppl.plan.plan import Plan
from ppl.results.marginals import UnknownSiteError


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Mapping[str, Any]):
    """`est[name]` is the value of a latent or deterministic site at the maximum."""

    _values: Mapping[str, np.ndarray]
    log_density: float  # the maximum: of the joint density, or for `find_mle` of the likelihood
    plan: Plan
    seed: int
    _sd: Callable[[str], np.ndarray]
    notice: str = ""  # why it has not converged

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def converged(self) -> bool:
        return not self.notice

    def __getitem__(self, name: str) -> Any:
        return self._values[self._known(name)][()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def sd(self, name: str) -> Any:
        """The standard error, from the curvature at the maximum. NaN on a boundary, at a kink, or if not converged."""
        return self._sd(self._known(name))[()]

    def __repr__(self) -> str:
        shown = list(self._values.items())[:20]
        rows = [f"  {name}: {np.array2string(x, precision=6, threshold=12, prefix=f'  {name}: ')}" for name, x in shown]
        head = f"Estimate with log-density {self.log_density:.6g}. {self.notice or 'Converged.'}"
        return "\n".join([head, *rows, *["  ..."] * (len(self) > 20)])

    def _known(self, name: str) -> str:
        if name not in self._values:
            raise UnknownSiteError(f"The estimate has no site {name!r}. It holds {list(self)[:30]}.")
        return name
