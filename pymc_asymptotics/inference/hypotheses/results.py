"""What tests and profiles return."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pymc_asymptotics.display.panel import Displayed, Panel, Status
from pymc_asymptotics.display.words import format_number
from pymc_asymptotics.findings import Finding

TITLES = {"lr": "Likelihood-ratio test", "wald": "Wald test", "score": "Score test"}


def _p(value: float) -> str:
    return "p < 1e-300" if value < 1e-300 else f"p = {value:.3g}"


def _status(findings: tuple[Finding, ...]) -> Status:
    return "caution" if any(not finding.evidence.get("expected") for finding in findings) else "ok"


@dataclass(frozen=True, repr=False, eq=False)
class HypothesisTest(Displayed):
    """One test of one hypothesis.

    Attributes
    ----------
    test : {"lr", "wald", "score"}
    hypothesis : str
    statistic, p_value : float
    df : int
        The number of identified dimensions that the null removes.
    null_distribution : str
        What the statistic was compared with, in words.
    findings : tuple of Finding
        Caveats.
    details : str
        The information and covariance used.
    replicates : numpy.ndarray or None
        The simulated statistics, NaN where a refit failed.
    """

    test: str
    hypothesis: str
    statistic: float
    df: int
    p_value: float
    null_distribution: str
    findings: tuple[Finding, ...] = ()
    details: str = ""
    replicates: np.ndarray | None = None

    def _panel(self) -> Panel:
        details = f" ({self.details})" if self.details else ""
        sentence = (
            f"Against {self.hypothesis}, the statistic{details} is "
            f"{format_number(self.statistic)}, which gives {_p(self.p_value)}. The reference is "
            f"{self.null_distribution}."
        )
        if np.isinf(self.statistic):
            sentence = f"The data are impossible where {self.hypothesis}, so p = 0."
        return Panel(TITLES[self.test], _status(self.findings), sentence, self.findings)


@dataclass(frozen=True, repr=False, eq=False)
class Hypothesis(Displayed):
    """The three classical tests of one hypothesis.

    Attributes
    ----------
    hypothesis : str
    table : pandas.DataFrame
        Rows `lr`, `wald` and `score`; columns `statistic`, `df`, `p_value`, `null_distribution`
        and `reason`, which says why a test does not apply.
    tests : mapping of str to HypothesisTest
        The tests that apply.
    findings : tuple of Finding
    """

    hypothesis: str
    table: pd.DataFrame
    tests: Mapping[str, HypothesisTest]
    findings: tuple[Finding, ...]

    def _panel(self) -> Panel:
        first, p_values = next(iter(self.tests.values())), self.table["p_value"].dropna()
        split = p_values.min() < 0.05 < p_values.max() and p_values.max() > 2 * p_values.min()
        name = TITLES[first.test].lower().replace("wald", "Wald")
        verdict = f"The {name} of {self.hypothesis} gives {_p(first.p_value)}."
        if split:
            verdict += " The tests disagree, a sign that the sample is small"
            verdict += "; trust the likelihood ratio most." if "lr" in self.tests else "."
        references = {test.null_distribution: None for test in self.tests.values()}
        notes = [f"Reference: {words}." for words in references]
        notes += [f"{name}: {reason}" for name, reason in self.table["reason"].items() if reason]
        return Panel(
            "Tests of a hypothesis",
            "caution" if split else _status(self.findings),
            verdict,
            self.findings,
            tables=(("", self.table[["statistic", "df", "p_value"]]),),
            notes=tuple(notes),
        )


class Interval(NamedTuple):
    lower: float
    upper: float


@dataclass(frozen=True, repr=False, eq=False)
class Profile(Displayed):
    """A profile-likelihood interval.

    Attributes
    ----------
    target : str
    interval : (float, float)
        Lower and upper. A limit may be the edge of the target's range, or infinite.
    estimate, se : float
        The maximum-likelihood estimate and its standard error, NaN if it has none.
    curve : pandas.DataFrame
        Columns `value`, `logp` and `deviance`, twice the fall from the maximum.
    cutoff : float
        The deviance at the limits.
    ci_prob : float
    findings : tuple of Finding
    """

    target: str
    interval: Interval
    estimate: float
    se: float
    curve: pd.DataFrame
    cutoff: float
    ci_prob: float
    findings: tuple[Finding, ...] = ()

    def plot(self, **kwargs: Any) -> Any:
        """Draw the profile beside the Wald parabola, and return an ArviZ `PlotCollection`."""
        from pymc_asymptotics.display.plots.curves import plot_profile

        return plot_profile(
            self.target, self.curve, self.estimate, self.se, self.cutoff, self.interval, **kwargs
        )

    def _panel(self) -> Panel:
        lower, upper = map(format_number, self.interval)
        verdict = (
            f"{self.target} is estimated at {format_number(self.estimate)}, with a "
            f"{100 * self.ci_prob:g}% profile interval from {lower} to {upper}."
        )
        reach = ndtri(0.5 + self.ci_prob / 2) * self.se
        wald = " to ".join(format_number(self.estimate + side * reach) for side in (-1, 1))
        facts = (("Wald interval", wald),) if np.isfinite(reach) else ()
        return Panel("Profile likelihood", _status(self.findings), verdict, self.findings, facts)
