"""Approximate quantiles against reference ones, far into both tails."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr, ndtri

from pymc_asymptotics.display.plots.canvas import add_legend, panel_grid
from pymc_asymptotics.display.plots.styles import REFERENCE_COLOUR, marker_style

if TYPE_CHECKING:
    from arviz import PlotCollection

POINTS = 31
DRAWS_BEYOND = 10  # a quantile with fewer draws outside it is mostly noise


def plot_quantiles(
    panels: Sequence[tuple[str, Mapping[str, np.ndarray]]],
    reference: str,
    col_wrap: int = 3,
    figure_kwargs: dict[str, Any] | None = None,
) -> PlotCollection:
    """Draw each method's quantiles against the reference's; arguments are as for marginals.

    The levels are evenly spaced on the normal scale, so the tails get as many points as the bulk.
    """
    grid = panel_grid([title for title, _ in panels], col_wrap, figure_kwargs)
    methods = list(dict.fromkeys(name for _, draws in panels for name in draws))
    methods.remove(reference)
    handles: dict[str, Any] = {}
    for panel, (_, draws) in enumerate(panels):
        axes = grid.get_viz("plot", panel=panel)
        reach = -ndtri(min(DRAWS_BEYOND / min(map(len, draws.values())), 0.1))
        levels = ndtr(np.linspace(-reach, reach, POINTS))
        expected = _quantiles(draws[reference], levels)
        handles["equal"] = axes.plot(expected, expected, color="0.4", lw=0.9)[0]
        handles[f"central 95% of {reference}"] = axes.axvspan(
            *_quantiles(draws[reference], [0.025, 0.975]), color=REFERENCE_COLOUR, alpha=0.3, lw=0
        )
        for i, name in enumerate(methods):
            if name in draws:
                found = _quantiles(draws[name], levels)
                handles[name] = axes.plot(expected, found, ms=4, **marker_style(i))[0]
        axes.set_xlabel(f"quantile of {reference}", parse_math=False)
        axes.set_ylabel("approximate quantile")
        axes.spines[["top", "right"]].set_visible(False)
    add_legend(grid, handles)
    return grid


def _quantiles(draws: np.ndarray, levels: np.ndarray | list[float]) -> np.ndarray:
    """Order statistics, which keep discrete values whole and do no arithmetic on infinite ones."""
    return np.quantile(draws, levels, method="inverted_cdf")
