"""Estimates with their limits: bands over a covariate, and a forest."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_asymptotics.display.plots.canvas import add_legend, panel_grid
from pymc_asymptotics.display.plots.styles import LINE_STYLES, MARKERS

if TYPE_CHECKING:
    from arviz import PlotCollection

SMOOTH = 5  # distinct values of a covariate from which estimates are joined
MOST_POINTS, MOST_ROWS = 2000, 120


def _is_curve(x: np.ndarray, y: np.ndarray) -> bool:
    """Estimates that other covariates move up and down are no function of this one."""
    steps = np.diff(y)
    turns = np.count_nonzero(np.diff(np.sign(steps[np.abs(steps) > 1e-9 * np.abs(y).max()])))
    return bool(
        len(np.unique(x)) >= SMOOTH
        and turns <= len(y) / 4
        and np.allclose(steps[np.diff(x) == 0], 0)
    )


def plot_bands(
    title: str,
    x_label: str,
    y_label: str,
    bands: Mapping[str, tuple[np.ndarray, ...]],
    figure_kwargs: dict[str, Any] | None = None,
) -> PlotCollection:
    """Each band is its x, estimates, lower limits and upper ones."""
    grid = panel_grid([title], 1, {"figsize": (6.4, 3.8), **(figure_kwargs or {})})
    axes, handles = grid.get_viz("plot", panel=0), {}
    every = np.concatenate([band[0] for band in bands.values()])
    levels = None if every.dtype.kind in "fiuM" else pd.Index(pd.unique(every))
    for number, (name, (x, *values)) in enumerate(bands.items()):
        if levels is not None:  # side by side at each level
            x = levels.get_indexer(x) + 0.4 * ((number + 0.5) / len(bands) - 0.5)
        order = np.argsort(x, kind="stable")[:: -(-len(x) // MOST_POINTS)]
        (y, lower, upper), x, colour = np.array(values)[:, order], x[order], f"C{number}"
        if levels is None and _is_curve(x.astype(float), y):
            axes.fill_between(x, lower, upper, color=colour, alpha=0.22, lw=0)
            style = {"ls": LINE_STYLES[number % len(LINE_STYLES)]}
        else:
            axes.vlines(x, lower, upper, color=colour, lw=1, alpha=1 if len(x) < 50 else 0.35)
            style = {"ls": "none", "marker": MARKERS[number % len(MARKERS)]}
        [handles[name]] = axes.plot(x, y, color=colour, ms=4, **style)
    if levels is not None:
        axes.set_xticks(range(len(levels)), levels.astype(str), parse_math=False)
    axes.set_xlabel(x_label, parse_math=False)
    axes.set_ylabel(y_label, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    if len(handles) > 1:
        add_legend(grid, handles)
    return grid


def plot_forest(
    title: str, table: pd.DataFrame, figure_kwargs: dict[str, Any] | None = None
) -> PlotCollection:
    """A row for each of the table's, from the top; 0 is marked if it is tested."""
    if len(table) > MOST_ROWS:
        title, table = f"{title}: the first {MOST_ROWS} of {len(table):,}", table[:MOST_ROWS]
    size = 6.4, 1.0 + 0.26 * len(table)
    grid = panel_grid([title], 1, {"figsize": size, **(figure_kwargs or {})})
    axes, y = grid.get_viz("plot", panel=0), np.arange(len(table))
    if "p_value" in table and table["p_value"].notna().any():
        axes.axvline(0, color="0.5", lw=0.9, ls="--")
    axes.hlines(y, table["lower"], table["upper"], color="C0", lw=1.5)
    axes.plot(table["estimate"], y, "o", color="C0", ms=4)
    axes.set_yticks(y, [str(label)[:60] for label in table.index], parse_math=False)
    axes.set_ylim(len(table) - 0.5, -0.5)
    axes.spines[["top", "right"]].set_visible(False)
    return grid
