"""The record of what is done with each variable."""

import html
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from ppl.structure.model import Model


@dataclass(frozen=True)
class Decision:
    names: tuple[str, ...]
    method: str
    reason: str

    @property
    def subject(self) -> str:
        more = f" and {len(self.names) - 6:,} more" if len(self.names) > 8 else ""
        return ", ".join(self.names[:6] if more else self.names) + more


@dataclass(frozen=True, repr=False)
class Plan:
    """`method[name]` says how a latent is inferred, and printing the plan says why."""

    decisions: tuple[Decision, ...]
    notes: tuple[str, ...] = ()

    @property
    def method(self) -> Mapping[str, str]:
        return MappingProxyType({name: decision.method for decision in self.decisions for name in decision.names})

    def __repr__(self) -> str:
        indented = textwrap.TextWrapper(100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)
        lines = [f"{d.subject}: {d.method}\n{indented.fill(d.reason)}" for d in self._merged()]
        return "\n".join(lines + [textwrap.fill(note, 100) for note in self.notes]) or "The model has no latents."

    def _repr_html_(self) -> str:
        cells = ([html.escape(text) for text in (d.subject, d.method, d.reason)] for d in self._merged())
        rows = "".join(f'<tr><th>{a}</th><td>{b}</td><td style="text-align: left">{c}</td></tr>' for a, b, c in cells)
        return f"<table>{rows}</table>" + "".join(f"<p>{html.escape(note)}</p>" for note in self.notes)

    def _merged(self) -> list[Decision]:
        names: dict[tuple[str, str], list[str]] = {}
        for decision in self.decisions:
            names.setdefault((decision.method, decision.reason), []).extend(decision.names)
        return [Decision(tuple(shared), *treatment) for treatment, shared in names.items()]


def missing_notes(model: Model) -> tuple[str, ...]:
    """A sentence on each observed site with missing entries."""
    return tuple(
        f"{name} has {count:,} missing {'entry' if count == 1 else 'entries'}, "
        + ("inferred because the model uses its value." if name in model.latents else "left out of the likelihood.")
        for name, count in model.missing.items()
    )
