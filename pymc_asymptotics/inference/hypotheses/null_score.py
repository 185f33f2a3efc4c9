"""The score and information at a restricted fit, in coordinates that are regular there."""

from functools import cached_property, partial

import numpy as np

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.covariance.information import (
    exact_information,
    expected_information,
    simulated_scores,
)
from pymc_asymptotics.fitting.covariance.units import by_record
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.restricted import RestrictedFit
from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.differences import along
from pymc_asymptotics.numerics.linalg.dense import is_semidefinite
from pymc_asymptotics.objectives.constrained.equations import Equations

SIMULATED_SCORES = (400, 20_000)  # the fewest, and the most where they take under a second
NEARNESS = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)  # the t at which an edge's derivatives may be taken


class NullScore:
    """The columns of `basis` are about one standard error long.

    A coordinate on an edge is replaced by t = exp(power * distance inward), in which the likelihood
    is linear at t = 0: the probability itself, but the square of a random effect's scale. Nuisance
    coordinates on an edge are left out.
    """

    def __init__(self, problem: Problem, fit: RestrictedFit) -> None:
        self.problem, self.fit, boundary = problem, fit, fit.restriction.boundary
        self.kept = fit.everywhere(fit.optimum.boundary) == 0
        self._powers: dict[int, float] = {}
        self._units = fit.x.copy()
        for j in map(int, np.flatnonzero(boundary)):
            self._units[j], self._powers[j] = self._approach(j, boundary[j])
        self._small, slope = self._score_at_boundary()
        self.x = self._inward(self._small)
        self.hessian = problem.objective.hessian(self.x)
        scale = np.sqrt(np.abs(np.diag(self.hessian)))
        lengths = np.where(
            scale > 1e-9 / problem.prior_width, 1 / np.maximum(scale, 1e-300), problem.prior_width
        )
        for j, power in self._powers.items():
            lengths[j] = -boundary[j] / (power * self._small)
        self.basis = np.diag(lengths)[:, self.kept]
        self.on_boundary = (boundary != 0)[self.kept]
        self.score = slope[self.kept] * lengths[self.kept]

    def _approach(self, j: int, side: int) -> tuple[float, float]:
        """Where t is 1, which is where the likelihood has changed by 1/2, and the power."""
        x, neutral = self.fit.x, self.problem.space.neutral[j]
        places = np.arange(x[j], neutral - 8 * side, -0.25 * side)
        points = np.tile(x, (len(places), 1))
        points[:, j] = places
        change = np.abs(self.problem.objective.values(points) - self.fit.optimum.value)
        noise = np.clip(30 * change[:8].max(), 1e-6, 1e-3)
        low, high = (max(int(np.argmax(change > level)), 1) for level in (noise, 30 * noise))
        rate = np.log(change[high] / change[low]) / (0.25 * (high - low)) if high > low else 1.0
        power = 2.0 if rate > 1.5 else 1.0
        unit = places[np.argmax(change > 0.5) if change.max() > 0.5 else -1]
        return float(unit), power

    def _inward(self, t: float) -> np.ndarray:
        x = self._units.copy()
        for j, power in self._powers.items():
            x[j] -= self.fit.restriction.boundary[j] * np.log(t) / power
        return x

    def _score_at_boundary(self) -> tuple[float, np.ndarray]:
        """The least t at which rounding spares the slope, and the slope with t's own part removed.

        A density such as Student's loses its digits as its shape nears infinity.
        """
        objective, boundaries, multiples = self.problem.objective, list(self._powers), (1, 2, 3)
        if not boundaries:
            return 1.0, objective.gradients(self.fit.x)[1]
        found, vanishing = [], self.fit.everywhere(self.fit.optimum.flat.any(1))
        for t in NEARNESS:
            slopes = objective.gradients(np.array([self._inward(k * t) for k in multiples]))[1]
            first, second, third = (slopes[k - 1, boundaries] / k for k in multiples)
            error = np.abs(first - 2 * second + third) / (np.abs(first) + 0.01 * t)
            rise, curvature = slopes[1] - slopes[0], slopes[0] - 2 * slopes[1] + slopes[2]
            # A correlation that vanishes on the edge has no slope but what t gives it.
            slopes[0] -= np.where(~vanishing & (np.abs(curvature) < 0.05 * np.abs(rise)), rise, 0)
            slopes[0, boundaries] = 2 * first - second
            found.append((np.nan_to_num(error.max(), nan=np.inf), t, slopes[0]))
            if error.max() < 1e-4:
                break
        return min(found, key=lambda each: each[0])[1:]

    @cached_property
    def observed(self) -> np.ndarray:
        """On the natural scale: away from the maximum, curvature depends on the coordinates."""
        problem, basis = self.problem, self.basis
        naturals = flatten(
            [problem.density.quantities[name] for name in problem.density.parameters]
        )
        transform = Equations(
            problem.naturals.context, naturals, problem.density.theta, problem.prior_width
        )
        inner = ~self.on_boundary
        slopes = transform.jacobian(self.x) @ basis[:, inner]
        norms = np.maximum(np.linalg.norm(slopes, axis=1), 1e-300)
        weights = np.linalg.lstsq((slopes / norms[:, None]).T, self.score[inner])[0] / norms
        moving = np.ix_(self.kept, self.kept)
        information = -basis[self.kept].T @ self.hessian[moving] @ basis[self.kept]
        information[np.ix_(inner, inner)] += transform.curvature(self.x, weights, basis[:, inner])
        for k, j in zip(np.flatnonzero(self.on_boundary).tolist(), self._powers, strict=True):
            score, t = partial(self._score_along, k, j), np.array(self._small)
            change = along(score, t, np.ones(()), max(0.01, self._small), score(t))
            information[k] = information[:, k] = -change
        return information

    def _score_along(self, k: int, j: int, t: np.ndarray) -> np.ndarray:
        """The score with the k-th coordinate kept, which is the j-th of all, at another t."""
        x, ratio = self.x.copy(), t / self._small
        x[j] -= self.fit.restriction.boundary[j] * np.log(ratio) / self._powers[j]
        score = self.problem.objective.gradients(x)[1][self.kept] @ self.basis[self.kept]
        return score / ratio ** (np.arange(len(score)) == k)

    @cached_property
    def exact(self) -> np.ndarray | None:
        return exact_information(self.problem, self.x, self.basis)

    def expected(self, rng: np.random.Generator, score: np.ndarray | None = None) -> np.ndarray:
        """Given a `score`, a simulation is only as long as its statistic needs."""
        if self.exact is not None:
            return self.exact
        if not self.on_boundary.any():
            values, vectors = np.linalg.eigh(np.nan_to_num(self.observed))
            kept = np.abs(values) > 1e-9 * np.abs(values).max()
            whiten = vectors[:, kept] / np.sqrt(np.abs(values[kept]))
            focus, back = None if score is None else score @ whiten, np.linalg.pinv(whiten)
            found = expected_information(self.problem, self.x, self.basis @ whiten, rng, focus)
            return back.T @ found @ back
        # Beside an edge a simulated Hessian is all noise, but the scores' variance is not.
        size = sum(y.size for y in self.problem.snapshot.observations.values())
        wanted = afford(1, self.problem.objective.cost.gradient, *SIMULATED_SCORES)
        count = afford(2e6, size, 1, wanted)
        batches = (
            simulated_scores(self.problem, self.x, rng, count) for _ in range(wanted // count)
        )
        scores = np.vstack([score(self.x) for score in batches])[:, self.kept]
        finite = scores[np.isfinite(scores).all(1)] @ self.basis[self.kept]
        return finite.T @ finite / len(finite)

    def information(self, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, str]:
        """The matrix, never indefinite, and which kind it is."""
        if kind == "expected" or (
            kind == "auto" and not by_record(self.problem).simulator.obstacle
        ):
            return self.expected(rng, self.score), "expected"
        if is_semidefinite(self.observed):
            return self.observed, "observed"
        raise ModelError(
            "The observed information is not positive definite at the restricted fit, as is "
            "common far from the maximum. Use `pma.lr_test`"
            + ("." if kind == "auto" else ", or `information='expected'`.")
        )
