import io
import subprocess
import sys
from dataclasses import dataclass, replace
from time import perf_counter
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import pymc_asymptotics as pma
from pymc_asymptotics.display.cells import table_cells
from pymc_asymptotics.display.html import render_html
from pymc_asymptotics.display.panel import Displayed, Panel
from pymc_asymptotics.display.plots.canvas import panel_grid
from pymc_asymptotics.display.progress import progress
from pymc_asymptotics.display.text import render_text
from pymc_asymptotics.display.words import format_number
from pymc_asymptotics.errors import AsymptoticsError
from pymc_asymptotics.findings import Finding

PANEL = Panel(
    title="Maximum likelihood",
    status="caution",
    verdict="One estimate is on a boundary.",
    findings=(Finding("boundary", ("tau",), "tau is 0.", "Use a profile interval."),),
    facts=(("Log-likelihood", "-12.5"), ("Rows", "8")),
    tables=(
        ("Estimates", pd.DataFrame({"mode": [7.68561, 0], "se": [4.07, np.nan]}, ["mu", "tau"])),
    ),
    notes=("Standard errors are from the observed information.",),
)


@dataclass(frozen=True, repr=False, eq=False)
class Result(Displayed):
    panel: Panel

    def _panel(self):
        return self.panel


def html_text(panel):
    return "".join(ElementTree.fromstring(render_html(panel)).itertext())


def test_text_puts_the_verdict_first():
    assert str(Result(PANEL)).splitlines() == [
        "Maximum likelihood [caution]",
        "One estimate is on a boundary.",
        "- boundary: tau is 0. Use a profile interval.",
        "",
        "Log-likelihood  -12.5",
        "Rows            8",
        "",
        "Estimates",
        "      mode    se",
        "mu   7.686  4.07",
        "tau      0   NaN",
        "",
        "Standard errors are from the observed information.",
    ]


def test_html_has_the_same_content_in_the_same_order():
    assert Result(PANEL)._repr_html_() == render_html(PANEL)
    pieces = ["caution", "on a boundary", "profile interval", "-12.5", "7.686", "observed"]
    positions = [html_text(PANEL).index(piece) for piece in pieces]
    assert positions == sorted(positions)


@pytest.mark.parametrize("status", ["ok", "caution", "problem"])
def test_status_is_given_in_words(status):
    panel = Panel("Fit", status, "Done.")
    assert render_text(panel) == f"Fit [{status}]\nDone."
    assert html_text(panel) == f"Fit {status}Done."


def test_every_piece_of_text_is_escaped():
    name = "<b>a & b</b>\x1b"
    table = pd.DataFrame({name: [name]}, pd.Index([name], name=name))
    finding = Finding(name, (name,), name, name)
    panel = Panel(name, "ok", name, (finding,), ((name, name),), ((name, table),), (name,))
    assert render_html(panel).count("&lt;b&gt;a &amp; b&lt;/b&gt;") == 13
    assert render_text(panel).count("<b>a & b</b>\\x1b") == 13


@pytest.mark.parametrize("render", [render_text, html_text])
def test_a_million_rows_show_their_ends_quickly(render):
    panel = replace(PANEL, tables=(("", pd.DataFrame({"x": np.arange(1_000_000) / 7})),))
    start = perf_counter()
    shown = render(panel)
    assert perf_counter() - start < 1
    assert "999999" in shown and "20 of 1,000,000 rows" in shown and len(shown) < 2000


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0.123456, "0.1235"),
        (-0.0, "0"),
        (123456.7, "123457"),
        (9999.9, "10000"),
        (1.23456e-9, "1.235e-09"),
        (2e15, "2e+15"),
        (-np.inf, "-inf"),
        (np.nan, "NaN"),
    ],
)
def test_significant_digits(value, text):
    assert format_number(value) == text


def test_a_narrow_interval_keeps_the_digits_that_matter():
    table = pd.DataFrame({"lower": [1987.41], "upper": [1987.44]})
    assert table_cells(table).rows == [["0", "1987.41", "1987.44"]]


def test_other_columns_keep_four_digits():
    table = pd.DataFrame({"mode": [1.03761], "median": [1.03757]})
    assert table_cells(table).rows == [["0", "1.038", "1.038"]]


def test_long_facts_wrap_under_their_value():
    lines = render_text(replace(PANEL, facts=(("Passed", "check, " * 40),))).splitlines()
    assert max(map(len, lines)) <= 100 and lines[5].startswith(" " * 8 + "check")


def test_backticks_become_code():
    assert "<code>a &lt; b</code>" in render_html(replace(PANEL, notes=("Try `a < b`.",)))


@pytest.mark.filterwarnings("ignore:level has 300 elements")
def test_a_long_fit_prints_its_first_rows():
    with pm.Model():
        pm.Normal("y", pm.Flat("level", shape=300), observed=np.zeros((30, 300)))
        assert "20 of 300 rows" in str(pma.find_map())


def test_index_levels_and_cell_types():
    index = pd.MultiIndex.from_tuples([("a", "x")], names=["method", "variable"])
    table = pd.DataFrame({"n": [123456], "ok": [True], "p": np.float32([0.1])}, index)
    cells = table_cells(table)
    assert cells.header == ["method", "variable", "n", "ok", "p"]
    assert cells.rows == [["a", "x", "123456", "yes", "0.1"]]
    assert table_cells(table.head(0)).rows == []


@pytest.fixture
def terminal(monkeypatch):
    # PyMC binds stderr on import, out of the reach of capsys.
    stream = io.StringIO()
    monkeypatch.setattr("pymc.progress_bar.rich_progress.stderr", stream)
    return stream


@pytest.mark.parametrize("total", [None, 3, 10])
def test_progress_ends_complete(total, terminal):
    with progress(True, "Profiling beta[age]", total) as advance:
        advance()
        advance(2)
    shown = terminal.getvalue()
    assert "Profiling beta[age]" in shown and "100%" in shown


def test_disabled_progress_is_silent(terminal):
    with progress(False, "Profiling beta[age]", 3) as advance:
        advance(3)
    assert terminal.getvalue() == ""


def test_missing_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(AsymptoticsError, match="`plot` extra"):
        panel_grid(["x"])


def test_importing_the_package_loads_no_slow_module():
    slow = {"arviz", "matplotlib", "scipy.optimize", "scipy.stats"}
    code = f"import sys, pymc_asymptotics; print(sorted({slow} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
