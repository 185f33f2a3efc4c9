"""What the uncertainty of discrete parameters adds to that of the rest.

States are averaged as models are, with weights from their profile heights, and the spread is taken
about the reported estimate (Buckland, Burnham and Augustin, 1997).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.delta import variables_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.solve import state_profile
from pymc_asymptotics.numerics.linalg.segments import Summer
from pymc_asymptotics.objectives.outputs import Outputs

REACH = 8.0  # log-units below the best; a lower state has under 1/3000 of its weight
MOST_STATES = 256, 32  # evaluated, without latents and with them
Z = 1.96
TOO_FAR = 0.5  # standard errors between the ends of the Wald and the profile interval


@dataclass(frozen=True)
class Pool:
    """The maxima at the states within reach, the best first.

    States that differ only in discrete latents are one `group`, since those are summed out.
    """

    problem: Problem
    states: list[np.ndarray]
    points: list[np.ndarray]
    weights: np.ndarray
    group: np.ndarray

    @classmethod
    def of(cls, whole: Problem, states: Sequence[np.ndarray], best: Problem) -> Pool | None:
        """`whole` is the problem that was solved, and `best` its solution's."""
        table = dict(zip(whole.state, states, strict=True))
        if not (names := [n for n in table if n not in whole.density.summed]):
            return None
        x, heights = state_profile(whole, states)
        values = np.hstack([table[n].reshape(len(x), -1) for n in names])
        other = (values != np.hstack([np.ravel(best.state[n]) for n in names])).any(1)
        order = np.lexsort((-heights, other))
        order = order[heights[order] > heights[order[0]] - REACH]
        if not other[order].any():
            return None
        order = order[:: -(-len(order) // MOST_STATES[bool(whole.density.latents)])]
        states, points = [each[order] for each in states], [x[order]]
        if whole.density.latents:
            modes = (
                best.given(*state).marginal.mode(at)
                for at, *state in zip(*points, *states, strict=True)
            )
            points.append(np.array([mode.u[0] for mode in modes]))
        group = np.unique(values[order], axis=0, return_inverse=True)[1]
        return cls(best, states, points, softmax(heights[order]), group)

    def _shifts(self, outputs: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """Each group's weight, and how far each element lies there from its estimate."""
        held = {self.problem.snapshot.values[name]: x for name, x in self.problem.state.items()}
        fixed = {v: x for v, x in outputs.context.fixed.items() if v not in held}
        context = replace(
            outputs.context, examples={**held, **outputs.context.examples}, fixed=fixed
        )
        varying, points = (
            Outputs(context, outputs.graphs, *outputs.wrt),
            self.points[: len(outputs.wrt)],
        )
        add = Summer(self.group, self.group.max() + 1)
        weights = add(self.weights)
        values = (add(varying.flat(*self.states, *points).T * self.weights) / weights).T
        return weights, np.nan_to_num(values - values[self.group[0]], posinf=0, neginf=0)

    def root(self, outputs: Outputs) -> np.ndarray:
        """R with R' R the covariance to add to the one at the best state."""
        weights, shifts = self._shifts(outputs)
        return np.sqrt(weights)[:, None] * shifts

    def findings(self, se: np.ndarray) -> list[Finding]:
        """Given the parameters' errors at the best state, which stand in for those at the rest."""
        problem = self.problem
        weights, shifts = self._shifts(problem.naturals)
        pooled = np.sqrt(se**2 + weights @ shifts**2)
        room = Z**2 + 2 * np.log(weights / weights.max())
        half = np.sqrt(room[room > 0])[:, None] * se
        ends = np.array([(half + side * shifts[room > 0]).max(0) for side in (-1, 1)])
        if not (far := np.abs(ends - Z * pooled).max(0) > TOO_FAR * pooled).any():
            return []
        names = tuple(n for n in problem.state if n not in problem.density.summed)
        message = (
            f"The data leave {listing(names)} uncertain, and the estimate of "
            f"{listing(problem.element_names[far].tolist())} moves with it. The standard errors "
            "include that, but no symmetric interval can follow it."
        )
        remedy = "Use `pma.laplace`, which gives each state its own posterior."
        return [Finding("non_normal", (*names, *variables_of(problem, far)), message, remedy)]
