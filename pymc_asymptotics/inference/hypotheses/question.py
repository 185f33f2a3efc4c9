"""From a hypothesis and a model to a calibrated result."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.incidental import incidental_parameters
from pymc_asymptotics.fitting.integration import (
    REPORTED,
    by_quadrature,
    integration_shift,
    is_exact,
    rough_integral,
)
from pymc_asymptotics.fitting.irregular import peak_findings
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.hypotheses.bootstrap import Simulate, null_statistics
from pymc_asymptotics.inference.hypotheses.calibration import Calibration, asymptotic, calibrated
from pymc_asymptotics.inference.hypotheses.caveats import few_groups, one_sided
from pymc_asymptotics.inference.hypotheses.local import Local
from pymc_asymptotics.inference.hypotheses.nested import Nested
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.refits import refits, searched
from pymc_asymptotics.inference.hypotheses.results import HypothesisTest
from pymc_asymptotics.inference.hypotheses.statistics import Recipe, compute
from pymc_asymptotics.numerics.linalg import is_semidefinite, pseudo_root


class Question:
    """A hypothesis about a wrapped model. It pickles as those two, and is then fitted again."""

    def __init__(self, wrapped: Wrapped, h0: Any) -> None:
        self.wrapped, self.h0 = wrapped, h0
        self.read = Null.read(wrapped.likelihood(), h0)

    def __reduce__(self) -> tuple[type, tuple[Wrapped, Any]]:
        return Question, (self.wrapped, self.h0)

    @cached_property
    def with_estimate(self) -> tuple[Null, list[Finding]]:
        problem, peak, findings = self.wrapped.maximum("likelihood")
        separated = [f for f in peak_findings(problem, peak) if f.kind == "separation"]
        remedy = "The likelihood ratio uses the likelihood's upper limit, and stays valid."
        separated = [Finding(f.kind, f.variables, f.message, remedy, f.evidence) for f in separated]
        return self.read.on(problem, peak), findings + separated

    @cached_property
    def without_estimate(self) -> tuple[Null, list[Finding]]:
        """The error of integrating out latents is judged at the restricted fit."""
        null, problem = self.read, self.read.problem
        if is_exact(problem) or null.fit is None:
            return null, []
        local = Local(problem, null.fit)
        inner = ~local.on_edge
        information = local.observed[np.ix_(inner, inner)]
        root = pseudo_root(information) if is_semidefinite(information) else np.eye(inner.sum())
        shift = integration_shift(problem, local.x, local.basis[:, inner] @ root)
        if np.abs(shift).max() < REPORTED:
            return null, []
        if better := by_quadrature(problem, None):
            return null.on(better, None), []
        return null, [rough_integral(problem, shift)]

    def null(self, recipe: Recipe) -> tuple[Null, list[Finding]]:
        return self.without_estimate if recipe.test == "score" else self.with_estimate

    def simulate(
        self, recipe: Recipe, simulate: Simulate | None, rng: np.random.Generator, count: int
    ) -> np.ndarray:
        return null_statistics(self.null(recipe)[0], recipe, simulate, rng, count)

    def test(self, recipe: Recipe, calibration: Calibration) -> HypothesisTest:
        (null, findings), rng = self.null(recipe), calibration.rng
        df, statistic = null.df, compute(null, recipe, rng)
        value = statistic.value
        if recipe.test == "lr" and null.vanishing:
            value = searched(value, *refits(null))
        findings = [*null.findings(), *findings, *incidental_parameters(null.problem)]
        return calibrated(
            HypothesisTest(
                recipe.test, null.words, value, df, np.nan, "", tuple(findings), statistic.details
            ),
            calibration,
            null.irregularity,
            lambda: asymptotic(null, df, rng, statistic.edge_covariance),
            partial(self.simulate, recipe, calibration.simulate),
            null.problem,
        )


def nested_test(nested: Nested, calibration: Calibration) -> HypothesisTest:
    df, (problem, _, findings), edge = nested.df, nested.larger, nested.on_edge
    sides = [one_sided(problem.density.owners(edge.restriction.edge))] if edge else []
    findings = [*sides, *findings, *few_groups(problem), *incidental_parameters(problem)]
    return calibrated(
        HypothesisTest("lr", nested.words, nested.statistic, df, np.nan, "", tuple(findings)),
        calibration,
        nested.irregularity,
        lambda: asymptotic(edge, df, calibration.rng),
        partial(nested.simulate, calibration.simulate),
        problem,
    )
