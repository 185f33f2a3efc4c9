"""Expected (Fisher) information: by summation or quadrature over the data, else by simulation."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.special import expit, logit

from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.model.density import total
from pymc_asymptotics.objectives.joint import Joint
from pymc_asymptotics.objectives.mapping import Outputs

type Nodes = tuple[np.ndarray, np.ndarray]  # values of the data, and the log of each one's width

MISSING_MASS = 1e-6
SIMULATION_ERROR = 0.005


def exact_information(problem: Problem, x: np.ndarray, basis: np.ndarray) -> np.ndarray | None:
    """In the coordinates of `basis`; None unless every observed variable allows it."""
    if problem.density.latents or problem.simulator.obstacle:
        return None
    size = sum(y.size for y in problem.snapshot.observations.values())
    draws = problem.simulator(x, np.random.default_rng(0), int(np.clip(2e6 / size, 16, 64)))
    information = np.zeros((basis.shape[1],) * 2)
    for name, own in zip(problem.snapshot.observed, draws, strict=True):
        with np.errstate(all="ignore"):
            part = _one_variable(problem, name, x, basis, own)
        if part is None:
            return None
        information += part
    return information


def expected_information(
    problem: Problem, x: np.ndarray, basis: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """The columns of `basis` should be about one standard error long."""
    if (exact := exact_information(problem, x, basis)) is not None:
        return exact
    steps, hessians = 1e-3 * basis.T[:, None], np.zeros((0, basis.shape[1], basis.shape[1]))
    count = int(np.clip(0.2 / (len(steps) * problem.objective.cost.gradient), 8, 400))
    for _ in range(50):
        objective = problem.resampled.with_data(*problem.simulator(x, rng, count))
        change = [
            objective.gradients(np.tile(x + s, (count, 1)))[1]
            - objective.gradients(np.tile(x - s, (count, 1)))[1]
            for s in steps
        ]
        new = -np.stack(change, 1) @ basis / 2e-3
        hessians = np.concatenate([hessians, new[np.isfinite(new).all((1, 2))]])
        mean = hessians.mean(0)
        relative = np.linalg.pinv(mean) @ (hessians - mean)
        if np.square(relative).sum(2).mean(0).max() / len(hessians) < SIMULATION_ERROR**2:
            break
    return (mean + mean.T) / 2


def _one_variable(
    problem: Problem, name: str, x: np.ndarray, basis: np.ndarray, draws: np.ndarray
) -> np.ndarray | None:
    density, snapshot = problem.density, problem.snapshot
    context = problem.context([name])
    if snapshot.family(name) == "Multinomial":  # its Hessian is linear in the counts
        n, p = density.context().program(density.express(snapshot.arguments(name)[-2:]))(x)
        joint = Joint(context, total([density.term(name)]), density.theta, density.logarithmic)
        mean = np.broadcast_to(n[..., None] * p, snapshot.shapes[name])
        return -basis.T @ joint.with_data(mean).hessian(x) @ basis
    term = Outputs(context, {name: flatten([density.term(name)])}, density.theta)
    if term.shapes[name] != (snapshot.size(name),):
        return None
    draws = draws.reshape(len(draws), -1)

    def shaped(y: np.ndarray) -> np.ndarray:
        return y.reshape(len(y), *snapshot.shapes[name])

    rules = [_counting] if snapshot.is_discrete(name) else [_real, _positive, _unit]
    for rule in rules:
        mass, information = np.zeros(draws.shape[1]), np.zeros((basis.shape[1],) * 2)
        for y, log_width in rule(draws):
            weights = np.nan_to_num(np.exp(term.flat(shaped(y), x) + log_width), posinf=0)
            mass += weights.sum(0)
            for node in np.flatnonzero(weights.max(1) > 1e-14):
                scores = term.slopes((shaped(y)[node], x), basis.T) * np.sqrt(weights[node])
                scores = np.where(weights[node] > 1e-300, scores, 0)
                information += scores @ scores.T
            if rule is _counting and mass.min() > 1 - 1e-10:
                break
        if np.abs(mass - 1).max() < MISSING_MASS and np.isfinite(information).all():
            return information
    return None


def _counting(draws: np.ndarray) -> Iterator[Nodes]:
    """Consecutive counts; far from zero, every few of them sum just as accurately."""
    spread = draws.std(0)
    first = np.floor(draws.min(0) - 7 * spread - 3).astype(int)
    first = np.maximum(first, 0) if draws.min() >= 0 else first
    stride = np.where(first > 0, np.maximum(spread // 4, 1), 1).astype(int)
    for start in range(0, 4096, 16):
        yield first + np.arange(start, start + 16)[:, None] * stride, np.log(stride)


def _quadrature(
    draws: np.ndarray, back: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
) -> Iterator[Nodes]:
    """The trapezoid rule after a sinh substitution, which also reaches heavy tails."""
    if not np.isfinite(draws).all():
        return
    low, centre, high = np.quantile(draws, [0.2, 0.5, 0.8], axis=0)
    spread, step = (high - low) / 2, 0.1
    for t in np.split(np.arange(-160, 160)[:, None] * step, 20):
        y, log_slope = back(centre + spread * np.sinh(t))
        yield y, log_slope + np.log(step * spread * np.cosh(t))


def _real(draws: np.ndarray) -> Iterator[Nodes]:
    return _quadrature(draws, lambda v: (v, 0 * v))


def _positive(draws: np.ndarray) -> Iterator[Nodes]:
    return _quadrature(np.log(draws), lambda v: (np.exp(v), v))


def _unit(draws: np.ndarray) -> Iterator[Nodes]:
    return _quadrature(logit(draws), lambda v: (expit(v), np.log(expit(v) * expit(-v))))
