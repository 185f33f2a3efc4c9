"""The profile likelihood of one quantity, and where it crosses a cutoff."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from pymc_asymptotics.errors import NoMaximumError
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.restricted import RestrictedFit, fit_restricted, merit
from pymc_asymptotics.inference.hypotheses.angles import TURN, periodic
from pymc_asymptotics.inference.profile.scale import range_of
from pymc_asymptotics.numerics.optimize.classify import Optimum, interior
from pymc_asymptotics.numerics.optimize.scans import VISIBLE
from pymc_asymptotics.objectives.constrained.equations import Equations
from pymc_asymptotics.objectives.constrained.feasible import ImpossibleError, restrict

NEAR_BOUNDARY = 21.0  # on the log scale: closer than this to an edge is the edge
MOST_RETREATS, MOST_BRANCHES = 24, 12
PRECISE, ROUGH = 1e-6, 1e-2  # standard errors: for a limit, and for placing its calibration
CURVE_POINTS = 8  # on each side, beyond those that the search visits


class HigherMaximumError(Exception):
    """A restricted fit has beaten the unrestricted one."""

    def __init__(self, x: np.ndarray) -> None:
        self.x = x


class ProfileCurve:
    """The deviance along the target, by continuation from the fits so far.

    `others` are lower maxima. Continuation follows one branch, so a search checks each limit.
    """

    def __init__(
        self, problem: Problem, optimum: Optimum, target: Equations, others: Sequence[Optimum] = ()
    ) -> None:
        optimum = replace(optimum, x=problem.space.beside(0 * optimum.x, optimum.x))
        self.problem, self.optimum, self.target = problem, optimum, target
        angles = periodic(problem, optimum.x, target.jacobian(optimum.x)[0] != 0)
        turned = optimum.x + TURN * np.eye(len(angles))[angles]
        others = [
            replace(o, x=o.x - angles * TURN * np.round((o.x - optimum.x) / TURN)) for o in others
        ]
        periods = [abs(target.values(x)[0] - target.values(optimum.x)[0]) for x in turned]
        # An angle's interval ends half a turn from the estimate, if not before.
        self.half_turn = min((each / 2 for each in periods if each > 1e-9), default=np.inf)
        start = interior(optimum, problem.space)
        if not np.isfinite(target.values(start) + target.jacobian(start)).all():
            start = optimum.x  # a ratio has no value where the model starts
        self.scale = range_of(target, problem, start)
        self.half_turn = np.inf if self.scale.bounded else self.half_turn
        found = delta(problem, optimum, target)
        self.estimate, self.se = float(found.value[0]), float(found.se[0])
        if found.diverging[0]:
            self.estimate = float(np.clip(self.estimate, self.scale.low, self.scale.high))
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
        # A maximum of the same height is a relabelling, whose values are another parameter's.
        self.others = [o for o in others if o.value < optimum.value - VISIBLE and o.isolated]
        self.rivals = {
            t: 2 * (optimum.value - other.value)
            for other in self.others
            if np.isfinite(t := self.scale.position(float(target.values(other.x)[0])))
        }

    @property
    def _is_cheap(self) -> bool:
        return not self.problem.density.latents and self.problem.objective.cost.hessian < 0.02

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
            fit = next(self._fits(t, persist=False), None)
            if fit is not None and fit.optimum.outcome == "stalled":
                fit = max(self._fits(t, persist=True), key=merit, default=None)
            self._record(t, fit)
        return self.deviances[t]

    def _fits(self, t: float, persist: bool) -> Iterator[RestrictedFit]:
        """From each start, the most promising first. Only that one is searched around."""
        problem, value = self.problem, self.scale.value(t)
        root = self.optimum.root if self.optimum.regular else None
        equation, restrictions = self.target.minus(value), []
        for start in self._predicted(t) + [interior(o, problem.space) for o in self.others]:
            with suppress(ImpossibleError):
                restrictions.append(
                    restrict(equation, start, problem.space, problem.objective, root)
                )
        if len(restrictions) > 1:
            heights = problem.objective.values(np.array([each.origin for each in restrictions]))
            restrictions = [restrictions[i] for i in np.argsort(-heights, kind="stable")]
        for restriction in restrictions:
            if (fit := fit_restricted(problem, restriction, persist)) is not None:
                yield fit
                persist = False

    def _predicted(self, t: float) -> list[np.ndarray]:
        """The nearest fit, and where the path through it leads, if that is far from it."""
        nearest, *further = sorted(self.starts, key=lambda known: abs(known - t))
        x, optimum = self.starts[nearest], self.optimum
        if optimum.regular and abs(t - self.centre) < 4 * self.unit:
            return [x]
        ways = [x - self.starts[known] for known in further[:1]]
        ways += [optimum.direction, x - self.problem.space.neutral] * (not optimum.regular)
        here, *there = map(self.scale.position, self.target.values(x - [0 * x, *ways])[:, 0])
        ahead = [
            x + way * (t - here) / (here - back) for way, back in zip(ways, there, strict=True)
        ]
        return [x, *(point for point in ahead if np.isfinite(point).all())]

    def _record(self, t: float, fit: RestrictedFit | None) -> None:
        deviance = np.inf if fit is None else 2 * (self.optimum.value - fit.optimum.value)
        if fit is not None and fit.optimum.failed:
            if deviance < 50:
                raise NoMaximumError(
                    f"The likelihood has no maximum that could be reached with the target at "
                    f"{self.scale.value(t):.4g}. See what `pma.diagnose` says."
                )
            deviance = np.inf
        elif fit is not None:
            if deviance < -2e-3:
                raise HigherMaximumError(fit.x)
            boundary = fit.everywhere(fit.optimum.boundary)
            self.starts[t] = np.where(boundary, self.problem.space.neutral + 1.5 * boundary, fit.x)
        self.deviances[t] = max(deviance, 0.0)

    def limit(self, side: int, cutoff: float, searched: bool = True) -> float:
        """The outermost position at which the deviance is `cutoff`; infinite if it never is."""
        if self.estimate == (self.scale.low, self.scale.high)[side > 0]:
            return side * np.inf
        accepted = [t for t, deviance in self.rivals.items() if deviance < cutoff]
        self._precision = (PRECISE if self._is_cheap else 100 * PRECISE) if searched else ROUGH
        t = side * max(side * each for each in [self.centre, *accepted])
        for _ in range(MOST_BRANCHES):
            t = self._crossing(t, side, cutoff)
            final = not (searched and np.isfinite(t)) or self._is_opposite(t)
            if final or not self._has_higher_branch(t, cutoff):
                return t
        raise NoMaximumError("The profile keeps changing branch. See what `pma.diagnose` says.")

    def _is_opposite(self, t: float) -> bool:
        return abs(t - self.centre) > (1 - 1e-9) * self.half_turn

    def _has_higher_branch(self, t: float, cutoff: float) -> bool:
        """If so, the fits from here outward were on a lower one, and are forgotten."""
        if self.optimum.regular and not self.problem.density.search_kinds(False).any():
            return False
        fit = max(self._fits(t, persist=True), key=merit, default=None)
        if fit is None or fit.optimum.failed:
            return False
        if (deviance := 2 * (self.optimum.value - fit.optimum.value)) > cutoff - 10 * VISIBLE:
            return False
        for known, old in list(self.deviances.items()):
            if (known - self.centre) * (t - self.centre) > 0 and old > deviance:
                del self.deviances[known]
                self.starts.pop(known, None)
        self._record(t, fit)
        return True

    def _crossing(self, inner: float, side: int, cutoff: float) -> float:
        bounded, height = self.scale.bounded, np.sqrt(cutoff)
        step, level = height * self.unit, 0
        if bounded and self.at_end and inner == self.centre:  # infinitely far off, so walk back
            outer = inner = self.interior
            while self.deviance(inner) >= cutoff:
                outer, inner, step = inner, inner - side * step, 2 * step
                inner = self.centre if side * (inner - self.centre) < 0 else inner
            if inner != outer:
                return self._root(inner, outer, height)
        retreats = 0
        for _ in range(40 + MOST_RETREATS):
            if self._is_opposite(inner):
                return inner
            room = self.half_turn - abs(inner - self.centre)
            outer = inner + side * min(step, self.half_turn / 4, room)
            if bounded and side * (outer - self.interior) > NEAR_BOUNDARY:
                outer = self.interior + side * NEAR_BOUNDARY
            if side * (outer - inner) <= 0 or (level > 8 and np.isinf(self.half_turn)):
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

    def exceptions(self, limits: list[float], cutoff: float) -> list[tuple[float, bool]]:
        """Values that are rejected though inside the interval, or the reverse; and which it is."""
        return [
            (self.scale.value(t), inside)
            for t, deviance in self.deviances.items()
            if (
                deviance > 1.02 * cutoff
                if (inside := limits[0] <= t <= limits[1])
                else deviance < 0.98 * cutoff and not self._is_opposite(t)
            )
        ]

    def _root(self, inner: float, outer: float, height: float) -> float:
        from scipy.optimize import brentq

        def gap(t: float) -> float:
            return min(np.sqrt(self.deviance(t)), 4 * height) - height

        tolerance = self._precision * min(abs(outer - inner), self.unit)
        root = float(brentq(gap, inner, outer, xtol=tolerance, maxiter=200))
        return 0.0 if abs(root) < 2 * tolerance else root

    def curve(self, limits: list[float]) -> pd.DataFrame:
        points = CURVE_POINTS if self._is_cheap else 3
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
