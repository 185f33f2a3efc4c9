"""How a reference and the methods compared with it look, in every kind of plot."""

from typing import Any

REFERENCE_COLOUR = "0.7"
# Methods differ in dash or marker as well as colour, for print and for colour-blind readers.
LINE_STYLES = ("--", "-", "-.", ":")
MARKERS = ("x", "o", "^", "s")


def line_style(number: int) -> dict[str, Any]:
    return {"color": f"C{number}", "linestyle": LINE_STYLES[number % len(LINE_STYLES)]}


def marker_style(number: int) -> dict[str, Any]:
    marker = MARKERS[number % len(MARKERS)]
    return {"color": f"C{number}", "marker": marker, "linestyle": "none", "fillstyle": "none"}
