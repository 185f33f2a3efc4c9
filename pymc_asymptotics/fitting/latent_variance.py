"""What the latents' own uncertainty adds to a quantity's variance, with the parameters held."""

from collections.abc import Iterable, Iterator

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.derivatives import NoDerivativeError
from pymc_asymptotics.graph.sparsity.curvature import SparseJacobian, TooDenseError
from pymc_asymptotics.graph.sparsity.long_sums import long_sums
from pymc_asymptotics.numerics.linalg.elimination import TooMuchFillError
from pymc_asymptotics.objectives.marginal.conditional import Mode
from pymc_asymptotics.objectives.marginal.dense_prior import FieldMode
from pymc_asymptotics.objectives.outputs import Outputs

SLOPES_AT_ONCE = 2**22
MOST_SLOPES = 2e9  # beyond this, a variance over the latents is estimated from random directions
RANDOM_DIRECTIONS = 2000


def pieces(count: int, height: int) -> Iterable[slice]:
    step = max(SLOPES_AT_ONCE // max(height, 1), 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def latent_variance(problem: Problem, quantities: Outputs, mode: Mode) -> np.ndarray:
    """For each element."""
    density = problem.density
    size, height = density.latent_size, sum(int(np.prod(s)) for s in quantities.shapes.values())
    if size <= 300 and size * height < 2e6:
        return _by_directions(quantities, mode)
    if isinstance(mode, FieldMode):
        return _beside_a_field(problem, quantities, mode)
    variance = np.zeros(height)
    with np.errstate(all="ignore"):
        inverse = mode.factor.selected_inverse()[0][0]
        for name, graph in quantities.graphs.items():
            if _is_plain_latent(problem, name, graph):
                variance[quantities.spans[name]] = inverse[density.latents[name].span]
            elif density.u in ancestors([graph]):
                try:
                    own = _by_selected_inverse(problem, quantities.context, graph, mode)
                except TooDenseError, TooMuchFillError, NoDerivativeError:
                    own = _by_directions(
                        Outputs(quantities.context, {name: graph}, *quantities.wrt), mode
                    )
                variance[quantities.spans[name]] = own
    return variance


def _is_plain_latent(problem: Problem, name: str, graph: Variable) -> bool:
    density = problem.density
    own = name in density.latents and graph is density.quantities[name]
    return own and density.transforms[name] is None


def _beside_a_field(problem: Problem, quantities: Outputs, mode: Mode) -> np.ndarray:
    """The curvature has no pattern, so all Deterministics share one pass over its directions."""
    density, spans = problem.density, quantities.spans
    plain = [n for n, graph in quantities.graphs.items() if _is_plain_latent(problem, n, graph)]
    others = [graph for name, graph in quantities.graphs.items() if name not in plain]
    variance = np.zeros(max(span.stop for span in spans.values()))
    with np.errstate(all="ignore"):
        if density.u in ancestors(others):
            variance = _by_directions(quantities, mode)
        inverse = mode.factor.selected_inverse()[0][0]
    for name in plain:
        variance[spans[name]] = inverse[density.latents[name].span]
    return variance


def latent_slopes(outputs: Outputs, mode: Mode) -> Iterator[np.ndarray]:
    """Pieces of a matrix R whose R'R is the covariance that the latents add."""
    size, height = mode.u.shape[1], sum(int(np.prod(shape)) for shape in outputs.shapes.values())
    exact, rng = size * (size + height) < MOST_SLOPES, np.random.default_rng(0)
    point = mode.theta[0], mode.u[0]
    for piece in pieces(size if exact else RANDOM_DIRECTIONS, size + height):
        count = piece.stop - piece.start
        z = (
            np.eye(count, size, piece.start)
            if exact
            else rng.standard_normal((count, size)) / RANDOM_DIRECTIONS**0.5
        )
        yield outputs.slopes(point, 0 * point[0], mode.factor.unwhiten(z))


def _by_directions(outputs: Outputs, mode: Mode) -> np.ndarray:
    return sum((np.square(each).sum(0) for each in latent_slopes(outputs, mode)), np.zeros(()))


def _by_selected_inverse(
    problem: Problem, context: Context, graph: Variable, mode: Mode
) -> np.ndarray:
    """diag(J H^-1 J') needs H^-1 only where J'J has entries."""
    conditional, u = problem.marginal.conditional, problem.density.u
    size, own, point = conditional.size, conditional.gram, (mode.theta[0], mode.u[0])
    if sums := long_sums(context, graph, u, curved=False):  # each is one more column of J
        context, graph, u = context.taking(sums.step), sums.freed(graph), sums.step
    jacobian = SparseJacobian(context, [graph], u)
    if not jacobian.probes.count:
        return np.zeros(jacobian.height)
    if len(jacobian.full) > 500:
        raise TooDenseError
    gram = jacobian.gram(np.arange(jacobian.height), np.arange(jacobian.height))
    inside, inverse = gram.rows < size, np.empty(len(gram.rows))
    rows, columns = gram.rows[inside], gram.columns[inside]
    plan = conditional.planned(np.append(rows, own.rows), np.append(columns, own.columns))
    # An entry in both patterns is listed twice, and the later value, the real one, is kept.
    factor = plan.factor(np.append(np.zeros(len(rows)), mode.curvature[0]))
    inverse[inside] = factor.selected_inverse()[1][: len(rows)]
    if sums:
        weights = sums.at(*point)
        solved = factor.solve(weights)
        border = np.hstack([solved, solved @ weights.T])
        inverse[~inside] = border[gram.rows[~inside] - size, gram.columns[~inside]]
    side = jacobian.at(*point, *[np.zeros(size + sums.count)] if sums else ())
    return gram.pull_middle(inverse, side, gram.pairs(side))
