"""The score and information at a restricted fit, in coordinates that are regular there."""

from functools import cached_property

import numpy as np

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.inference.hypotheses.null import RestrictedFit
from pymc_asymptotics.inference.information import exact_information, expected_information
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.objectives.restricted import Equations

SIMULATED_SCORES = 5000
SMALL = 1e-6  # the t at which an edge's derivatives are taken


class Local:
    """The columns of `basis` are about one standard error long.

    A coordinate on an edge is replaced by t = exp(power * distance inward), in which the likelihood
    is linear at t = 0: the probability itself, but the square of a random effect's scale. Nuisance
    coordinates on an edge are left out.
    """

    def __init__(self, problem: Problem, fit: RestrictedFit) -> None:
        self.problem, self.fit, edge = problem, fit, fit.restriction.edge
        self.kept = fit.everywhere(fit.peak.edge) == 0
        self.x, self._powers = fit.x.copy(), {}
        for j in np.flatnonzero(edge):
            self.x[j], self._powers[j] = self._approach(j, edge[j])
        self.hessian = problem.objective.hessian(self.x)
        scale = np.sqrt(np.abs(np.diag(self.hessian)))
        lengths = np.where(
            scale > 1e-9 / problem.prior_width, 1 / np.maximum(scale, 1e-300), problem.prior_width
        )
        for j, power in self._powers.items():
            lengths[j] = -edge[j] / (power * SMALL)
        self.basis = np.diag(lengths)[:, self.kept]
        self.on_edge = (edge != 0)[self.kept]
        self.score = problem.objective.gradients(self.x)[1][self.kept] * lengths[self.kept]

    def _approach(self, j: int, side: int) -> tuple[float, float]:
        """Where the likelihood has changed by SMALL times its bend, and the power it changes by."""
        x, neutral = self.fit.x, self.problem.space.neutral[j]
        places = np.arange(x[j], neutral - 8 * side, -0.25 * side)
        points = np.tile(x, (len(places), 1))
        points[:, j] = places
        change = np.abs(self.problem.objective.values(points) - self.fit.peak.value)
        low, high = (max(int(np.argmax(change > level)), 1) for level in (1e-6, 1e-4))
        rate = np.log(change[high] / change[low]) / (0.25 * (high - low)) if high > low else 1.0
        power = 2.0 if rate > 1.5 else 1.0
        unit = places[np.argmax(change > 0.5) if change.max() > 0.5 else -1]
        return float(unit - side * np.log(SMALL) / power), power

    @cached_property
    def observed(self) -> np.ndarray:
        """On the natural scale: away from the maximum, curvature depends on the coordinates."""
        problem, basis = self.problem, self.basis
        naturals = flatten(
            [problem.density.quantities[name] for name in problem.density.parameters]
        )
        chart = Equations(
            problem.naturals.context, naturals, problem.density.theta, problem.prior_width
        )
        inner = ~self.on_edge
        slopes = chart.jacobian(self.x) @ basis[:, inner]
        norms = np.maximum(np.linalg.norm(slopes, axis=1), 1e-300)
        weights = np.linalg.lstsq((slopes / norms[:, None]).T, self.score[inner])[0] / norms
        moving = np.ix_(self.kept, self.kept)
        information = -basis[self.kept].T @ self.hessian[moving] @ basis[self.kept]
        information[np.ix_(inner, inner)] += chart.bend(self.x, weights, basis[:, inner])
        for k, j in zip(np.flatnonzero(self.on_edge), self._powers, strict=True):
            step, moved = 0.01, self.x.copy()
            moved[j] -= self.fit.restriction.edge[j] * np.log1p(step / SMALL) / self._powers[j]
            score = self.problem.objective.gradients(moved)[1][self.kept] @ basis[self.kept]
            score[k] /= 1 + step / SMALL
            information[k] = information[:, k] = (self.score - score) / step
        return information

    @cached_property
    def exact(self) -> np.ndarray | None:
        return exact_information(self.problem, self.x, self.basis)

    def expected(self, rng: np.random.Generator) -> np.ndarray:
        if self.exact is not None:
            return self.exact
        if not self.on_edge.any():
            whiten = (
                pseudo_root(self.observed)
                if is_definite(self.observed)
                else np.eye(len(self.score))
            )
            back = np.linalg.pinv(whiten)
            return (
                back.T @ expected_information(self.problem, self.x, self.basis @ whiten, rng) @ back
            )
        # Beside an edge a simulated Hessian is all noise, but the scores' variance is not.
        size = sum(y.size for y in self.problem.snapshot.observations.values())
        count, scores = int(np.clip(2e6 // size, 1, SIMULATED_SCORES)), []
        for _ in range(SIMULATED_SCORES // count):
            objective = self.problem.resampled.with_data(
                *self.problem.simulator(self.x, rng, count)
            )
            scores.append(
                objective.gradients(np.tile(self.x, (count, 1)))[1][:, self.kept]
                @ self.basis[self.kept]
            )
        finite = np.vstack(scores)[np.isfinite(np.vstack(scores)).all(1)]
        return finite.T @ finite / len(finite)

    def information(self, kind: str, rng: np.random.Generator) -> tuple[np.ndarray, str]:
        """The matrix, never indefinite, and which kind it is."""
        if kind == "expected" or (kind == "auto" and self.exact is not None):
            return self.expected(rng), "expected"
        if is_definite(self.observed):
            return self.observed, "observed"
        if kind == "observed" or self.problem.simulator.obstacle:
            raise ModelError(
                "The observed information is not positive definite at the restricted fit, as is "
                "common far from the maximum. Use `pma.lr_test`"
                + ("." if self.problem.simulator.obstacle else ", or `information='expected'`.")
            )
        return self.expected(rng), "expected"


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = np.sqrt(np.maximum(np.abs(np.diag(matrix)), 1e-12))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return values, vectors / scale[:, None]


def is_definite(matrix: np.ndarray) -> bool:
    """Apart from flat directions."""
    return bool(np.isfinite(matrix).all() and _spectrum(matrix)[0].min(initial=0) > -1e-11)


def pseudo_root(matrix: np.ndarray) -> np.ndarray:
    """R with R R' a generalised inverse, with a column for each direction that is not flat."""
    values, vectors = _spectrum(matrix)
    return vectors[:, values > 1e-11] / np.sqrt(values[values > 1e-11])
