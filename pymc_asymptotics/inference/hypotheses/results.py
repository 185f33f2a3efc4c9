"""What tests return."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pymc_asymptotics.display.panel import Displayed, Panel, status_of
from pymc_asymptotics.display.words import format_number
from pymc_asymptotics.findings import Finding

TITLES = {"lr": "Likelihood-ratio test", "wald": "Wald test", "score": "Score test"}


def _p(value: float) -> str:
    return "p < 1e-300" if value < 1e-300 else f"p = {value:.3g}"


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
    df_denominator : float or None
        If the reference is t or F.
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
    df_denominator: float | None = None

    def _panel(self) -> Panel:
        details = f" ({self.details})" if self.details else ""
        sentence = (
            f"Against {self.hypothesis}, the statistic{details} is "
            f"{format_number(self.statistic)}, which gives {_p(self.p_value)}. The reference is "
            f"{self.null_distribution}."
        )
        if np.isinf(self.statistic):
            sentence = f"The data are impossible where {self.hypothesis}, so p = 0."
        return Panel(TITLES[self.test], status_of(self.findings), sentence, self.findings)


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
            "caution" if split else status_of(self.findings),
            verdict,
            self.findings,
            tables=(("", self.table[["statistic", "df", "p_value"]]),),
            notes=tuple(notes),
        )
