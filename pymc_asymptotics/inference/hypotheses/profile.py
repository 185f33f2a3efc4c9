"""`profile`: the values of one quantity that a likelihood-ratio test does not reject."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtri, expit, logit

from pymc_asymptotics.errors import HypothesisError, NoMaximumError, warn
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.inference import options
from pymc_asymptotics.inference.hypotheses.api import Question
from pymc_asymptotics.inference.hypotheses.bootstrap import Simulate
from pymc_asymptotics.inference.hypotheses.calibration import Calibration
from pymc_asymptotics.inference.hypotheses.expression import scalar_of
from pymc_asymptotics.inference.hypotheses.feasible import ImpossibleError, restrict
from pymc_asymptotics.inference.hypotheses.null import (
    LIFT,
    cliffs,
    equations_from,
    few_groups,
    fit_restricted,
    inland,
)
from pymc_asymptotics.inference.hypotheses.results import Interval, Profile
from pymc_asymptotics.inference.hypotheses.statistics import Recipe
from pymc_asymptotics.inference.incidental import incidental_parameters
from pymc_asymptotics.inference.irregular import doubts, limit_of, peak_findings, require_maximum
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.inference.wrap import wrap
from pymc_asymptotics.numerics.peak import Peak, maximise
from pymc_asymptotics.numerics.threads import numerical_work
from pymc_asymptotics.objectives.restricted import Equations

NEAR_EDGE = 21.0  # on the log scale: closer than this to an edge is the edge
CURVE_POINTS = 8  # on each side, beyond those that the search visits


@dataclass(frozen=True)
class Scale:
    """A map of the real line onto the target's range, on which steps cannot leave it."""

    low: float
    high: float

    @property
    def bounded(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).any())

    def value(self, t: float) -> float:
        if np.isfinite([self.low, self.high]).all():
            return float(self.low + (self.high - self.low) * expit(t))
        return float(
            self.low + np.exp(t)
            if np.isfinite(self.low)
            else self.high - np.exp(-t)
            if self.bounded
            else t
        )

    def position(self, value: float) -> float:
        if np.isfinite([self.low, self.high]).all():
            return float(logit((value - self.low) / (self.high - self.low)))
        return float(
            np.log(value - self.low)
            if np.isfinite(self.low)
            else -np.log(self.high - value)
            if self.bounded
            else value
        )


def range_of(target: Equations, problem: Problem, x: np.ndarray) -> Scale:
    """From its values with the coordinates far out: a limit counts if it is reached repeatedly."""
    rng, logarithmic = np.random.default_rng(0), problem.space.logarithmic
    signs = rng.choice([-1, 0, 1], (60, len(x)))
    near, far = (
        target.values(
            x + signs * np.where(logarithmic, depth, problem.prior_width * 10 ** (depth / 40))
        )[:, 0]
        for depth in (120, 320)
    )
    ends = []
    for side in (-1, 1):
        a, b = (np.nanmax(side * each, initial=-np.inf) for each in (near, far))
        settled = abs(a - b) <= 1e-9 * abs(side * target.values(x)[0] - b) < np.inf
        ends.append(
            side * float(np.round(b, 14) if abs(b) < 1e-30 else b) if settled else side * np.inf
        )
    return Scale(*ends)


class HigherGroundError(Exception):
    """A restricted fit has beaten the unrestricted one."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x


class Tracer:
    """The deviance along the target, each fit starting from the nearest one so far."""

    def __init__(self, problem: Problem, peak: Peak, target: Equations) -> None:
        self.problem, self.peak, self.target = problem, peak, target
        start = inland(peak, problem.space)
        self.scale = range_of(target, problem, start)
        self.estimate = float(limit_of(target.values, peak)[0])
        slope = target.jacobian(peak.x)
        self.se = np.nan
        if peak.outcome == "escapes":
            first, second = target.values(peak.x + np.outer([50, 100], peak.direction))[:, 0]
            if abs(second - self.estimate) > 1e-3 * (
                abs(self.estimate) + np.abs(slope) @ target.width
            ):
                side = np.sign(second - self.estimate)
                self.estimate = (
                    second if first == second else (self.scale.low, self.scale.high)[int(side > 0)]
                )
        elif not doubts(problem, peak, target.values, lambda d: d @ slope.T).any[0]:
            self.se = float(np.linalg.norm(slope @ peak.root))
        self.centre = self.scale.position(float(target.values(peak.x)[0]))
        self.inland = self.scale.position(float(target.values(start)[0]))
        if self.scale.bounded:
            self.centre = float(
                np.clip(
                    np.nan_to_num(self.centre), self.inland - NEAR_EDGE, self.inland + NEAR_EDGE
                )
            )
        self.starts, self.deviances = {self.centre: start}, {self.centre: 0.0}

    @property
    def unit(self) -> float:
        """About one standard error, as a step in position."""
        if np.isfinite(self.se) and self.se > 0:
            slope = (
                self.scale.value(self.centre + 1e-5) - self.scale.value(self.centre - 1e-5)
            ) / 2e-5
            return min(self.se / slope, 1.0) if self.scale.bounded else self.se
        spread = np.abs(self.target.jacobian(self.starts[self.centre]))[0] @ self.target.width
        return 1.0 if self.scale.bounded else float(0.05 * max(spread, abs(self.centre)) or 1)

    def deviance(self, t: float) -> float:
        if t not in self.deviances:
            problem, peak = self.problem, self.peak
            start = self.starts[min(self.starts, key=lambda known: abs(known - t))]
            equation = self.target.minus(self.scale.value(t))
            try:
                restriction = restrict(
                    equation,
                    start,
                    problem.space,
                    problem.objective,
                    peak.root if peak.regular else None,
                )
                fit = fit_restricted(problem, restriction, persist=False)
                if fit is not None and fit.peak.outcome == "stalled":
                    fit = fit_restricted(
                        problem, restrict(equation, fit.x, problem.space, problem.objective)
                    )
            except ImpossibleError:
                fit = None
            if fit is not None and fit.peak.outcome in ("stalled", "unbounded"):
                if 2 * (peak.value - fit.peak.value) < 50:
                    raise NoMaximumError(
                        f"The likelihood has no maximum that could be reached with the target at "
                        f"{self.scale.value(t):.4g}. See what `pma.diagnose` says."
                    )
                fit = None
            if fit is not None and fit.peak.value > peak.value + 1e-3:
                raise HigherGroundError(fit.x)
            self.deviances[t] = (
                np.inf if fit is None else max(2 * (peak.value - fit.peak.value), 0.0)
            )
            if fit is not None and fit.peak.outcome == "maximum":
                edge = fit.everywhere(fit.peak.edge)
                self.starts[t] = np.where(edge, problem.space.neutral + 1.5 * edge, fit.x)
        return self.deviances[t]

    def limit(self, side: int, cutoff: float) -> float:
        """The position at which the deviance reaches `cutoff`; infinite if it never does."""
        inner, step, level = self.centre, np.sqrt(cutoff) * self.unit, 0
        if self.estimate == (self.scale.low, self.scale.high)[side > 0]:
            return side * np.inf
        for _ in range(40):
            outer = inner + side * step
            if self.scale.bounded and side * (outer - self.inland) > NEAR_EDGE:
                outer = self.inland + side * NEAR_EDGE
            if side * (outer - inner) <= 0 or level > 8:
                break
            if self.deviance(outer) >= cutoff:
                return self._root(inner, outer, np.sqrt(cutoff))
            outward = side * (outer - self.inland) > 0
            level = (level + 1) * (
                outward and abs(self.deviance(outer) - self.deviance(inner)) < 1e-5
            )
            short = self.deviance(outer) > cutoff / 2 and inner == self.centre
            inner, step = (
                outer,
                min(step * (0.5 if short else 2), 4 if self.scale.bounded else np.inf),
            )
        return side * np.inf

    def _root(self, inner: float, outer: float, height: float) -> float:
        from scipy.optimize import brentq

        def gap(t: float) -> float:
            return min(np.sqrt(self.deviance(t)), 4 * height) - height

        return float(
            brentq(gap, inner, outer, xtol=1e-6 * min(abs(outer - inner), self.unit), maxiter=200)
        )

    def curve(self, limits: list[float]) -> pd.DataFrame:
        points = CURVE_POINTS if self.problem.objective.cost.hessian < 0.02 else 3
        finite = [t for t in limits if np.isfinite(t)]
        middle = self.scale.value(
            self.centre
            if np.isfinite(self.estimate) or not finite
            else finite[0] + 3 * np.sign(self.centre - finite[0]) * self.unit
        )
        reach = max((abs(self.scale.value(t) - middle) for t in finite), default=3 * self.unit)
        for side, limit in zip((-1, 1), limits, strict=True):
            span = self.scale.value(limit) - middle if np.isfinite(limit) else side * 2 * reach
            span = float(
                np.clip(
                    1.25 * span,
                    0.995 * (self.scale.low - middle),
                    0.995 * (self.scale.high - middle),
                )
            )
            for value in (
                middle + span * np.arange(1, points + 1) / points
                if abs(span) > 1e-6 * reach
                else ()
            ):
                try:
                    self.deviance(self.scale.position(value))
                except NoMaximumError:  # beyond the limits, which are already known
                    break
        rows = sorted((self.scale.value(t), d) for t, d in self.deviances.items() if np.isfinite(d))
        table = pd.DataFrame(rows, columns=["value", "deviance"])
        return table.assign(logp=self.peak.value - table["deviance"] / 2)[
            ["value", "logp", "deviance"]
        ]


@numerical_work()
def profile(
    target: Any,
    model: Any = None,
    *,
    ci_prob: float = 0.95,
    calibration: str = "auto",
    n_boot: int = 999,
    n_jobs: int = 1,
    simulate: Simulate | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> Profile:
    """Find the profile-likelihood interval of one quantity.

    Parameters
    ----------
    target : str
        One number: a parameter, an element, a Deterministic or an expression, as in a hypothesis.
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    ci_prob : float
    calibration, n_boot, n_jobs, simulate, random_seed, progressbar
        As in `lr_test`. A simulated cutoff is calibrated once, at the estimate.

    Returns
    -------
    Profile
    """
    ci_prob = options.probability("ci_prob", ci_prob)
    how = Calibration(
        calibration, n_boot, n_jobs, simulate, options.generator(random_seed), progressbar
    )
    wrapped = wrap(model)
    words, graph = scalar_of(wrapped.likelihood(), target)
    equation = equations_from(wrapped.likelihood(), graph)
    problem, peak, findings = wrapped.maximum("likelihood")
    if peak.outcome in ("stalled", "unbounded"):
        require_maximum(problem, peak)
    shaken = inland(peak, problem.space) + 0.01 * equation.width * np.cos(np.arange(len(peak.x)))
    if not np.any(equation.jacobian(shaken)) or not np.isfinite(equation.values(peak.x)[0]):
        raise HypothesisError(
            f"{words} does not vary with the parameters, or is undefined at the estimate."
        )
    cutoff, findings = (
        float(chdtri(1, 1 - ci_prob)),
        [*findings, *few_groups(problem), *incidental_parameters(problem)],
    )
    walls = cliffs(problem, peak)
    if how.kind in ("bootstrap", "bartlett") or (how.kind == "auto" and walls.any()):
        inside = (
            1e-6
            * np.sign(
                problem.objective.values(peak.x + 1e-4 * np.diag(equation.width)) - peak.value + 1
            )
            * walls
            * equation.width
        )
        question = Question(wrapped, {words: float(equation.values(peak.x + inside)[0])})
        values, failures = how.replicates(
            partial(question.simulate, Recipe("lr"), simulate), problem
        )
        cutoff = float(
            cutoff * np.nanmean(values)
            if how.kind == "bartlett"
            else np.nanquantile(values, ci_prob)
        )
        findings = [f for f in findings if f.kind != "few_groups"] + failures
    for _ in range(5):
        try:
            tracer = Tracer(problem, peak, equation)
            limits = [tracer.limit(side, cutoff) for side in (-1, 1)]
            curve = tracer.curve(limits)
            break
        except HigherGroundError as higher:
            peak = maximise(problem.objective.tracking(), higher.x, problem.space)
            if peak.outcome in ("stalled", "unbounded"):
                require_maximum(problem, peak)
    else:
        raise NoMaximumError(
            "The profile keeps finding higher maxima. See what `pma.diagnose` says."
        )
    interval = Interval(*map(tracer.scale.value, limits))
    findings += _limit_findings(
        words, problem, peak, tracer, interval, equation.jacobian(shaken)[0] != 0
    )
    for finding in findings:
        if not finding.evidence.get("expected"):
            warn(finding)
    return Profile(
        words, interval, tracer.estimate, tracer.se, curve, cutoff, ci_prob, tuple(findings)
    )


def _limit_findings(
    words: str,
    problem: Problem,
    peak: Peak,
    tracer: Tracer,
    interval: Interval,
    involved: np.ndarray,
) -> list[Finding]:
    names, found = problem.density.owners(involved), []
    for finding in peak_findings(problem, peak):
        own = not set(names).isdisjoint(finding.variables)
        if finding.kind == "boundary" and not own:
            message = f"{', '.join(finding.variables)} is on the edge of its range, so the level is only approximate."
            found.append(
                replace(finding, message=message, remedy="Check with `calibration='bootstrap'`.")
            )
        elif finding.kind in ("separation", "nonidentified") and own and np.isnan(tracer.se):
            found.append(
                finding
                if finding.kind == "nonidentified"
                else replace(finding, remedy="The finite limit stays valid.")
            )
    for limit, end in zip(interval, (tracer.scale.low, tracer.scale.high), strict=True):
        if limit == end and np.isfinite(end):
            message = f"The interval reaches {words} = {end:g}, the edge of its range, so it is one-sided."
            found.append(Finding("boundary", names, message, LIFT, {"expected": True}))
    return found
