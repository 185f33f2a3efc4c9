"""Trends written with `cumsum`: dense in their innovations, and banded in the running sums."""

from collections.abc import Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.rebuild import is_labelled
from pymc_asymptotics.graph.telescoping import Steps, summands, summed_axis
from pymc_asymptotics.model.structure import Structure
from pymc_asymptotics.model.transforms import NonCentred, Transforms

SHORTEST_TREND = 30  # steps, below which a dense factor costs no more than a banded one
WORST_CONDITION = 1e13  # of the sums' prior precision, about length ** (2 * order)


class RunningSum:
    """Innovations by their cumulative sum, taken `order` times. The Jacobian is one.

    A scale stays outside of the sum, so the integral stays exact where that is 0.
    """

    name = "running"

    def __init__(self, inner: NonCentred | None, axis: int, order: int) -> None:
        self.inner, self.axis, self.order = inner, axis, order

    def _steps(self, value: Variable) -> Variable:
        for _ in range(self.order):
            value = Steps(self.axis)(value)
        return value

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        value = self.inner.forward(value, *inputs) if self.inner else value
        for _ in range(self.order):
            value = pt.cumsum(value, self.axis)
        return value

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        steps = self._steps(value)
        return self.inner.backward(steps, *inputs) if self.inner else steps

    @property
    def log_density(self) -> Any:
        """In place of the variable's own, if `inner` has one."""
        inner = self.inner
        return inner and (lambda value, *inputs: inner.log_density(self._steps(value), *inputs))


def running_sums(structure: Structure, latent: Sequence[str], transforms: Transforms) -> Transforms:
    """For the normal latents that the model sums. Others may have a mode for each innovation."""
    snapshot, found = structure.snapshot, dict[str, tuple[int, int]]()
    for node in structure.nodes if latent else ():
        if (axis := summed_axis(node)) is not None:
            for summand, order in summands(node.inputs[0], axis):
                if (name := structure.names.get(summand, "")) in latent:
                    found[name] = max(found.get(name, (0, 0)), (order, axis))
    return {
        name: RunningSum(transforms[name], axis, order)
        for name, (order, axis) in found.items()
        if snapshot.family(name) == "Normal"
        and not is_labelled(snapshot.free[name])
        and (transforms[name] is None or type(transforms[name]) is NonCentred)
        and SHORTEST_TREND <= snapshot.shapes[name][axis] <= WORST_CONDITION ** (0.5 / order)
    }
