"""Pictures of a posterior, drawn by ArviZ."""

import textwrap
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ppl.errors import ModelError
from ppl.results.export import optional

_MOST_NUMBERS = {"trace": 10, "forest": 100}  # in a site that is drawn without being named
_MOST_SITES = 10
_MOST_BARS = 60


def require(kind: str) -> None:
    if kind not in (*_MOST_NUMBERS, "predictive"):
        raise ModelError(f'There is no plot of kind {kind!r}. Choose "trace", "forest" or "predictive".')
    optional("matplotlib", "arviz")
    optional("arviz_plots", "arviz")


def chosen(sizes: Mapping[str, int], names: Iterable[str], kind: str) -> tuple[str, ...]:
    """The sites that are small enough to read in one picture."""
    small = tuple(name for name in names if 0 < sizes[name] <= _MOST_NUMBERS[kind])[:_MOST_SITES]
    if not small:
        raise ModelError(f"No site has {_MOST_NUMBERS[kind]} numbers or fewer. Name the sites to draw: plot('alpha').")
    return small


def draw(tree: Any, kind: str, notice: str, options: Mapping[str, Any]) -> Any:
    plots = optional("arviz_plots", "arviz")
    sites = list(tree["posterior_predictive" if kind == "predictive" else "posterior"].data_vars.values())
    settings: dict[str, Any] = {"backend": "matplotlib"}
    single = kind == "predictive" and all(site.ndim == 2 for site in sites)  # each is one number
    if kind == "trace":
        function, size = plots.plot_trace_dist, (10, 0.5 + 1.7 * len(sites))
    elif kind == "forest":
        function, size = plots.plot_forest, (8, 1.2 + 0.22 * sum(site[0, 0].size for site in sites))
        settings["combined"] = True
    else:
        function, size = plots.plot_ppc_dist, (1 + 5 * min(len(sites), 4), 3.5 * -(-len(sites) // 4))
        settings["var_names"] = [site.name for site in sites]
        if single:
            function, settings["group"] = plots.plot_dist, "posterior_predictive"
            settings["kind"] = "hist"
        elif all(site.dtype.kind == "i" and np.ptp(site.values) < _MOST_BARS for site in sites):
            function = plots.plot_ppc_rootogram
        else:
            settings["kind"] = "ecdf"  # unlike a density estimate, it is true to bounds, ties and heavy tails
    settings |= options
    if settings["backend"] == "matplotlib":
        settings.setdefault("figure_kwargs", {"figsize": size, "layout": "constrained"})
    picture = function(tree, **settings)
    if single:
        plots.add_lines(picture, tree["observed_data"].to_dataset()[settings["var_names"]])
    if notice and settings["backend"] == "matplotlib":
        picture.viz["figure"].item().suptitle(textwrap.fill(notice, 90), color="firebrick", fontsize=10)
    return picture
