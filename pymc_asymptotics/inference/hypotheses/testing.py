"""From a hypothesis and a model to a calibrated result."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.covariance.units import by_record, sampling_weights
from pymc_asymptotics.fitting.integration import by_quadrature, is_exact, judged
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.regularity.incidental import few_groups, incidental_parameters
from pymc_asymptotics.fitting.small_sample.control import refit_seconds
from pymc_asymptotics.fitting.small_sample.normal import NormalModel
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.hypotheses.calibration.automatic import Automatic
from pymc_asymptotics.inference.hypotheses.calibration.bootstrap import (
    Simulate,
    null_statistics,
    redrawable,
)
from pymc_asymptotics.inference.hypotheses.calibration.normal import named_test
from pymc_asymptotics.inference.hypotheses.calibration.p_value import (
    Verdict,
    asymptotic,
    bootstrapped,
    instead,
    with_fitted_tail,
)
from pymc_asymptotics.inference.hypotheses.calibration.refits import refits, searched
from pymc_asymptotics.inference.hypotheses.calibration.replicates import Replicates, is_batched
from pymc_asymptotics.inference.hypotheses.calibration.scores import EdgeScores
from pymc_asymptotics.inference.hypotheses.calibration.simulation import (
    N_BOOT,
    NAMED,
    Batches,
    Calibration,
)
from pymc_asymptotics.inference.hypotheses.caveats import model_caveats, one_sided
from pymc_asymptotics.inference.hypotheses.nested import Nested
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.null_score import NullScore
from pymc_asymptotics.inference.hypotheses.results import HypothesisTest
from pymc_asymptotics.inference.hypotheses.statistics import Statistic, StatisticOptions, compute
from pymc_asymptotics.numerics.linalg.dense import is_semidefinite, pseudo_root
from pymc_asymptotics.numerics.null_distributions import ChiBarSquare

LR = StatisticOptions("lr")


class NullTest:
    """A hypothesis about a wrapped model. It pickles as those two, and is then fitted again."""

    _shared: Replicates | EdgeScores | None = None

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

    def _redrawable(self, choice: StatisticOptions, simulate: Simulate | None) -> Null:
        return redrawable(self.null(choice)[0], choice, simulate)

    def simulate(
        self,
        choice: StatisticOptions,
        simulate: Simulate | None,
        rng: np.random.Generator,
        count: int,
    ) -> np.ndarray:
        return null_statistics(self._redrawable(choice, simulate), choice, simulate, rng, count)

    def _sampler(
        self, choice: StatisticOptions, simulate: Simulate | None
    ) -> Replicates | EdgeScores | None:
        """What simulates the default test, if not the plain bootstrap; the tests share it."""
        null = self.null(choice)[0]
        on_edge = bool(null.restriction.boundary.any())
        if null.irregularity or (on_edge and (choice.test == "lr" or not is_batched(choice))):
            return None
        if self._shared is None:
            kind = EdgeScores if on_edge else Replicates
            self._shared = kind(self._redrawable(choice, simulate), simulate)
        return self._shared

    def table(
        self,
        choice: StatisticOptions,
        simulate: Simulate | None,
        rng: np.random.Generator,
        count: int,
    ) -> np.ndarray:
        if (sampler := self._sampler(choice, simulate)) is None:
            return self.simulate(choice, simulate, rng, count)
        return sampler.table(choice, rng, count)

    def _estimate(self) -> NormalModel:
        null = self.with_estimate[0]
        return NormalModel.of(null.problem, null.full)

    def verdict(self, choice: StatisticOptions, how: Calibration, statistic: Statistic) -> Verdict:
        null, value = self.null(choice)[0], statistic.value
        law = partial(asymptotic, null, null.df, how.rng, statistic.boundary_covariance)
        if how.kind != "auto" or np.isinf(value):
            batch = partial(self.simulate, choice, how.simulate)
            return _by_name(value, how, batch, null.problem, law, null.irregularity)
        if statistic.reference is not None:
            return Verdict.of(value, statistic.reference, "few_groups")

        def observed() -> float:
            if choice.test != "score" or not is_batched(choice):
                return value
            sampler = self._sampler(choice, how.simulate)
            return value if sampler is None else sampler.scores.observed

        def obstacle() -> str | None:
            return None if how.simulate else by_record(null.problem).simulator.obstacle

        batch = partial(self.table, choice, how.simulate)
        return Automatic(
            null, choice, value, how, self._estimate, batch, observed, obstacle
        ).verdict(law)

    def test(self, choice: StatisticOptions, how: Calibration) -> HypothesisTest:
        null, findings = self.null(choice)
        df, statistic = null.df, compute(null, choice, how.rng)
        if choice.test == "lr" and null.vanishing:
            statistic = replace(statistic, value=searched(statistic.value, *refits(null)))
        if choice.test != "lr" and choice.robust:
            findings = [finding for finding in findings if finding.kind != "misspecified"]
        value, caveats = statistic.value, (*null.findings(), *findings)
        if how.kind in NAMED:
            wald, law = named_test(null, self._estimate(), how.kind, value)
            value, verdict = wald * law.scale / df, Verdict.of(wald, law, "few_groups")
            statistic = replace(statistic, details="F, at the REML estimate")
        else:
            verdict = self.verdict(choice, how, statistic)
        return verdict.given(
            HypothesisTest(
                choice.test, null.words, value, df, np.nan, "", caveats, statistic.details
            )
        )


class KnownNull(NullTest):
    """A hypothesis that is already fitted to a model. It has no text, and so does not pickle."""

    def __init__(self, null: Null, caveats: list[Finding]) -> None:
        self.with_estimate = self.without_estimate = null, caveats


def _by_name(
    statistic: float,
    how: Calibration,
    batch: Batches,
    problem: Problem,
    law: Callable[[], ChiBarSquare],
    irregularity: Finding | None,
) -> Verdict:
    if np.isinf(statistic):
        return Verdict(0.0, "not needed: the null makes the data impossible")
    if how.kind == "bootstrap":
        return instead(bootstrapped(statistic, how, batch, problem, law), irregularity)
    if how.kind == "bartlett":
        verdict = bootstrapped(statistic, how, batch, problem, law)
    else:
        verdict = Verdict.of(statistic, law())
    return replace(verdict, findings=(*filter(None, [irregularity]), *verdict.findings))


def nested_test(nested: Nested, how: Calibration) -> HypothesisTest:
    df, (problem, _, checks), boundary = nested.df, nested.larger, nested.on_boundary
    value, irregularity = nested.statistic, nested.irregularity
    batch, law = partial(nested.simulate, how.simulate), partial(asymptotic, boundary, df, how.rng)
    if how.kind != "auto":
        verdict = _by_name(value, how, batch, problem, law, irregularity)
    elif not irregularity and (null := nested.equivalent):
        verdict = KnownNull(null, []).verdict(LR, replace(how, n_jobs=1), Statistic(value))
    else:
        each, shape = 2 * refit_seconds(problem), ChiBarSquare(df) if irregularity else law()
        able = how.simulate or not nested.smaller.problem.simulator.obstacle
        if irregularity or (able and how.affords(each, N_BOOT)):
            verdict = with_fitted_tail(
                value, how, batch, problem, shape, each * (20 if irregularity else 1)
            )
        else:
            verdict = Verdict.of(value, shape)
        verdict = instead(verdict, irregularity)
    sides = [one_sided(problem.density.owners(boundary.restriction.boundary))] if boundary else []
    findings = *sides, *model_caveats(checks)
    return verdict.given(HypothesisTest("lr", nested.words, value, df, np.nan, "", findings))
