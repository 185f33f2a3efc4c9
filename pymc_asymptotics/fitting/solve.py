"""A problem's solution: the best state of any discrete parameters, and the maximum there."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp

from pymc_asymptotics.fitting.integration import refined
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import Solution, search
from pymc_asymptotics.numerics.optimize.bfgs import ascend_together
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.objectives.summed import Summed


def solve(
    problem: Problem,
    states: Sequence[np.ndarray] = (),
    near: Optimum | None = None,
    starts: int | None = None,
) -> Solution:
    """Over the discrete parameters' `states` too, with discrete latents summed out."""
    if not problem.density.summed:
        found = (search(state, near, starts) for state in leading_states(problem, states, 0.5)[:8])
        return refined(max(found, key=lambda solution: round(solution.optimum.value, 7)))
    heights = state_heights(problem, states)
    pairs = zip(problem.state, states, strict=True)
    kept = [x.reshape(len(x), -1) for name, x in pairs if name not in problem.density.summed]
    values = np.hstack([np.zeros((len(heights), 1)), *kept])
    group = np.unique(values, axis=0, return_inverse=True)[1]
    totals = np.array([logsumexp(heights[group == k]) for k in range(group.max() + 1)])
    leading = [group == k for k in np.argsort(-totals)[:8] if not totals[k] < totals.max() - 2]
    summed = (
        _summed_out(problem, [x[own] for x in states], heights[own], starts) for own in leading
    )
    return max(summed, key=lambda solution: solution.optimum.value)


def _summed_out(
    problem: Problem, states: Sequence[np.ndarray], heights: np.ndarray, starts: int | None
) -> Solution:
    """The highest state decides how latents are integrated; the likeliest is the one reported."""
    first, _, checks = refined(
        search(problem.given(*(x[heights.argmax()] for x in states)), None, 1)
    )
    summed = Summed(first.objective, states, problem.space.logarithmic)
    whole, optimum, own = search(replace(first, objective=summed), None, starts)
    best = whole.given(*(each[summed.by_state(optimum.x).argmax()] for each in states))
    return Solution.of(best, own.modes, checks.integration)


def state_heights(problem: Problem, states: Sequence[np.ndarray]) -> np.ndarray:
    """The objective at each state, roughly maximised over the continuous parameters."""
    return state_profile(problem, states)[1]


def state_profile(problem: Problem, states: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Where those rough maxima lie, and their heights."""
    key = "state profile", problem.target, *(each.tobytes() for each in states)
    graphs = problem.density.terms(problem.target).values()
    return problem.kept(key, graphs, lambda: _profiled(problem, states))


def _profiled(problem: Problem, states: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    count, start = len(states[0]), problem.density.start
    heights = problem.objective.with_data(*states).values(np.tile(start, (count, 1)))
    if not len(start):
        return np.zeros((count, 0)), heights
    reference, optimum, _ = search(problem.given(*(each[heights.argmax()] for each in states)))
    origin, root = optimum.x, optimum.root
    if not optimum.regular:
        origin, root = reference.start(), np.diag(reference.prior_width) / 3

    def gradients(z: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        objective = reference.objective.with_data(*(each[rows] for each in states))
        values, slopes = objective.gradients(origin + z @ root.T)
        return values, slopes @ root

    with np.errstate(all="ignore"):
        z, heights, _ = ascend_together(
            gradients, np.zeros((count, len(start))), 100, tolerance=1e-3
        )
    return origin + z @ root.T, heights


def state_masses(problem: Problem, states: Sequence[np.ndarray]) -> np.ndarray:
    """Laplace's log mass at each state, up to a constant. A narrow state is high but light."""
    x, heights = state_profile(problem, states)
    if not x.size:
        return heights
    steps, volumes = np.diag(1e-5 * problem.prior_width), []
    for rows in np.array_split(np.arange(len(x)), -(-x.size // 2000)):
        objective = problem.objective.with_data(*(each[rows] for each in states))
        slopes = objective.gradients(x[rows] + np.vstack([0 * steps[:1], steps])[:, None])[1]
        slopes = np.nan_to_num(slopes * problem.prior_width, posinf=0, neginf=0)
        bends = (slopes[:1] - slopes[1:]).swapaxes(0, 1) / 1e-5
        curvatures, axes = np.linalg.eigh((bends + bends.mT) / 2)
        # The ascents shared one state's scale, so a much wider state may have stopped short.
        curvatures = np.where(curvatures > 0, curvatures, 1.0)
        rest = np.minimum(np.square(np.vecmat(slopes[0], axes)) / curvatures, 100)
        volumes.append((rest - np.log(curvatures)).sum(1) / 2)
    return heights + np.concatenate(volumes)


def leading_states(
    problem: Problem,
    states: Sequence[np.ndarray],
    within: float,
    measure: Callable[..., np.ndarray] = state_heights,
) -> list[Problem]:
    """The problem at each state that comes `within` of the highest, the highest first."""
    if not states:
        return [problem]
    heights = measure(problem, states)
    count = (heights >= heights.max() - within).sum() if np.isfinite(heights.max()) else 1
    order = np.argsort(-heights, kind="stable")[:count]
    return [problem.given(*(each[index] for each in states)) for index in order]


def state_modes(
    problem: Problem, states: Sequence[np.ndarray], within: float, near: Optimum | None = None
) -> list[Solution]:
    """The modes at the heaviest states; beyond the first few, only the one the start leads to."""
    leading = enumerate(leading_states(problem, states, within, state_masses))
    return [search(state, near, None if rank < 8 else 1) for rank, state in leading]
