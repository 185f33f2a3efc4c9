"""Approximate marginal distributions drawn over reference ones."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_asymptotics.display.plots.canvas import add_legend, panel_grid
from pymc_asymptotics.display.plots.styles import REFERENCE_COLOUR, line_style, marker_style

if TYPE_CHECKING:
    from arviz import PlotCollection

MAX_DISCRETE_VALUES = 40


def plot_marginals(
    panels: Sequence[tuple[str, Mapping[str, np.ndarray]]],
    reference: str,
    col_wrap: int = 3,
    figure_kwargs: dict[str, Any] | None = None,
) -> PlotCollection:
    """Draw each method's marginal as a line over the reference's shaded one.

    Parameters
    ----------
    panels : sequence of (str, mapping)
        Each panel's title, and its draws of one scalar by method.
    reference : str
        The method to shade. Every panel has it.
    col_wrap : int
        Panels in a row.
    figure_kwargs : dict, optional
        Passed to ArviZ when it creates the figure.

    Returns
    -------
    arviz.PlotCollection
    """
    grid = panel_grid([title for title, _ in panels], col_wrap, figure_kwargs)
    methods = list(dict.fromkeys(name for _, draws in panels for name in draws))
    methods.remove(reference)
    handles: dict[str, Any] = {}
    for panel, (_, draws) in enumerate(panels):
        axes = grid.get_viz("plot", panel=panel)
        values = np.unique(_drop_round_off(draws[reference]))
        if len(values) <= MAX_DISCRETE_VALUES:
            artists = _draw_probabilities(axes, draws, reference, methods)
        else:
            artists = _draw_densities(axes, draws, reference, methods)
        handles = artists | handles
        axes.set_ylim(bottom=0)
        axes.set_yticks([])
        axes.spines[["left", "top", "right"]].set_visible(False)
    add_legend(grid, {name: handles[name] for name in [reference, *methods] if name in handles})
    return grid


def _drop_round_off(draws: np.ndarray) -> np.ndarray:
    mantissa, exponent = np.frexp(draws)
    return np.ldexp(mantissa.round(12), exponent)


def _draw_probabilities(
    axes: Any, draws: Mapping[str, np.ndarray], reference: str, methods: list[str]
) -> dict[str, Any]:
    def shares(name: str) -> tuple[np.ndarray, np.ndarray]:
        values, counts = np.unique(_drop_round_off(draws[name]), return_counts=True)
        return values, counts / counts.sum()

    values, heights = shares(reference)
    spacing = np.diff(values).min() if len(values) > 1 else 1.0
    artists = {reference: axes.bar(values, heights, 0.7 * spacing, color=REFERENCE_COLOUR)}
    for i, name in enumerate(methods):
        if name in draws:
            (artists[name],) = axes.plot(*shares(name), **marker_style(i))
    if np.all(values == values.round()):
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    return artists


def _draw_densities(
    axes: Any, draws: Mapping[str, np.ndarray], reference: str, methods: list[str]
) -> dict[str, Any]:
    artists = {
        reference: axes.fill_between(*_density(draws[reference]), color=REFERENCE_COLOUR, lw=0)
    }
    for i, name in enumerate(methods):
        if name in draws:
            (artists[name],) = axes.plot(*_density(draws[name]), **line_style(i))
    return artists


def _density(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Estimate the density without the far tails, which would squeeze the bulk into a spike."""
    from arviz_stats.base import array_stats

    finite = draws[np.isfinite(draws)]
    if not finite.size:
        return finite, finite
    low, lower_quartile, upper_quartile, high = np.quantile(finite, [0.001, 0.25, 0.75, 0.999])
    reach = 5 * (upper_quartile - lower_quartile) or np.inf
    low, high = max(low, lower_quartile - reach), min(high, upper_quartile + reach)
    if low == high:
        return np.array([low, low]), np.array([0.0, 1.0])
    bulk = finite[(low <= finite) & (finite <= high)]
    # Scott's rule, because the adaptive ones chase the repeated values of resampled draws.
    points, density, _ = array_stats.kde((bulk - low) / (high - low), bw="scott")
    return low + points * (high - low), density / (high - low) * bulk.size / draws.size
