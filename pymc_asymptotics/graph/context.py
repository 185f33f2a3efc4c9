"""The inputs, data and backend that all programs built on one graph share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.evaluate.program import Backend, Program
from pymc_asymptotics.graph.evaluate.schedule import Schedule
from pymc_asymptotics.graph.evaluate.trace import Fixed, trace


def vector(size: int, name: str | None = None) -> Variable:
    return pt.tensor(name, shape=(size,), dtype="float64")


@dataclass(frozen=True)
class Context:
    """`examples` are the run-time inputs, in order, each with a value it might take."""

    examples: Mapping[Variable, Any]
    fixed: Mapping[Variable, Any]
    backend: Backend = "numpy"

    def __post_init__(self) -> None:
        if not isinstance(self.fixed, Fixed):
            object.__setattr__(self, "fixed", Fixed(self.fixed))

    def program(self, outputs: Sequence[Variable], derivative: bool = False) -> Program:
        return Program(self.examples, outputs, self.fixed, self.backend, derivative)

    def trace(self, outputs: Sequence[Variable]) -> Schedule:
        return trace(self.examples, outputs, self.fixed)

    def taking(self, *vectors: Variable) -> Context:
        """With more inputs, of static shape, after the others."""
        extra = {variable: np.ones(variable.type.shape) for variable in vectors}
        return replace(self, examples={**self.examples, **extra})

    def fixing(self, values: Mapping[Variable, Any]) -> Context:
        if not values:
            return self
        examples = {variable: x for variable, x in self.examples.items() if variable not in values}
        return replace(self, examples=examples, fixed={**self.fixed, **values})
