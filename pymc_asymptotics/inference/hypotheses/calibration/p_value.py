"""P-values from large-sample theory, and from a bootstrap."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.hypotheses.calibration.simulation import (
    N_BOOT,
    Batches,
    Calibration,
    failures,
    usable,
)
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.null_score import NullScore
from pymc_asymptotics.inference.hypotheses.results import HypothesisTest
from pymc_asymptotics.numerics.fitted_tails import PeaksOverThreshold, counted
from pymc_asymptotics.numerics.linalg.dense import pseudo_root
from pymc_asymptotics.numerics.null_distributions import (
    ChiBarSquare,
    NullDistribution,
    ScaledF,
    cone_weights,
)


@dataclass(frozen=True)
class Verdict:
    """A p-value with its source in `words`. It `settles` the kinds of doubt that it allows for.

    `factor` is a simulated Bartlett factor, and `error` a simulation's in log p.
    """

    p_value: float
    words: str
    settles: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()
    replicates: np.ndarray | None = None
    df_denominator: float | None = None
    factor: float | None = None
    error: float = 0.0

    @classmethod
    def of(cls, statistic: float, law: NullDistribution, *settles: str) -> Verdict:
        below = law.df_denominator if isinstance(law, ScaledF) else None
        return cls(law.sf(statistic), str(law), settles, df_denominator=below)

    def left(self, findings: tuple[Finding, ...]) -> tuple[Finding, ...]:
        kept = (f for f in findings if not (f.severity == "calibration" and f.kind in self.settles))
        return *kept, *self.findings

    def given(self, test: HypothesisTest) -> HypothesisTest:
        return replace(
            test,
            p_value=float(self.p_value),
            null_distribution=self.words,
            findings=self.left(test.findings),
            replicates=self.replicates,
            df_denominator=self.df_denominator,
        )


SIMULATION_SETTLES = "few_groups", "boundary", "nonidentified", "nonsmooth", "non_normal"


def simulated(p_value: float, words: str, table: np.ndarray, values: np.ndarray) -> Verdict:
    words = words.format(f"{len(usable(table)):,} data sets simulated from the restricted fit")
    return Verdict(p_value, words, SIMULATION_SETTLES, tuple(failures(table)), values)


def instead(verdict: Verdict, irregularity: Finding | None) -> Verdict:
    remedy = "The p-value is simulated instead."
    notes = [replace(irregularity, remedy=remedy, severity="note")] if irregularity else []
    return replace(verdict, findings=(*notes, *verdict.findings))


def asymptotic(
    null: Null | None, df: int, rng: np.random.Generator, covariance: np.ndarray | None = None
) -> ChiBarSquare:
    boundaries = 0 if null is None else min(int(np.count_nonzero(null.restriction.boundary)), df)
    if boundaries < 2 or null is None or null.fit is None:
        return ChiBarSquare(df, (0.5, 0.5) if boundaries else (1.0,))
    if covariance is None:
        at_null = NullScore(null.problem, null.fit)
        root = pseudo_root(at_null.information("auto", rng)[0])[at_null.on_boundary]
        covariance = root @ root.T
    if len(covariance) > df or np.linalg.cond(covariance) > 1e12:
        return ChiBarSquare(df, (0.5, 0.5))  # conservative for any cone
    return ChiBarSquare(df, cone_weights(covariance))


def bootstrapped(
    statistic: float,
    how: Calibration,
    batch: Batches,
    problem: Problem,
    theory: Callable[[], ChiBarSquare],
) -> Verdict:
    """By name: the share of simulated statistics that are as large, or Bartlett's rescaling."""
    values = how.replicates(batch, problem)
    if how.kind == "bootstrap":
        return simulated(
            counted(usable(values), statistic), "a parametric bootstrap of {}", values, values
        )
    law = theory()
    factor = max(usable(values).mean() / law.mean, 1e-300)
    words = f"{law}, scaled by a Bartlett factor of {factor:.3g} from {{}}"
    return replace(simulated(law.sf(statistic / factor), words, values, values), settles=())


def with_fitted_tail(
    statistic: float,
    how: Calibration,
    batch: Batches,
    problem: Problem,
    law: ChiBarSquare,
    each: float,
    least: int = N_BOOT,
    read: Callable[[np.ndarray], np.ndarray] = lambda table: table,
) -> Verdict:
    """Where no theory gives the statistic's law, other than the rough shape of its tail."""

    def tail(table: np.ndarray) -> PeaksOverThreshold:
        return PeaksOverThreshold(read(usable(table)), law)

    table = how.until_precise(batch, problem, each, lambda t: tail(t)(statistic), least)
    fitted = tail(table)
    p_value, error = fitted(statistic)
    words = "a parametric bootstrap of {}"
    words += ", with a fitted tail" * bool(p_value != counted(fitted.values, statistic))
    values = table if table.ndim == 1 else fitted.values
    return replace(simulated(p_value, words, table, values), error=error)
