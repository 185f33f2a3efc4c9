"""Long sums of a vector's elements, each of which would fill a Hessian or a Jacobian."""

from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import REDUCING, op_name, value_inputs
from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import flatten, gradient, inner
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.graph.sparsity.cut import is_linear
from pymc_asymptotics.graph.sparsity.pattern import dependencies

LONG_SUM = 100  # elements, below which a dense block costs no more than a low-rank term
MOST_SUMS = 40
ELEMENTS_PER_SUM = 10  # with fewer, the rank is not low


class LongSums:
    """Sums s = A u + c, where A and c are free of u. `product` is A' times the last input."""

    def __init__(self, context: Context, shapes: dict[Variable, tuple[int, ...]], u: Variable):
        self.shapes, self.u, self.size = shapes, u, u.type.shape[0]
        self.count = sum(int(np.prod(shape)) for shape in shapes.values())
        direction = vector(self.count)
        self.product = gradient(inner(flatten(list(shapes)), direction), u)
        self.context, self.probes = context.taking(direction), np.eye(self.count)
        self.step = vector(self.size + self.count)

    @cached_property
    def program(self) -> Program:
        return self.context.program([self.product])

    def at(self, *point: np.ndarray) -> np.ndarray:
        """A, for arguments with room for an axis of probes."""
        return self.program(*point, self.probes)[0]

    def freed(self, graph: Variable) -> Variable:
        """`graph` with u and the sums moved apart, by the two parts of `step`."""
        copies, start = {self.u: self.u + self.step[: self.size]}, self.size
        for total, shape in self.shapes.items():
            end = start + int(np.prod(shape))
            moved = total + self.step[start:end].reshape(shape)
            copies[total], start = pt.cast(moved, total.type.dtype), end
        return rebuild([graph], copies)[0]


def long_sums(context: Context, graph: Variable, u: Variable, curved: bool) -> LongSums | None:
    """Those that `graph` reads; with `curved`, only those that it reads nonlinearly."""
    size = u.type.shape[0]
    if size < LONG_SUM or not (found := _reductions(graph, u, curved)):
        return None
    schedule = context.trace(found)
    pairs = zip(found, schedule.outputs, strict=True)
    few = {total: value.shape for total, value in pairs if 0 < value.size <= MOST_SUMS}
    if not (few and schedule.tape.static):
        return None
    patterns = dependencies(context.trace(list(few)), [list(context.examples).index(u)])
    shapes, room = {}, MOST_SUMS
    for (total, shape), pattern in zip(few.items(), patterns, strict=True):
        count, read = int(np.prod(shape)), len(pattern.columns())
        longest = 0 if pattern.thin is None else np.diff(pattern.thin.indptr).max()
        if len(pattern.full) + longest >= LONG_SUM and count <= min(room, read / ELEMENTS_PER_SUM):
            shapes[total], room = shape, room - count
    return LongSums(context, shapes, u) if shapes else None


def _reductions(graph: Variable, u: Variable, curved: bool) -> list[Variable]:
    """The sums and matrix products that are affine in u."""
    affine, steps = {u: True}, []
    for node in toposort([graph]):
        varying = [v for v in value_inputs(node) if v in affine]
        if varying and getattr(node.outputs[0].type, "dtype", "").startswith("float"):
            linear = is_linear(node, varying)
            affine |= dict.fromkeys(node.outputs, linear and all(affine[v] for v in varying))
            steps.append((node, varying, linear))
    bent, found = {graph: not curved}, []
    for node, varying, linear in reversed(steps):
        if not (above := [bent[v] for v in node.outputs if v in bent]):
            continue
        if any(above) and affine[node.outputs[0]] and op_name(node) in REDUCING:
            found.append(node.outputs[0])
        bent |= {v: bent.get(v, False) or any(above) or not linear for v in varying}
    return found[::-1]
