"""What a result shows, apart from how it is drawn."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from pymc_asymptotics.display.html import render_html
from pymc_asymptotics.display.text import render_text
from pymc_asymptotics.findings import Finding

Status = Literal["ok", "caution", "problem"]


def status_of(findings: tuple[Finding, ...]) -> Status:
    return "caution" if any(finding.severity != "note" for finding in findings) else "ok"


def check_facts(checks: Mapping[str, str]) -> list[tuple[str, str]]:
    """The names of the checks, by how they ended."""
    statuses = [
        s for s in ("failed", "not run", "passed", "not applicable") if s in checks.values()
    ]
    return [(s.capitalize(), ", ".join(k for k in checks if checks[k] == s)) for s in statuses]


@dataclass(frozen=True)
class Panel:
    """The content of a result's display, in the order shown.

    Attributes
    ----------
    title : str
        What kind of result this is.
    status : {"ok", "caution", "problem"}
        How far it can be trusted. Shown as a word, and in HTML as a colour too.
    verdict : str
        The conclusion, in a sentence or two.
    findings : tuple of Finding
        What is irregular, each with its remedy.
    facts : tuple of (str, str)
        Labels and their values.
    tables : tuple of (str, pandas.DataFrame)
        Captions and tables, at full precision. Long tables show their two ends.
    notes : tuple of str
        Small print.
    """

    title: str
    status: Status
    verdict: str
    findings: tuple[Finding, ...] = ()
    facts: tuple[tuple[str, str], ...] = ()
    tables: tuple[tuple[str, pd.DataFrame], ...] = ()
    notes: tuple[str, ...] = ()


class Displayed(ABC):
    """Mixin that prints a result's `Panel` as text, and as HTML in notebooks.

    A dataclass that uses it needs ``repr=False``, or its generated ``__repr__`` wins.
    """

    @abstractmethod
    def _panel(self) -> Panel:
        """Return what to show."""

    def __repr__(self) -> str:
        return render_text(self._panel())

    def _repr_html_(self) -> str:
        return render_html(self._panel())
