"""A panel as plain text."""

import textwrap
from typing import TYPE_CHECKING

import pandas as pd

from pymc_asymptotics.display.cells import table_cells

if TYPE_CHECKING:
    from pymc_asymptotics.display.panel import Panel

WIDTH = 100


def render_text(panel: Panel) -> str:
    """Draw a panel for a terminal."""
    findings = [_paragraph(f"- {item.kind}: {item}", indent="  ") for item in panel.findings]
    blocks = [
        [_paragraph(f"{panel.title} [{panel.status}]"), _paragraph(panel.verdict), *findings],
        _facts(panel.facts),
        *(_table(caption, table) for caption, table in panel.tables),
        [_paragraph(note) for note in panel.notes],
    ]
    return "\n\n".join("\n".join(filter(None, block)) for block in blocks if block)


def _facts(facts: tuple[tuple[str, str], ...]) -> list[str]:
    width = max((len(_printable(label)) for label, _ in facts), default=0) + 2
    return [
        _printable(label).ljust(width) + _paragraph(value, " " * width, " " * width).lstrip()
        for label, value in facts
    ]


def _table(caption: str, table: pd.DataFrame) -> list[str]:
    cells = table_cells(table)
    grid = _align([cells.header, *cells.rows], cells.label_columns)
    return [_paragraph(caption), *grid, cells.footer]


def _align(rows: list[list[str]], left_columns: int) -> list[str]:
    rows = [[_printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if position < left_columns else cell.rjust(width)
            for position, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]


def _paragraph(text: str, indent: str = "", first: str = "") -> str:
    # Names stay whole, so that they can be copied.
    return textwrap.fill(
        _printable(" ".join(text.split())),
        WIDTH,
        initial_indent=first,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def _printable(text: str) -> str:
    """Spell out control characters, which would break a row or drive the terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
