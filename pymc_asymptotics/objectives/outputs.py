"""Array-valued functions of the parameters, with their directional derivatives."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import NoDerivativeError, directional, flatten
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.evaluate.tape import with_leading
from pymc_asymptotics.numerics.differences import along

DIFFERENCE_STEP = 1e-3  # of a direction, which callers make about one standard error long


class Outputs:
    """Named graphs of `wrt`, the last inputs of the context."""

    def __init__(self, context: Context, graphs: Mapping[str, Variable], *wrt: Variable) -> None:
        self.context, self.graphs, self.wrt = context, dict(graphs), wrt
        self.program = context.program(list(graphs.values()))

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        schedule = self.program.schedule
        found: Any = (
            schedule.outputs
            if schedule.tape.static
            else self.program(*self.context.examples.values())
        )
        return {name: value.shape for name, value in zip(self.graphs, found, strict=True)}

    @cached_property
    def spans(self) -> dict[str, slice]:
        sizes = [int(np.prod(shape)) for shape in self.shapes.values()]
        ends = np.cumsum(sizes, dtype=int)
        return {
            n: slice(end - size, end) for n, size, end in zip(self.graphs, sizes, ends, strict=True)
        }

    def __call__(self, *arguments: np.ndarray) -> dict[str, np.ndarray]:
        return dict(zip(self.graphs, self.program(*arguments), strict=True))

    def flat(self, *arguments: np.ndarray) -> np.ndarray:
        """All elements along one last axis."""
        pairs = zip(self.program(*arguments), self.shapes.values(), strict=True)
        parts = [x.reshape(*x.shape[: x.ndim - len(s)], int(np.prod(s))) for x, s in pairs]
        if not parts:
            return np.zeros((*np.shape(arguments[-1])[:-1], 0))
        return np.concatenate(parts, -1, dtype=float)

    def split(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        return {
            n: flat[..., at].reshape(flat.shape[:-1] + self.shapes[n])
            for n, at in self.spans.items()
        }

    @cached_property
    def _tangent(self) -> Program | None:
        output = flatten(list(self.graphs.values()))
        directions = [vector(wrt.type.shape[0]) for wrt in self.wrt]
        try:
            change = directional(output, dict(zip(self.wrt, directions, strict=True)))
        except NoDerivativeError:
            return None
        outputs = [output[:0], change]
        return self.context.taking(*directions).program(outputs, derivative=True)

    def slopes(self, arguments: tuple[np.ndarray, ...], *directions: np.ndarray) -> np.ndarray:
        """The change in `flat` along each row of `directions`, one array for each of `wrt`."""
        if self._tangent is not None:
            return self._tangent(*arguments, *directions)[1]
        data, points = arguments[: -len(self.wrt)], arguments[-len(self.wrt) :]
        ends = np.cumsum([x.shape[-1] for x in points])[:-1]
        x, ways = _joined(points), _joined(directions)
        return along(lambda x: self.flat(*data, *np.split(x, ends, -1)), x, ways, DIFFERENCE_STEP)


def _joined(parts: tuple[np.ndarray, ...]) -> np.ndarray:
    return np.concatenate(with_leading(parts, [1] * len(parts)), -1)
