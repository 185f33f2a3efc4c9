"""The densities of PyMC's ICAR and CAR on a large map, written over its edges.

PyMC's own go through the whole matrix of neighbours, and CAR's through its eigenvalues.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.neighbours import EdgeLogDeterminant, Edges
from pymc_asymptotics.graph.rebuild import generators, rebuild
from pymc_asymptotics.graph.sums import maker, number, unpadded
from pymc_asymptotics.model.normalisation import intrinsic_constant, log_scale

if TYPE_CHECKING:
    from pymc_asymptotics.model.snapshot import Snapshot

LARGE_MAP = 100  # areas, below which PyMC's own density is as fast


@dataclass(frozen=True)
class Map:
    """The outputs of `Edges`, as graphs and at the present data."""

    graphs: list[Variable]
    arrays: list[np.ndarray]

    def roughness(self, value: Variable) -> Variable:
        first, second, weights = self.graphs[:3]
        squares = pt.square(value[..., first] - value[..., second])
        unit = isinstance(weights, Constant) and (weights.data == 1).all()
        return (squares if unit else weights * squares).sum(-1)


def areal_log_density(snapshot: Snapshot, name: str) -> Variable | None:
    """Normalised. None for another family, a small map, or weights that are learnt or unusual."""
    family, shape = snapshot.family(name), snapshot.shapes[name]
    if family not in ("ICAR", "CAR") or shape[-1] < LARGE_MAP:
        return None
    value, arguments = snapshot.model_values[name], snapshot.arguments(name)
    if generators(arguments[2:]):
        return None
    if family == "ICAR":
        links, sigma, spread = arguments[-3:]
        if len(shape) > 1 or (areas := _map(snapshot, links)) is None:
            return None
        rank, constant = intrinsic_constant(areas.arrays[:2], shape[0])
        # Numbers in place of the usual constants halve the graph that is rewritten and derived.
        spread = (number(spread) or spread) * np.float64(shape[0])
        term = constant - np.log(2 * np.pi) / 2 - np.log(spread)
        term += -0.5 / spread**2 * pt.square(value.sum())
        if number(sigma) == 1:
            return term - 0.5 * areas.roughness(value)
        term -= areas.roughness(value) / (2 * sigma**2) + rank * log_scale(snapshot, name, sigma)
        return check_parameters(term, sigma > 0, msg="sigma > 0")
    mean, links, *scalars, _ = arguments[-5:]
    if (areas := _map(snapshot, links)) is None:
        return None
    if not areas.arrays[3].all():
        raise ModelError(
            f"Area {areas.arrays[3].argmin()} of {name!r} has no neighbours, so a CAR gives it no "
            "finite variance. Link it to another area in `W`, or give it an effect of its own."
        )
    alpha, tau = (x.astype("float64").squeeze() for x in scalars)
    (*edges, degrees, symmetric), residual = areas.graphs, value - mean
    # As a sum of squares, which does not cancel as alpha nears 1.
    squares = (1 - alpha) * (degrees * pt.square(residual)).sum(-1)
    squares += alpha * areas.roughness(residual)
    volume = shape[-1] * pt.log(tau / (2 * np.pi)) + EdgeLogDeterminant()(pt.arctanh(alpha), *edges)
    conditions = alpha > -1, alpha < 1, tau > 0, symmetric & (degrees > 0).all()
    message = "-1 < alpha < 1, tau > 0, W is a symmetric adjacency matrix."
    return check_parameters((volume - tau * squares) / 2, *conditions, msg=message)


def _map(snapshot: Snapshot, links: Variable) -> Map | None:
    while maker(links := unpadded(links)) == "DenseFromSparse":
        links = links.owner.inputs[0]
    inputs = set(ancestors([links]))
    if not inputs.isdisjoint(snapshot.values.values()):
        return None
    reader = Edges()
    arrays = reader.read(evaluate([links], snapshot.data)[0])
    if not (arrays[-1] and (arrays[2] >= 0).all()):
        return None
    # `pm.Data` may be replaced, so it stays in the graph.
    fixed = inputs.isdisjoint(snapshot.data)
    return Map([*map(pt.constant, arrays)] if fixed else reader(links), arrays)


def without_draws(starts: Sequence[Variable]) -> list[Variable]:
    """PyMC's start for a CAR is shaped like a draw, which takes a dense factorisation."""
    starts = list(starts)
    while drawn := [v for v in ancestors(starts) if _is_shaped_like_a_draw(v)]:
        rv, mean = drawn[0].owner.inputs
        size, *arguments = rv.owner.inputs[1:]
        rows = [size[i] for i in range(rv.type.ndim - 1)] if hasattr(size, "ndim") else []
        filled = mean + pt.zeros((*rows, unpadded(arguments[1]).shape[-1]), mean.type.dtype)
        starts = rebuild(starts, {drawn[0]: drawn[0].type.filter_variable(filled)})
    return starts


def _is_shaped_like_a_draw(variable: Variable) -> bool:
    return maker(variable) == "Second" and maker(variable.owner.inputs[0]) == "CARRV"
