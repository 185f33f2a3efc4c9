"""The profile likelihood of one quantity, and where it crosses a cutoff."""

import numpy as np
import pandas as pd

from pymc_asymptotics.errors import NoMaximumError
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.restricted import fit_restricted
from pymc_asymptotics.inference.profile.scale import range_of
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior
from pymc_asymptotics.objectives.constrained.equations import Equations
from pymc_asymptotics.objectives.constrained.feasible import ImpossibleError, restrict

NEAR_BOUNDARY = 21.0  # on the log scale: closer than this to an edge is the edge
MOST_RETREATS = 24
CURVE_POINTS = 8  # on each side, beyond those that the search visits


class HigherMaximumError(Exception):
    """A restricted fit has beaten the unrestricted one."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x


class ProfileCurve:
    """The deviance along the target, each fit starting from the nearest one so far."""

    def __init__(self, problem: Problem, optimum: Optimum, target: Equations) -> None:
        self.problem, self.optimum, self.target = problem, optimum, target
        start = interior(optimum, problem.space)
        if not np.isfinite(target.values(start) + target.jacobian(start)).all():
            start = optimum.x  # a ratio has no value where the model starts
        self.scale = range_of(target, problem, start)
        found, slope = delta(problem, optimum, target), target.jacobian(optimum.x)
        self.estimate, self.se = float(found.value[0]), float(found.se[0])
        if optimum.outcome == "diverges":
            first, second = target.values(optimum.x + np.outer([50, 100], optimum.direction))[:, 0]
            if abs(second - self.estimate) > 1e-3 * (
                abs(self.estimate) + np.abs(slope) @ target.width
            ):
                side = np.sign(second - self.estimate)
                self.estimate = (
                    second if first == second else (self.scale.low, self.scale.high)[int(side > 0)]
                )
            self.se = np.nan
        self.centre = self.scale.position(float(target.values(optimum.x)[0]))
        self.interior = self.scale.position(float(target.values(start)[0]))
        if self.scale.bounded:
            beyond = 700 * np.sign(self.estimate - self.scale.value(self.interior))
            self.centre = float(self.centre if np.isfinite(self.centre) else beyond)
        ends = np.array([self.scale.low, self.scale.high])
        self.at_end = bool((ends == self.estimate).any()) or (
            self.scale.bounded
            and np.isnan(self.se)
            and abs(self.centre - self.interior) > NEAR_BOUNDARY
        )
        if self.at_end and self.scale.bounded:
            self.estimate = float(ends[int(self.centre > self.interior)])
        self.starts, self.deviances = {self.centre: start}, {self.centre: 0.0}

    @property
    def unit(self) -> float:
        """About one standard error, as a step in position."""
        if np.isfinite(self.se) and self.se > 0:
            slope = (
                self.scale.value(self.centre + 1e-5) - self.scale.value(self.centre - 1e-5)
            ) / 2e-5
            return self.se / max(slope, self.se) if self.scale.bounded else self.se
        spread = np.abs(self.target.jacobian(self.starts[self.centre]))[0] @ self.target.width
        return 1.0 if self.scale.bounded else float(0.05 * max(spread, abs(self.centre)) or 1)

    def deviance(self, t: float) -> float:
        if t not in self.deviances:
            problem, optimum = self.problem, self.optimum
            start = self.starts[min(self.starts, key=lambda known: abs(known - t))]
            equation = self.target.minus(self.scale.value(t))
            try:
                root = optimum.root if optimum.regular else None
                restriction = restrict(equation, start, problem.space, problem.objective, root)
                fit = fit_restricted(problem, restriction, persist=False)
                if fit is not None and fit.optimum.outcome == "stalled":
                    fit = fit_restricted(problem, fit.restriction)
            except ImpossibleError:
                fit = None
            if fit is not None and fit.optimum.failed:
                if 2 * (optimum.value - fit.optimum.value) < 50:
                    raise NoMaximumError(
                        f"The likelihood has no maximum that could be reached with the target at "
                        f"{self.scale.value(t):.4g}. See what `pma.diagnose` says."
                    )
                fit = None
            if fit is not None and fit.optimum.value > optimum.value + 1e-3:
                raise HigherMaximumError(fit.x)
            self.deviances[t] = (
                np.inf if fit is None else max(2 * (optimum.value - fit.optimum.value), 0.0)
            )
            if fit is not None and fit.optimum.outcome == "maximum":
                boundary = fit.everywhere(fit.optimum.boundary)
                self.starts[t] = np.where(boundary, problem.space.neutral + 1.5 * boundary, fit.x)
        return self.deviances[t]

    def limit(self, side: int, cutoff: float) -> float:
        """The position at which the deviance reaches `cutoff`; infinite if it never does."""
        if self.estimate == (self.scale.low, self.scale.high)[side > 0]:
            return side * np.inf
        bounded, height = self.scale.bounded, np.sqrt(cutoff)
        inner, step, level = self.centre, height * self.unit, 0
        if bounded and self.at_end:  # the estimate is infinitely far off, so walk from inland
            outer = inner = self.interior
            while self.deviance(inner) >= cutoff:
                outer, inner, step = inner, inner - side * step, 2 * step
                inner = self.centre if side * (inner - self.centre) < 0 else inner
            if inner != outer:
                return self._root(inner, outer, height)
        retreats = 0
        for _ in range(40 + MOST_RETREATS):
            outer = inner + side * step
            if bounded and side * (outer - self.interior) > NEAR_BOUNDARY:
                outer = self.interior + side * NEAR_BOUNDARY
            if side * (outer - inner) <= 0 or level > 8:
                break
            there, here = self.deviance(outer), self.deviance(inner)
            depth = side * (inner - self.interior)
            if bounded and depth > 10 and np.isinf(there):  # only rounding keeps it from the edge
                break
            if there >= cutoff:
                return self._root(inner, outer, height)
            if retreats < MOST_RETREATS and self._leaps(inner, outer):
                step, retreats = step / 3, retreats + 1
                continue
            if (
                bounded
                and depth > 4
                and here > 0.01
                and abs(there - here) < 1e-3 * (cutoff - there)
            ):
                break  # it has risen and levelled off
            level = (level + 1) * (side * (outer - self.interior) > 0 and abs(there - here) < 1e-5)
            step *= 0.5 if there > cutoff / 2 and inner == self.centre else 2
            inner, step = outer, min(step, 4) if bounded else step
        return side * np.inf

    def _leaps(self, inner: float, outer: float) -> bool:
        """Whether two fits are joined around the other way, as a ratio's are through infinity."""
        if not (inner in self.starts and outer in self.starts) or self.at_end:
            return False
        ends = self.starts[inner], self.starts[outer]
        a, b, middle = self.target.values(np.array([*ends, np.mean(ends, 0)]))[:, 0]
        return bool(not min(a, b) <= middle <= max(a, b))

    def accepts_beyond(self, limits: list[float], cutoff: float) -> list[float]:
        """Values outside the interval that were tried, and are not rejected either."""
        outside = [t for t in self.deviances if not limits[0] <= t <= limits[1]]
        return [self.scale.value(t) for t in outside if self.deviances[t] < 0.98 * cutoff]

    def _root(self, inner: float, outer: float, height: float) -> float:
        from scipy.optimize import brentq

        def gap(t: float) -> float:
            return min(np.sqrt(self.deviance(t)), 4 * height) - height

        tolerance = 1e-6 * min(abs(outer - inner), self.unit)
        root = float(brentq(gap, inner, outer, xtol=tolerance, maxiter=200))
        return 0.0 if abs(root) < 2 * tolerance else root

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
                except (
                    NoMaximumError,
                    HigherMaximumError,
                ):  # beyond the limits, which are already known
                    break
        rows = sorted((self.scale.value(t), d) for t, d in self.deviances.items() if np.isfinite(d))
        table = pd.DataFrame(rows, columns=["value", "deviance"])
        return table.assign(logp=self.optimum.value - table["deviance"] / 2)[
            ["value", "logp", "deviance"]
        ]
