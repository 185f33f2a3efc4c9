"""What is recorded of one simulated data set."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import softmax

from pymc_asymptotics.errors import AsymptoticsError, ModelError, NoMaximumError
from pymc_asymptotics.fitting.covariance.scores import unit_scores
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.inference.hypotheses.calibration.p_value import asymptotic
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.statistics import StatisticOptions, compute
from pymc_asymptotics.inference.studies.quantities import (
    estimates,
    labels_of,
    marginal_segments,
    true_posterior,
)
from pymc_asymptotics.inference.studies.reuse import Instance
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.posterior.marginals import (
    MarginalDistribution,
    Segments,
    from_segments,
)

LEVELS = np.linspace(0, 1, 201)
TESTS = {
    "lr": StatisticOptions("lr"),
    "wald": StatisticOptions("wald", "observed"),
    "score": StatisticOptions("score"),
}


@dataclass(frozen=True)
class Plan:
    """`labels`, `truth` and `discrete` have an entry for each element of the variables named."""

    names: tuple[str, ...]
    labels: list[str]
    truth: np.ndarray
    discrete: np.ndarray
    h0: Any
    ci_prob: float


@dataclass
class Record:
    """`values` by element, `tests` as (statistic, p-value, df), and why any part is missing."""

    values: dict[str, np.ndarray] = field(default_factory=dict)
    tests: dict[str, tuple[float, float, int]] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)

    def attempt(self, part: str, work: Any, *arguments: Any) -> Any:
        try:
            return work(*arguments)
        except (AsymptoticsError, np.linalg.LinAlgError) as error:
            kinds: list[str] = (
                [f.kind for f in error.findings] if isinstance(error, NoMaximumError) else []
            )
            self.failures[part] = ", ".join(kinds) or str(error).partition(". ")[0]
            return None


def replicate(instance: Instance, plan: Plan, rng: np.random.Generator) -> Record:
    record = Record()
    if not record.attempt("model", _require_labels, instance, plan):
        return record
    if solution := record.attempt("mle", instance.mle):
        record.attempt("mle", _likelihood, record, plan, solution)
        if plan.h0 is not None:
            null = _null(instance, plan, solution.problem, solution.optimum)
            for test in TESTS:
                record.attempt(test, _test, record, test, null, rng)
    record.attempt("posterior", _posterior, record, instance, plan, rng)
    return record


def _require_labels(instance: Instance, plan: Plan) -> bool:
    wrapped = instance.wrapped
    if wrapped.kept("labels", lambda: labels_of(wrapped.likelihood(), plan.names)) != plan.labels:
        raise ModelError(
            "The variables followed have other shapes or coords than in the first model"
        )
    return True


def _likelihood(record: Record, plan: Plan, solution: Solution) -> None:
    found, (problem, optimum, _) = estimates(solution, plan.names), solution
    se = np.where(found.jacobian.any(0), found.se, np.nan)
    record.values |= {"mle": found.value, "se": se, "on_boundary": found.on_boundary}
    if optimum.root.size and (scores := unit_scores(problem, optimum.x, optimum.root)).shape[
        1
    ] > len(scores):
        record.values["sandwich_se"] = np.linalg.norm(scores.T @ found.jacobian, axis=0) + 0 * se


def _null(instance: Instance, plan: Plan, problem: Problem, optimum: Optimum) -> Null:
    wrapped = instance.wrapped
    read = wrapped.kept("null", lambda: Null.read(wrapped.likelihood(), plan.h0))
    named = tuple(name for name in problem.density.quantities if name in read.words)
    moved = problem.differs_in(
        ("chosen", named), map(problem.density.quantities.__getitem__, named)
    )
    return (Null.read(problem, plan.h0) if moved else read).on(problem, optimum)


def _test(record: Record, test: str, null: Null, rng: np.random.Generator) -> None:
    statistic = compute(null, TESTS[test], rng)
    reference = asymptotic(null, null.df, rng, statistic.boundary_covariance)
    record.tests[test] = statistic.value, reference.sf(statistic.value), null.df


def _posterior(record: Record, instance: Instance, plan: Plan, rng: np.random.Generator) -> None:
    masses, centres = [], []
    segments: list[list[Segments | None]] = []
    for solution in instance.modes():
        posterior = true_posterior(solution, rng)
        outputs, x = posterior.problem.chosen(plan.names), posterior.optimum.x
        centres.append(outputs.flat(x))
        if not len(x):
            masses.append(posterior.optimum.value + posterior.correction.level)
            segments.append([None] * len(plan.truth))
            continue
        weighted, normal = posterior.weighted(100 if len(x) == 1 else 300)
        masses.append(weighted.log_evidence + posterior.correction.level)
        segments.append(marginal_segments(posterior, outputs, weighted, normal, 0.001, 0.01))
    shares, rows = softmax(masses), []
    for element, truth in enumerate(plan.truth):
        points = np.array(centres)[:, element]
        row = {"mean": shares @ points}
        if plan.discrete[element]:
            order = np.argsort(points)
            row["truth_probability"] = shares[points == truth].sum()
            row["median"] = points[order][np.searchsorted(np.cumsum(shares[order]), 0.5)]
        elif any(own[element] for own in segments):
            parts = [
                own[element] or (np.full((1, 2), x), np.ones((1, 1)))
                for own, x in zip(segments, points, strict=True)
            ]
            marginal = from_segments(
                [(v, share * mass) for (v, mass), share in zip(parts, shares, strict=True)]
            )
            row = _summary(marginal, record, element, plan)
        rows.append(row)
    for key in dict.fromkeys(key for row in rows for key in row):
        blank = np.full(len(LEVELS), np.nan) if key == "quantiles" else np.nan
        record.values[key] = np.array([row.get(key, blank) for row in rows], float)


def _summary(
    marginal: MarginalDistribution, record: Record, element: int, plan: Plan
) -> dict[str, Any]:
    region, truth = marginal.densest(plan.ci_prob), plan.truth[element]
    # A truth on the edge of the range is covered by a region that reaches the edge.
    slack = 1e-3 * marginal.sd
    row = {
        "mean": marginal.mean,
        "median": marginal.quantile(0.5),
        "sd": marginal.sd,
        "quantiles": marginal.quantile(LEVELS),
        "credible_lower": region[0, 0],
        "credible_upper": region[-1, 1],
        "credible_coverage": np.any(
            (region[:, 0] - slack <= truth) & (truth <= region[:, 1] + slack)
        ),
    }
    if "se" in record.values and np.isfinite(se := record.values["se"][element]):
        row["distance"] = marginal.distance(record.values["mle"][element], se)
    return row
