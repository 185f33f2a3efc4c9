"""What every plot starts from: a grid of panels, and text that stays text."""

from collections.abc import Sequence
from importlib.util import find_spec
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from pymc_asymptotics.errors import AsymptoticsError

if TYPE_CHECKING:
    from arviz import PlotCollection

PANEL_INCHES = (3.4, 2.5)
LEGEND_INCHES = 1.5


class MissingPlotExtraError(AsymptoticsError, ImportError):
    """Matplotlib is not installed."""


def panel_grid(
    titles: Sequence[str], col_wrap: int = 3, figure_kwargs: dict[str, Any] | None = None
) -> PlotCollection:
    """Make one titled Matplotlib panel for each title, along a dimension called ``panel``.

    Panels are numbered in order; ``grid.get_viz("plot", panel=0)`` is the first one's axes.
    """
    if find_spec("matplotlib") is None:
        raise MissingPlotExtraError(
            "Plots need matplotlib. Install it, or install pymc_asymptotics with its `plot` extra."
        )
    import arviz as az

    columns, rows = min(col_wrap, len(titles)), ceil(len(titles) / col_wrap)
    size = (PANEL_INCHES[0] * columns + LEGEND_INCHES, PANEL_INCHES[1] * rows)
    # Numbers, not titles, as coordinates: titles may repeat, and ArviZ wants unique labels.
    panels = xr.Dataset({"title": ("panel", list(titles))}, {"panel": np.arange(len(titles))})
    grid = az.PlotCollection.wrap(
        panels,
        cols=["panel"],
        col_wrap=col_wrap,
        backend="matplotlib",
        figure_kwargs={"figsize": size, "layout": "constrained", **(figure_kwargs or {})},
    )
    for panel, title in enumerate(titles):
        grid.get_viz("plot", panel=panel).set_title(title, parse_math=False, fontsize="medium")
    return grid


def add_legend(grid: PlotCollection, handles: dict[str, Any], title: str | None = None) -> None:
    """Put a legend of the named artists beside the panels."""
    literal_legend(grid.get_viz("figure"), handles, loc="outside right center", title=title)


def literal_legend(owner: Any, handles: dict[str, Any], **options: Any) -> None:
    """Matplotlib reads `$` as mathematics, so the names go in after that is switched off."""
    legend = owner.legend(list(handles.values()), [""] * len(handles), frameon=False, **options)
    for text, name in zip(legend.get_texts(), handles, strict=True):
        text.set(text=name, parse_math=False)
