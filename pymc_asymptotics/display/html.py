"""A panel as HTML for notebooks."""

import re
from html import escape
from typing import TYPE_CHECKING

import pandas as pd

from pymc_asymptotics.display.cells import table_cells

if TYPE_CHECKING:
    from pymc_asymptotics.display.panel import Panel

# Only the badge and the rule are coloured; all else inherits the notebook's light or dark theme.
STATUS_COLOURS = {"ok": "#1a7f37", "caution": "#9a6700", "problem": "#cf222e"}
BLOCK = "margin:0.5em 0"
SMALL_PRINT = f"{BLOCK};font-size:0.9em;opacity:0.8"
REMEDY = "margin:0.2em 0 0 1.2em"
CELL = "padding:0.15em 0.7em;border-bottom:1px solid #8884;white-space:nowrap"


def render_html(panel: Panel) -> str:
    """Draw a panel for a notebook, with all of its text escaped."""
    colour = STATUS_COLOURS[panel.status]
    badge = f"background:{colour};color:#fff;border-radius:0.3em;padding:0.1em 0.5em"
    parts = [
        f'<div><strong>{escape(panel.title)}</strong> <span style="{badge}">{panel.status}</span>'
        "</div>",
        _block(escape(panel.verdict)),
        *(
            _block(
                f"<strong>{escape(finding.kind)}</strong>: {_prose(finding.message)} "
                + _block(_prose(finding.remedy), REMEDY)
            )
            for finding in panel.findings
        ),
        _facts(panel.facts),
        *(_table(caption, table) for caption, table in panel.tables),
        *(_block(_prose(note), SMALL_PRINT) for note in panel.notes),
    ]
    # The classes stop MathJax from reading a name's dollar signs as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" '
        f'style="border-left:4px solid {colour};padding:0.2em 0.8em">{"".join(parts)}</div>'
    )


def _prose(text: str) -> str:
    """Escaped, with what is in backticks set as code."""
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _block(markup: str, style: str = BLOCK) -> str:
    return f'<div style="{style}">{markup}</div>' if markup else ""


def _facts(facts: tuple[tuple[str, str], ...]) -> str:
    lines = (f"<strong>{escape(label)}</strong>: {escape(value)}" for label, value in facts)
    return _block("<br/>".join(lines))


def _table(caption: str, table: pd.DataFrame) -> str:
    cells = table_cells(table)

    def row(texts: list[str], tag: str) -> str:
        drawn = (
            f'<{tag} style="{CELL};text-align:{"left" if i < cells.label_columns else "right"}">'
            f"{escape(text)}</{tag}>"
            for i, text in enumerate(texts)
        )
        return f"<tr>{''.join(drawn)}</tr>"

    grid = (
        '<table style="border-collapse:collapse;margin:0;color:inherit;'
        f'font-variant-numeric:tabular-nums"><thead>{row(cells.header, "th")}</thead>'
        f"<tbody>{''.join(row(texts, 'td') for texts in cells.rows)}</tbody></table>"
    )
    return (
        _block(escape(caption), f"{BLOCK};font-weight:bold")
        + _block(grid, "overflow-x:auto")
        + _block(cells.footer, SMALL_PRINT)
    )
