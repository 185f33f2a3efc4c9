"""Line plots: a profile beside its parabola, and panels of plain curves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pymc_asymptotics.display.plots.canvas import add_legend, literal_legend, panel_grid
from pymc_asymptotics.display.plots.styles import LINE_STYLES, MARKERS

if TYPE_CHECKING:
    from arviz import PlotCollection


@dataclass(frozen=True)
class Series:
    """`style` is "line", "dots", "both", "bars" or "guide"; `error` is drawn as plus and minus."""

    x: Any
    y: Any
    style: str = "line"
    error: Any = None


@dataclass(frozen=True)
class Chart:
    """One panel, as plain data. `log` names the axes to put on a log scale, such as "xy"."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Series]
    log: str = ""
    y_range: tuple[float, float] | None = None
    marks: Sequence[float] = field(default=())


def plot_charts(
    charts: Sequence[Chart], col_wrap: int = 3, figure_kwargs: dict[str, Any] | None = None
) -> PlotCollection:
    grid = panel_grid([chart.title for chart in charts], col_wrap, figure_kwargs)
    for panel, chart in enumerate(charts):
        axes, handles, number = grid.get_viz("plot", panel=panel), {}, 0
        for name, series in chart.series.items():
            handles[name] = _draw(axes, series, number)
            number += series.style != "guide"
        for x in chart.marks:
            axes.axvline(x, color="0.5", lw=0.8, ls=":")
        for axis in chart.log:
            axes.set(**{f"{axis}scale": "log"})
        if chart.y_range:
            axes.set_ylim(chart.y_range)
        axes.set_xlabel(chart.x_label, parse_math=False)
        axes.set_ylabel(chart.y_label, parse_math=False)
        axes.spines[["top", "right"]].set_visible(False)
        if len(charts) == 1:
            add_legend(grid, handles)
        elif len(handles) > 1:
            literal_legend(axes, handles, fontsize="x-small")
    return grid


def _draw(axes: Any, series: Series, number: int) -> Any:
    colour = f"C{number}"
    if series.style == "guide":
        return axes.plot(series.x, series.y, color="0.5", lw=0.9, ls="--")[0]
    if series.style == "bars":
        bars = axes.bar(np.arange(len(series.x)), series.y, color=colour)
        axes.set_xticks(
            np.arange(len(series.x)), series.x, rotation=45, ha="right", parse_math=False
        )
        return bars
    line = "none" if series.style == "dots" else LINE_STYLES[number % len(LINE_STYLES)]
    marker = None if series.style == "line" else MARKERS[number % len(MARKERS)]
    if series.error is not None:
        axes.errorbar(series.x, series.y, series.error, fmt="none", ecolor=colour, lw=0.8)
    return axes.plot(series.x, series.y, color=colour, ls=line, marker=marker, ms=3.5)[0]


def plot_profile(
    target: str,
    curve: pd.DataFrame,
    estimate: float,
    se: float,
    cutoff: float,
    interval: Sequence[float],
    **kwargs: Any,
) -> PlotCollection:
    shown = curve[curve["deviance"] < 3 * cutoff]
    x = np.linspace(shown["value"].min(), shown["value"].max(), 200)
    series = {"profile": Series(shown["value"], shown["deviance"])}
    if len(knots := shown.drop_duplicates("value")) > 2:  # the signed root is nearly straight
        roots = np.sign(knots["value"] - estimate) * np.sqrt(knots["deviance"])
        at = np.union1d(x, knots["value"])
        series["profile"] = Series(at, np.interp(at, knots["value"], roots) ** 2)
    if np.isfinite(se) and se > 0:
        series["Wald"] = Series(x, ((x - estimate) / se) ** 2)
    series["cutoff"] = Series(x[[0, -1]], [cutoff] * 2, "guide")
    marks = [limit for limit in interval if np.isfinite(limit)]
    chart = Chart(f"Profile of {target}", target, "deviance", series, "", (0, 1.8 * cutoff), marks)
    return plot_charts([chart], **kwargs)
