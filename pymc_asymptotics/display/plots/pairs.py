"""Pairs of a reference's draws, under the normal contours of each approximation."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np

from pymc_asymptotics.display.plots.canvas import add_legend, panel_grid
from pymc_asymptotics.display.plots.styles import REFERENCE_COLOUR, line_style

if TYPE_CHECKING:
    from arviz import PlotCollection

MASSES = (0.5, 0.95)
MAX_POINTS = 2000


def plot_pairs(
    elements: Sequence[tuple[str, Mapping[str, np.ndarray]]],
    reference: str,
    col_wrap: int = 3,
    figure_kwargs: dict[str, Any] | None = None,
) -> PlotCollection:
    """Draw a panel for each pair of elements; arguments are as for marginals.

    A method's contours are those of the normal with its draws' mean and covariance.
    """
    pairs = list(combinations(elements, 2))
    grid = panel_grid([""] * len(pairs), col_wrap, figure_kwargs)
    methods = list(dict.fromkeys(name for _, draws in elements for name in draws))
    methods.remove(reference)
    handles: dict[str, Any] = {}
    for panel, ((x_label, x), (y_label, y)) in enumerate(pairs):
        axes = grid.get_viz("plot", panel=panel)
        step = -(-len(x[reference]) // MAX_POINTS)
        dots = {"marker": ".", "linestyle": "none", "mew": 0, "color": REFERENCE_COLOUR}
        axes.plot(x[reference][::step], y[reference][::step], ms=3.5, **dots)
        handles[reference] = axes.plot([], [], ms=9, **dots)[0]
        for i, name in enumerate(methods):
            if name in x and name in y:
                handles[name] = axes.plot(*_contours(x[name], y[name]), **line_style(i))[0]
        axes.set_xlabel(x_label, parse_math=False)
        axes.set_ylabel(y_label, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
    add_legend(grid, handles, " and ".join(f"{mass:.0%}" for mass in MASSES) + "\nnormal contours")
    return grid


def _contours(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """One line through an ellipse for each of `MASSES`, broken between them by NaN."""
    points = np.array([x, y])[:, np.isfinite(x) & np.isfinite(y)]
    if points.shape[1] < 2:
        return points
    spans = np.where(np.ptp(points, axis=1) > 0, np.ptp(points, axis=1), 1)[:, None]
    # Unlike a Cholesky factor, eigenvectors cope with one element that determines the other.
    variances, directions = np.linalg.eigh(np.cov(points / spans))
    root = spans * directions * np.sqrt(variances.clip(min=0))
    angles = np.append(np.linspace(0, 2 * np.pi, 101), np.nan)
    circle = np.array([np.cos(angles), np.sin(angles)])
    circles = np.hstack([np.sqrt(-2 * np.log1p(-mass)) * circle for mass in MASSES])
    return points.mean(1, keepdims=True) + root @ circles
