"""How a reference and the methods compared with it look, in every kind of plot."""

from typing import Any

REFERENCE_COLOUR = "0.7"
# Methods differ in dash or marker as well as colour, for print and for colour-blind readers.
LINE_STYLES = ("-", "--", "-.", ":")
MARKERS = ("o", "x", "^", "s", "D", "v")


def line_style(number: int) -> dict[str, Any]:
    """The first two are swapped, so that the normal is dashed and its correction solid."""
    return {"color": f"C{number}", "linestyle": LINE_STYLES[(number ^ 1) % len(LINE_STYLES)]}


def marker_style(number: int) -> dict[str, Any]:
    marker = MARKERS[(number ^ 1) % len(MARKERS)]
    return {"color": f"C{number}", "marker": marker, "linestyle": "none", "fillstyle": "none"}
