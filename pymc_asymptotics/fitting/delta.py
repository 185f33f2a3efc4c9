"""Estimates and delta-method standard errors of everything a model names."""

from collections.abc import Iterable

import numpy as np

from pymc_asymptotics.fitting.estimability import estimability, limit_of
from pymc_asymptotics.fitting.missing import omitted_sampler
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.derivatives import NoDerivativeError
from pymc_asymptotics.graph.sparsity.curvature import SparseJacobian, TooDenseError
from pymc_asymptotics.numerics.linalg.elimination import Elimination, TooMuchFillError
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.objectives.marginal.conditional import Mode
from pymc_asymptotics.objectives.outputs import Outputs

SLOPES_AT_ONCE = 2**22
MOST_SLOPES = 2e9  # beyond this, a variance over the latents is estimated from random directions
RANDOM_DIRECTIONS = 2000


def _pieces(count: int, height: int) -> Iterable[slice]:
    step = max(SLOPES_AT_ONCE // max(height, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def estimates_and_errors(
    problem: Problem, optimum: Optimum, root: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For the elements of `problem.quantities`; `root @ root.T` is the parameters' covariance."""
    quantities, latents, sensitivity = problem.quantities, [], []
    if problem.density.latents:
        mode = problem.objective.mode(optimum.x)
        latents, sensitivity = [mode.u[0]], [problem.objective.conditional.sensitivity(mode)]

    def value(x: np.ndarray) -> np.ndarray:
        return quantities.flat(x, *latents)

    def slopes(directions: np.ndarray) -> np.ndarray:
        return quantities.slopes(
            (optimum.x, *latents), directions, *(directions @ each for each in sensitivity)
        )

    estimate = limit_of(value, optimum)
    variance = np.zeros(len(estimate))
    for piece in _pieces(root.shape[1], len(estimate)):
        variance += np.square(slopes(root.T[piece])).sum(0)
    if latents:
        variance += _conditional_variance(problem, mode)
    if omitted := problem.density.omitted:
        drawn = omitted_sampler(problem)(
            np.tile(optimum.x, (1000, 1)), latents, np.random.default_rng(0)
        )
        names = [
            n
            for n, s in quantities.shapes.items()
            if any(n in (o, o.removesuffix("_unobserved")) for o in omitted)
        ]
        predicted = problem.joint_outputs(
            {n: problem.density.quantities[n] for n in names}, omitted
        )
        for name, x in predicted(*drawn, optimum.x, *latents).items():
            estimate[quantities.spans[name]] = x.mean(0).ravel()
            variance[quantities.spans[name]] += x.var(0).ravel()
    for name in problem.state:
        variance[quantities.spans[name]] = np.nan
    return estimate, np.where(
        estimability(problem, optimum, value, slopes).any, np.nan, np.sqrt(variance)
    )


def _conditional_variance(problem: Problem, mode: Mode) -> np.ndarray:
    """What the latents' own uncertainty adds, with the parameters held."""
    density, quantities = problem.density, problem.quantities
    size, height = density.latent_size, sum(int(np.prod(s)) for s in quantities.shapes.values())
    if size <= 300 and size * height < 2e6:
        return _by_directions(quantities, mode)
    variance = np.zeros(height)
    with np.errstate(all="ignore"):
        inverse = mode.factor.inverse()[0]
        for name, graph in density.quantities.items():
            if name in density.latents and density.transforms[name] is None:
                variance[quantities.spans[name]] = inverse[density.latents[name].span]
            elif name not in density.parameters and name not in problem.state:
                try:
                    own = _by_selected_inverse(problem, graph, mode)
                except TooDenseError, TooMuchFillError, NoDerivativeError:
                    own = _by_directions(problem.joint_outputs({name: graph}), mode)
                variance[quantities.spans[name]] = own
    return variance


def _by_directions(outputs: Outputs, mode: Mode) -> np.ndarray:
    size, height = mode.u.shape[1], sum(int(np.prod(shape)) for shape in outputs.shapes.values())
    exact, rng = size * (size + height) < MOST_SLOPES, np.random.default_rng(0)
    variance, point = np.zeros(height), (mode.theta[0], mode.u[0])
    for piece in _pieces(size if exact else RANDOM_DIRECTIONS, size + height):
        count = piece.stop - piece.start
        z = (
            np.eye(count, size, piece.start)
            if exact
            else rng.standard_normal((count, size)) / RANDOM_DIRECTIONS**0.5
        )
        variance += np.square(outputs.slopes(point, 0 * point[0], mode.factor.spread(z))).sum(0)
    return variance


def _by_selected_inverse(problem: Problem, graph: object, mode: Mode) -> np.ndarray:
    """diag(J H^-1 J') needs H^-1 only where J'J has entries."""
    size, own = problem.density.latent_size, problem.objective.conditional.gram
    jacobian = SparseJacobian(problem.context(), [graph], problem.density.u)
    if not jacobian.probes.count:
        return np.zeros(jacobian.height)
    if len(jacobian.full) > 500:
        raise TooDenseError
    gram = jacobian.gram(np.arange(jacobian.height), np.arange(jacobian.height))
    plan = Elimination(np.append(gram.rows, own.rows), np.append(gram.columns, own.columns), size)
    # An entry in both patterns is listed twice, and the later value, the real one, is kept.
    inverse = plan.factor(np.append(np.zeros(len(gram.rows)), mode.curvature[0])).inverse()
    side = jacobian.at(mode.theta[0], mode.u[0])
    return gram.pull_middle(inverse[plan.entry_slot[: len(gram.rows)]], side, gram.pairs(side))
