"""Effect handlers: the mechanism behind `ppl`'s own calls, open to users."""

from ppl.core.effects import seed, substitute, trace
from ppl.core.sites import Handler, Site

__all__ = ["Handler", "Site", "seed", "substitute", "trace"]
