"""From a statistic to a p-value."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from pymc_asymptotics.errors import ModelError, OptionError
from pymc_asymptotics.findings import Finding, Severity
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import Simulate, bootstrap
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.null_score import NullScore
from pymc_asymptotics.inference.hypotheses.results import HypothesisTest
from pymc_asymptotics.numerics.linalg.dense import pseudo_root
from pymc_asymptotics.numerics.null_distributions import (
    ChiBarSquare,
    NullDistribution,
    cone_weights,
)


@dataclass(frozen=True)
class Calibration:
    """The user's choices."""

    kind: str
    n_boot: int
    n_jobs: int
    simulate: Simulate | None
    rng: np.random.Generator
    progressbar: bool

    def __post_init__(self) -> None:
        options.one_of("calibration", self.kind, ["auto", "asymptotic", "bootstrap", "bartlett"])
        object.__setattr__(self, "n_boot", options.count("n_boot", self.n_boot))
        options.jobs(self.n_jobs)
        if self.simulate is not None and not callable(self.simulate):
            raise OptionError("`simulate` must be a function of `(rng, estimate)`.")

    def simulates(self, irregularity: Finding | None) -> bool:
        return self.kind != "asymptotic" and (self.kind != "auto" or irregularity is not None)

    def replicates(
        self, batch: Callable[[np.random.Generator, int], np.ndarray], problem: Problem
    ) -> tuple[np.ndarray, list[Finding]]:
        values = bootstrap(batch, problem, self.n_boot, self.rng, self.n_jobs, self.progressbar)
        values.setflags(write=False)
        if not (failed := int(np.isnan(values).sum())):
            return values, []
        if failed == len(values):
            raise ModelError("Every bootstrap refit failed. See what `pma.diagnose` says.")
        message = (
            f"{failed} of {len(values)} bootstrap refits failed, and are left out of the p-value."
        )
        remedy = (
            f"Counting them either way could move it by up to {failed / (len(values) + 1):.2g}."
        )
        severity: Severity = "note" if failed < 0.005 * len(values) else "warning"
        return values, [Finding("failed_refits", (), message, remedy, {"failed": failed}, severity)]


def asymptotic(
    null: Null | None, df: int, rng: np.random.Generator, covariance: np.ndarray | None = None
) -> NullDistribution:
    boundaries = 0 if null is None else min(int(np.count_nonzero(null.restriction.boundary)), df)
    if boundaries < 2 or null is None or null.fit is None:
        return ChiBarSquare(df, (0.5, 0.5) if boundaries else (1.0,))
    if covariance is None:
        at_null = NullScore(null.problem, null.fit)
        kind = "auto" if null.problem.simulator.obstacle else "expected"
        root = pseudo_root(at_null.information(kind, rng)[0])[at_null.on_boundary]
        covariance = root @ root.T
    if len(covariance) > df or np.linalg.cond(covariance) > 1e12:
        return ChiBarSquare(df, (0.5, 0.5))  # conservative for any cone
    return ChiBarSquare(df, cone_weights(covariance))


def calibrated(
    result: HypothesisTest,
    calibration: Calibration,
    irregularity: Finding | None,
    theory: Callable[[], NullDistribution],
    batch: Callable[[np.random.Generator, int], np.ndarray],
    problem: Problem,
) -> HypothesisTest:
    """`result` with its p-value and reference distribution."""
    statistic, findings = result.statistic, list(result.findings)
    if np.isinf(statistic):
        return replace(
            result, p_value=0.0, null_distribution="not needed: the null makes the data impossible"
        )
    if not calibration.simulates(irregularity):
        reference = theory()
        findings += [irregularity] if irregularity else []
        return replace(
            result,
            p_value=reference.sf(statistic),
            null_distribution=str(reference),
            findings=tuple(findings),
        )
    values, failures = calibration.replicates(batch, problem)
    usable = values[~np.isnan(values)]
    if calibration.kind == "bartlett":
        reference = theory()
        factor = usable.mean() / reference.mean
        p_value = reference.sf(statistic / max(factor, 1e-300))
        words = (
            f"{reference}, scaled by a Bartlett factor of {factor:.3g} from {len(usable)} "
            "simulations"
        )
        findings += [irregularity] if irregularity else []
    else:
        p_value = (1 + np.sum(usable >= statistic * (1 - 1e-7) - 1e-7)) / (1 + len(usable))
        words = f"a parametric bootstrap of {len(usable)} data sets from the restricted fit"
        findings = [f for f in findings if f.severity != "calibration"]
        if irregularity:
            remedy = "The p-value is simulated instead."
            findings.append(replace(irregularity, remedy=remedy, severity="note"))
    return replace(
        result,
        p_value=float(p_value),
        null_distribution=words,
        findings=(*findings, *failures),
        replicates=values,
    )
