"""From a hypothesis and a model to a calibrated result."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.covariance.units import sampling_weights
from pymc_asymptotics.fitting.integration import by_quadrature, is_exact, judged
from pymc_asymptotics.fitting.regularity.incidental import few_groups, incidental_parameters
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import Simulate, null_statistics
from pymc_asymptotics.inference.hypotheses.calibration.p_value import (
    Calibration,
    asymptotic,
    calibrated,
)
from pymc_asymptotics.inference.hypotheses.calibration.refits import refits, searched
from pymc_asymptotics.inference.hypotheses.caveats import model_caveats, one_sided
from pymc_asymptotics.inference.hypotheses.nested import Nested
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.null_score import NullScore
from pymc_asymptotics.inference.hypotheses.results import HypothesisTest
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions, compute
from pymc_asymptotics.numerics.linalg.dense import is_semidefinite, pseudo_root


class NullTest:
    """A hypothesis about a wrapped model. It pickles as those two, and is then fitted again."""

    def __init__(self, wrapped: Wrapped, h0: Any) -> None:
        self.wrapped, self.h0 = wrapped, h0
        self.read = Null.read(wrapped.likelihood(), h0)

    def __reduce__(self) -> tuple[type, tuple[Wrapped, Any]]:
        return NullTest, (self.wrapped, self.h0)

    @cached_property
    def with_estimate(self) -> tuple[Null, list[Finding]]:
        problem, optimum, checks = self.wrapped.mle()
        remedy = "The likelihood ratio uses the likelihood's upper limit, and stays valid."
        separated = [replace(finding, remedy=remedy) for finding in checks.findings("separation")]
        return self.read.on(problem, optimum), model_caveats(checks) + separated

    @cached_property
    def without_estimate(self) -> tuple[Null, list[Finding]]:
        """The error of integrating out latents is judged at the restricted fit."""
        null, problem = self.read, self.read.problem
        caveats = [
            *incidental_parameters(problem),
            *few_groups(problem),
            *sampling_weights(problem),
        ]
        if is_exact(problem) or null.fit is None:
            return null, caveats
        at_null = NullScore(problem, null.fit)
        inner = ~at_null.on_boundary
        information = at_null.observed[np.ix_(inner, inner)]
        root = pseudo_root(information) if is_semidefinite(information) else np.eye(inner.sum())
        wanted, check = judged(problem, at_null.x, at_null.basis[:, inner] @ root)
        if wanted and (better := by_quadrature(problem)):
            null = null.on(replace(problem, objective=better), None)
        return null, [*check.findings, *caveats]

    def null(self, choice: StatisticOptions) -> tuple[Null, list[Finding]]:
        return self.without_estimate if choice.test == "score" else self.with_estimate

    def simulate(
        self,
        choice: StatisticOptions,
        simulate: Simulate | None,
        rng: np.random.Generator,
        count: int,
    ) -> np.ndarray:
        return null_statistics(self.null(choice)[0], choice, simulate, rng, count)

    def test(self, choice: StatisticOptions, calibration: Calibration) -> HypothesisTest:
        (null, findings), rng = self.null(choice), calibration.rng
        df, statistic = null.df, compute(null, choice, rng)
        value = statistic.value
        if choice.test == "lr" and null.vanishing:
            value = searched(value, *refits(null))
        if choice.test != "lr" and choice.robust:
            findings = [finding for finding in findings if finding.kind != "misspecified"]
        findings = [*null.findings(), *findings]
        return calibrated(
            HypothesisTest(
                choice.test, null.words, value, df, np.nan, "", tuple(findings), statistic.details
            ),
            calibration,
            null.irregularity,
            lambda: asymptotic(null, df, rng, statistic.boundary_covariance),
            partial(self.simulate, choice, calibration.simulate),
            null.problem,
        )


def nested_test(nested: Nested, calibration: Calibration) -> HypothesisTest:
    df, (problem, _, checks), boundary = nested.df, nested.larger, nested.on_boundary
    sides = [one_sided(problem.density.owners(boundary.restriction.boundary))] if boundary else []
    findings = [*sides, *model_caveats(checks)]
    return calibrated(
        HypothesisTest("lr", nested.words, nested.statistic, df, np.nan, "", tuple(findings)),
        calibration,
        nested.irregularity,
        lambda: asymptotic(boundary, df, calibration.rng),
        partial(nested.simulate, calibration.simulate),
        problem,
    )
