"""The limits and p-values of a fit's table, with the small-sample correction."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.traversal import ancestors
from scipy.special import chdtrc, ndtri, stdtr, stdtrit

from pymc_asymptotics.display.progress import waiting
from pymc_asymptotics.fitting.covariance.units import by_record
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.fitting.ellipsoid import Ellipsoid
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.ranges import ranges, wald_limits
from pymc_asymptotics.fitting.small_sample.contours import Contours
from pymc_asymptotics.fitting.small_sample.control import refit_seconds
from pymc_asymptotics.inference.estimation.pivots import MOST_SCREENED, Pivot, Pivots, screened
from pymc_asymptotics.inference.estimation.source import Source
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.threads import numerical_work
from pymc_asymptotics.objectives.outputs import Outputs

type Table = dict[str, np.ndarray]  # by variable: rows of lower limits, upper ones and p-values

SKEWED = 0.08  # a third derivative that moves a 95% limit by a twentieth of a standard error
CURVED = 0.15  # standard errors by which a function's own curvature may move a limit
MOST_CURVED = 200  # quantities that are each followed to their own extremes
CERTAIN = 8.0  # standard errors from 0, beyond which a profile would cost much and say little
SECONDS = 1.0  # estimated: for a table's profiles, and half as much for their Bartlett factors
SIMULATIONS = 100, 2000  # the fewest that improve on a formula, and the most
SMALL_VARIABLE = 10  # elements; a longer Deterministic is a column of the data, and not profiled


def t_quantile(df: np.ndarray, level: Any) -> np.ndarray:
    """Inverting t is slow, so many degrees of freedom are interpolated between a few."""
    if np.ndim(level) or len(df) < 1000:
        return stdtrit(np.minimum(df, 1e15), level)
    knots = np.unique(np.nanquantile(1 / np.minimum(df, 1e15), np.linspace(0, 1, 500)))
    return np.interp(1 / df, knots, stdtrit(1 / knots, level))


def _free_of_latents(problem: Problem, name: str) -> bool:
    density = problem.density
    sources = {density.u, *(problem.snapshot.values[each] for each in density.omitted)}
    return sources.isdisjoint(ancestors([density.quantities[name]]))


def _leading(problem: Problem) -> Outputs:
    """The parameters and the short Deterministics of them, as far as they are few."""
    names, count = list[str](), 0
    for name, shape in problem.quantities.shapes.items():
        short = name in problem.density.parameters or math.prod(shape) <= SMALL_VARIABLE
        fits = count + math.prod(shape) <= MOST_SCREENED
        if short and fits and _free_of_latents(problem, name):
            names, count = [*names, name], count + math.prod(shape)
    return problem.chosen(tuple(names))


@dataclass(frozen=True, eq=False)
class Intervals:
    """Each variable's are worked out when they are first asked for."""

    source: Source
    _known: dict[float, Table] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        return Intervals, (self.source, self._known)

    @cached_property
    def pivots(self) -> Pivots:
        return Pivots(self.source)

    def table(self, plain: dict[str, np.ndarray], ci_prob: float) -> Table:
        """For the variables whose estimates and standard errors are the rows of `plain`."""
        known = self._known.setdefault(ci_prob, {})
        if wanted := {name: rows for name, rows in plain.items() if name not in known}:
            with numerical_work(), waiting(self.source.progressbar, "Finding limits"):
                known |= self._computed(wanted, ci_prob)
        return {name: known[name] for name in plain}

    def _computed(self, plain: dict[str, np.ndarray], ci_prob: float) -> Table:
        problem, table = self.source.maximum.problem, dict[str, np.ndarray]()
        free = tuple(name for name in plain if _free_of_latents(problem, name))
        if others := {n: problem.density.quantities[n] for n in plain if n not in free}:
            table |= self._by_pivots(problem.joint_outputs(others), plain, ci_prob, False)
        if free:
            table |= self._by_pivots(problem.chosen(free), plain, ci_prob, True)
        if free and self.pivots.is_model_based:
            for name, rows in self._by_likelihood(ci_prob).items():
                if name in table:
                    usable = ~np.isnan(rows) & np.isfinite(plain[name][1])
                    usable[2] &= ~np.isnan(table[name][2])
                    table[name] = np.where(usable, rows, table[name])
        return table

    def pivot(self, outputs: Outputs, estimate: np.ndarray, se: np.ndarray) -> Pivot:
        """With the small-sample correction where there is one."""
        pivot, omitted = (
            Pivot(estimate, se, np.full(len(se), np.inf)),
            self.source.maximum.problem.density.omitted,
        )
        if (better := self.pivots.of(outputs)) is None:
            return pivot
        usable = np.isfinite(better.scale + se) & (better.df > 0)
        for name, span in outputs.spans.items():  # a missing response has a spread of its own
            usable[span] &= not any(name in (n, n.removesuffix("_unobserved")) for n in omitted)
        return Pivot(*(np.where(usable, *pair) for pair in zip(better, pivot, strict=True)))

    @np.errstate(all="ignore")
    def wald(
        self, outputs: Outputs, pivot: Pivot, ci_prob: Any, like: Outputs | None = None
    ) -> np.ndarray:
        """Rows of lower limits, upper ones and p-values. `like` has the same ranges."""
        problem, optimum, _ = self.source.maximum
        ends, df = ranges(problem, like or outputs, optimum), np.minimum(pivot.df, 1e15)
        link = np.where(self.pivots.are_straight(outputs), [[-np.inf], [np.inf]], ends)
        limits = wald_limits(pivot.centre, t_quantile(df, 0.5 + ci_prob / 2) * pivot.scale, link)
        limits = np.where(link == ends, limits, np.clip(limits, *ends))
        testable = (ends[0] < 0) & (ends[1] > 0) & (pivot.scale > 0)
        p_value = np.where(testable, 2 * stdtr(df, -np.abs(pivot.centre / pivot.scale)), np.nan)
        rows = np.vstack([np.where(pivot.scale == 0, pivot.centre, limits), p_value])
        if len(outputs.wrt) == 1 and 0 < len(df) <= MOST_CURVED and optimum.root.size:
            self._bend(rows, outputs, pivot, t_quantile(df, 0.5 + ci_prob / 2), ends, link != ends)
        return rows

    def _bend(
        self,
        rows: np.ndarray,
        outputs: Outputs,
        pivot: Pivot,
        quantiles: np.ndarray,
        ends: np.ndarray,
        straight: np.ndarray,
    ) -> None:
        """Replaces the rows of quantities that are too curved for the delta method."""
        found = self.pivots.estimate(outputs)
        ellipsoid, widening = (
            Ellipsoid(outputs, found.optimum.x, found.root),
            pivot.scale / found.se,
        )
        first = ellipsoid.along(found.jacobian, np.nan_to_num(radii := quantiles * widening))
        curved = (np.abs(first - rows[:2]) > CURVED * pivot.scale).any(0) & ~straight.any(0)
        # A limit of the parameter space has no normal theory to bend.
        curved &= np.isfinite(radii) & ~found.diverging & (self.source.pool is None)
        if len(kept := np.flatnonzero(curved)):
            limits = np.clip(ellipsoid.limits(kept, radii[kept]), *ends[:, kept])
            rows[:2, kept] = np.where(np.isnan(limits), rows[:2, kept], limits)
        if len(kept := np.flatnonzero(curved & np.isfinite(rows[2]))):
            t = ellipsoid.distances_to_zero(kept) / widening[kept]
            p_value = 2 * stdtr(np.minimum(pivot.df[kept], 1e15), -t)
            rows[2, kept] = np.where(np.isnan(t), rows[2, kept], p_value)

    def profiled(self, outputs: Outputs, rows: np.ndarray, ci_prob: float) -> np.ndarray:
        """`wald`'s rows, with profiles in place of those that are too skewed for it."""
        plain = (
            type(outputs) is Outputs and len(outputs.wrt) == 1 and rows.shape[1] <= MOST_SCREENED
        )
        if (
            not (plain and self.pivots.is_model_based)
            or self.source.normal.linear
            or self.pivots.mixed
        ):
            return rows
        better = np.full(rows.shape, np.nan)
        self._fill_by_profiles(better, outputs, ci_prob, False)
        return np.where(np.isnan(better + rows), rows, better)

    def _by_pivots(self, outputs: Outputs, plain: Table, ci_prob: float, tested: bool) -> Table:
        estimate, se = np.hstack([plain[name] for name in outputs.graphs])
        rows = self.wald(outputs, self.pivot(outputs, estimate, se), ci_prob)
        rows[2] = rows[2] if tested else np.nan
        return {name: rows[:, span] for name, span in outputs.spans.items()}

    @np.errstate(all="ignore")
    def _by_likelihood(self, ci_prob: float) -> Table:
        """For the leading quantities whose estimates are too skewed for a pivot; NaN for others."""
        source, model = self.source, self.source.normal
        problem, optimum, _ = source.maximum
        restricted = model.restricted if self.pivots.mixed else None
        outputs = _leading(restricted.problem if restricted else problem)
        if not outputs.graphs:
            return {}
        rows = np.full((3, sum(map(math.prod, outputs.shapes.values()))), np.nan)
        if model.linear:
            steps = np.diag(1 / optimum.scale)[model.coefficients.coordinates]
            scales = ~outputs.slopes((optimum.x,), steps).any(0)
            rows[:2, scales] = np.sort(outputs.flat(model.linear.scale_limits(ci_prob)), 0)[
                :, scales
            ]
        elif restricted:
            own, inner = restricted.problem, restricted.optimum
            if len(kept := np.flatnonzero(delta(own, inner, outputs).se > 0)) and _affordable(
                own, kept
            ):
                targets = np.outer([-1, 1], ndtri(0.5 + ci_prob / 2) + 0 * kept)
                ends = ranges(own, outputs, inner)[:, kept]
                rows[:2, kept] = Contours(own, inner, outputs, kept).limits(targets, ends)
            self._fill_by_profiles(rows, problem.chosen(tuple(outputs.graphs)), ci_prob, True)
        else:
            self._fill_by_profiles(rows, outputs, ci_prob, False)
        return {name: rows[:, span] for name, span in outputs.spans.items()}

    @np.errstate(all="ignore")
    def _fill_by_profiles(
        self, rows: np.ndarray, outputs: Outputs, ci_prob: float, tested_only: bool
    ) -> None:
        problem, optimum, _ = self.source.maximum
        found, ends = delta(problem, optimum, outputs), ranges(problem, outputs, optimum)
        kept = np.flatnonzero(
            (found.se > 0)
            & found.jacobian.any(0)
            & ((ends[0] < 0) & (ends[1] > 0) | (not tested_only))
        )
        if tested_only and (np.abs(found.value) < found.se)[kept].all():
            return  # no correction would make any of them significant
        if not len(kept) or not _affordable(problem, kept[:1]):
            return
        smallness = screened(self.source, found.jacobian[:, kept])
        testable = ((ends[0] < 0) & (ends[1] > 0))[kept]
        statistics = testable * (found.value / found.se)[kept] ** 2
        rough = smallness.each_matters(statistics, False) | (np.abs(smallness.skewness) > SKEWED)
        if not rough.any() or not _affordable(problem, kept[rough]):
            return
        contours, testable = Contours(problem, optimum, outputs, kept[rough]), testable[rough]
        shift, factor, kept = np.zeros(rough.sum()), np.ones(rough.sum()), kept[rough]
        if smallness.each_matters(statistics, True).any():
            # The control variate leaves a variance in proportion to the correction.
            wanted = np.clip(SIMULATIONS[1] * smallness.excess.max(), *SIMULATIONS)
            count = afford(SECONDS / 2, (len(kept) + 1) * refit_seconds(problem), 0, wanted)
            if count >= SIMULATIONS[0] and not by_record(problem).simulator.obstacle:
                shift, factor = contours.simulated_moments(count)
            else:
                bias, spread = (each[rough] for each in smallness.dispersion)
                factor = np.where(testable, 1 / (1 - bias - spread / 4).clip(0.1), 1)
        # Limits leave equal tails, unless they are a test's dual or an edge has narrowed the roots.
        shift = np.where(~testable & (factor - shift**2 > 0.9), shift, 0)
        spread = np.sqrt(np.where(testable, factor, np.maximum(factor - shift**2, 1)))
        targets = np.outer([-1, 1], ndtri(0.5 + ci_prob / 2) * spread) - shift
        rows[:2, kept] = contours.limits(targets, ends[:, kept])
        testable = testable & (statistics[rough] < CERTAIN**2)
        if len(tested := kept[testable]):
            at_zero = Contours(problem, optimum, outputs, tested)
            deviances = at_zero.deviances_at_zero(found.value[tested], found.se[tested])
            rows[2, tested] = chdtrc(1, deviances / factor[testable])


def _affordable(problem: Problem, rows: np.ndarray) -> bool:
    """Each row has two or three paths, of about three refits each."""
    return 8 * len(rows) * refit_seconds(problem) < SECONDS
