"""A second opinion from NumPyro, which is imported only when one is asked for."""

from ppl.crosscheck.comparison import crosscheck
from ppl.crosscheck.translation import to_numpyro

__all__ = ["crosscheck", "to_numpyro"]
