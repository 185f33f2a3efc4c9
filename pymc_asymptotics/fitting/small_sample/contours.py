"""Profile likelihoods of many quantities at once, for a table of limits and p-values.

Each quantity has a straight path from the maximum, on which it changes fastest. A step along that
sets its value, and the likelihood is then maximised across the path with that value held.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pymc_asymptotics.fitting.covariance.units import by_record
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.refit import Refit, on_sets, roomy, tolerance_for
from pymc_asymptotics.fitting.small_sample.control import curvatures
from pymc_asymptotics.numerics.fitted_tails import control_weights
from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.objectives.outputs import Outputs

type Gap = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # of points, roots and rows

FAILURES = 2  # ascents that reach no maximum, after which a path is given up
ROUNDS, CLOSE = 16, 2e-3  # of a search along a path; and its end, in standard errors
OPEN = 30.0, 1e4  # a move on the log scale, and in standard errors, that is as good as endless


@dataclass(frozen=True)
class Contours:
    """For the elements `rows` of `outputs`, which read no latents."""

    problem: Problem
    optimum: Optimum
    outputs: Outputs
    rows: np.ndarray

    @cached_property
    def _roomy(self) -> tuple[np.ndarray, np.ndarray]:
        return roomy(self.problem.objective, self.optimum, self.problem.space)

    def _ways(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Each element's unit gradient at its own point, along the columns of the root."""
        slopes = self.outputs.slopes((x[:, None],), self._roomy[1].T)[np.arange(len(x)), :, rows]
        return slopes / np.linalg.norm(slopes, axis=1, keepdims=True)

    def _values(self, x: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return self.outputs.flat(x)[np.arange(len(x)), rows]

    def _held(
        self,
        on: Callable[[np.ndarray], Objective],
        origins: np.ndarray,
        ways: np.ndarray,
        close: float,
        rows: np.ndarray | None = None,
        z: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The height of the maximum across each way from its origin; NaN if none is reached.

        Given `rows`, those elements are held exactly, and otherwise their linearisations. The
        steps across are returned too, as the `z` for a neighbouring origin to start from.
        """
        start, root = self._roomy
        held = np.zeros(0) if rows is None else self._values(origins, rows)

        def gradients(z: np.ndarray, tasks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            way = normal = ways[tasks]
            x = origins[tasks] + (z - way * np.vecdot(z, way)[:, None]) @ root.T
            if rows is not None:
                x, normal = self._returned(x, way, rows[tasks], held[tasks])
            values, slopes = on(tasks).gradients(np.where(np.isnan(x), origins[tasks], x))
            slopes = slopes @ root
            pull = np.vecdot(slopes, way) / np.vecdot(normal, way)
            return np.where(np.isnan(x).any(1), -np.inf, values), slopes - pull[:, None] * normal

        first = np.linalg.lstsq(root, start - self.optimum.x)[0] + 0 * ways
        z = first if z is None else np.where(np.isnan(z), first, z)
        z, values, converged = ascend_together(gradients, z, 40, 2.0, close)
        heights = np.where(converged | np.isinf(values), values, np.nan)
        return heights, np.where(converged[:, None], z, np.nan)

    def _returned(
        self, x: np.ndarray, ways: np.ndarray, rows: np.ndarray, held: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Moved along the ways to where each element has its `held` value; and its gradient."""
        moved, paths = ~np.isclose(self._values(x, rows), held, 1e-12, 0), ways @ self._roomy[1].T
        for _ in range(8 * int(moved.any())):
            here, ahead = (self._values(x + step * paths, rows) for step in (0, 1e-6))
            steps = np.where(moved, np.clip(1e-6 * (held - here) / (ahead - here), -2, 2), 0)
            x = x + steps[:, None] * paths
            if not (moved := ~(np.abs(steps) < 1e-5)).any():
                break
        return np.where(moved[:, None], np.nan, x), self._ways(np.nan_to_num(x), rows)

    @np.errstate(all="ignore")
    def _reach(
        self, rows: np.ndarray, sides: np.ndarray, steps: np.ndarray, gap: Gap
    ) -> tuple[np.ndarray, np.ndarray]:
        """The points at which `gap`, about -`steps` at first, rises through 0; and the roots there.

        A root is the square root of the deviance. It is -inf if the path is endless.
        """
        objective = self.problem.objective
        ways = self._ways(np.tile(self.optimum.x, (len(rows), 1)), rows) * sides[:, None]
        paths, logarithmic = ways @ self._roomy[1].T, self.problem.space.logarithmic
        farthest = np.minimum(OPEN[0] / np.abs(paths[:, logarithmic]).max(1, initial=1e-9), OPEN[1])
        roots, live = np.full(len(rows), np.nan), np.arange(len(rows))
        steps, before, was = steps.copy(), np.zeros(len(rows)), -steps
        low, high = np.zeros(len(rows)), np.full(len(rows), np.inf)
        across, failures = np.full(ways.shape, np.nan), np.zeros(len(rows))
        for _ in range(ROUNDS):
            at = self.optimum.x + (step := steps[live])[:, None] * paths[live]
            heights, across[live] = self._held(
                lambda _: objective, at, ways[live], 1e-4, rows[live], across[live]
            )
            failures[live] += np.isnan(heights)
            root = np.sqrt(np.maximum(2 * (self.optimum.value - heights), 0))
            now = gap(at, root, live)
            endless = (now < 0) & (step >= farthest[live])
            roots[live] = np.select([np.abs(now) < CLOSE, endless], [root, -np.inf], np.nan)
            low[live] = np.where(now < 0, step, low[live])
            high[live] = np.where(now < 0, high[live], step)
            secant = step - now * (step - before[live]) / (now - was[live])
            ceiling = np.minimum(high[live], 4 * step)
            middle = np.where(np.isinf(high[live]), ceiling, (low + high)[live] / 2)
            inside = (low[live] < secant) & (secant < ceiling)
            before[live], was[live] = step, now
            steps[live] = np.minimum(np.where(inside, secant, middle), farthest[live])
            if not len(live := live[np.isnan(roots[live]) & (failures[live] < FAILURES)]):
                break
        return self.optimum.x + before[:, None] * paths, roots

    def limits(self, targets: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """`(side, row)`: the values at which the signed roots are `targets`; NaN if not found."""
        rows, sizes = np.tile(self.rows, 2), np.maximum(np.abs(targets).ravel(), 0.01)
        sides = np.where(targets.ravel() < 0, -1, 1)
        points, roots = self._reach(rows, sides, sizes, lambda _, r, at: r - sizes[at])
        values = self._values(points, rows) + 0 * roots
        return np.where(np.isinf(roots), ends.ravel(), values).reshape(2, -1)

    def deviances_at_zero(self, estimate: np.ndarray, se: np.ndarray) -> np.ndarray:
        sides, sizes = np.where(estimate < 0, 1, -1), np.abs(estimate / se)

        def gap(points: np.ndarray, roots: np.ndarray, at: np.ndarray) -> np.ndarray:
            return self._values(points, self.rows[at]) * sides[at] / se[at]

        roots = self._reach(self.rows, sides, np.maximum(sizes, 1e-6), gap)[1]
        return np.where(np.isfinite(roots), roots**2, np.nan)

    @np.errstate(all="ignore")
    def simulated_moments(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The means of each signed root and of its square, on data simulated at the estimate."""
        problem, (start, root), x = by_record(self.problem), self._roomy, self.optimum.x
        drawn = problem.simulator(x, np.random.default_rng(0), count)
        data, close = (
            dict(zip(problem.snapshot.observed, drawn, strict=True)),
            tolerance_for(problem),
        )
        swappable, sets = problem.swappable(tuple(data)), np.tile(np.arange(count), len(self.rows))
        full, tops = Refit(problem, start[None], problem.space, root=root).solutions(data)
        ways = self._ways(np.tile(x, (len(self.rows), 1)), self.rows)
        heights = self._held(
            lambda rows: on_sets(swappable, data, sets[rows]),
            np.tile(x, (len(sets), 1)),
            np.repeat(ways, count, 0),
            max(close, 1e-6),
        )[0].reshape(-1, count)
        signs = np.sign(ways @ np.linalg.lstsq(root, (full - x).T)[0])
        squares, objective = np.maximum(2 * (tops - heights), 0), on_sets(swappable, data)
        typical = np.ma.masked_invalid(squares).mean(1, keepdims=True).filled(np.nan)
        squares = np.where(np.isfinite(squares), squares, typical)
        slopes, means = objective.gradients(np.tile(x, (count, 1)))[1], []
        for way, square, sign in zip(ways @ root.T, squares, signs, strict=True):
            score = np.nan_to_num(slopes @ way)
            control = score**2 - np.nan_to_num(
                curvatures(objective, x, slopes, np.tile(way, (count, 1)))
            )
            means.append(
                [control_weights(score) @ (sign * square**0.5), control_weights(control) @ square]
            )
        return np.nan_to_num(np.array(means)[:, 0]), np.nan_to_num(np.array(means)[:, 1], nan=1.0)
