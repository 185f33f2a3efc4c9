"""A log-density of the parameters alone, with exact derivatives wherever its Ops have them."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.constraints import slacks
from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import NoDerivativeError, flatten, gradient, inner
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.sparsity.curvature import Curvature, TooDenseError
from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.differences import (
    gradient_from_values,
    hessian_from_gradients,
    widths,
)
from pymc_asymptotics.numerics.objective import Objective, defined
from pymc_asymptotics.objectives.hessians import CutHessian, ProbedHessian

WORTH_CUTTING = 0.004  # seconds a Hessian, beyond which analysing the graph pays


class Programs:
    """What is built from one graph, each on first use."""

    def __init__(self, context: Context, logp: Variable, wrt: Variable) -> None:
        self.context, self.logp, self.wrt = context, logp, wrt

    @cached_property
    def value(self) -> Program:
        return self.context.program([self.logp])

    @cached_property
    def slope(self) -> Variable | None:
        try:
            return gradient(self.logp, self.wrt)
        except NoDerivativeError:
            return None

    @cached_property
    def gradient(self) -> Program | None:
        if self.slope is None:
            return None
        return self.context.program([self.logp, self.slope], derivative=True)

    @cached_property
    def hessian(self) -> CutHessian | ProbedHessian | None:
        if self.gradient is None:
            return None
        size = self.wrt.type.shape[0]
        try:
            if size > 4 and size * self.gradient.seconds > WORTH_CUTTING:
                try:
                    curvature = Curvature(self.context, self.logp, self.wrt, cutting=True)
                    if 2 * curvature.probes.count < size:
                        return CutHessian(curvature, self.logp)
                except TooDenseError:
                    pass
            return ProbedHessian(self.context, self.logp, self.slope, self.wrt)
        except NoDerivativeError:
            return None

    @cached_property
    def barrier(self) -> tuple[Program, Programs] | None:
        """The slacks of its inequalities, and its sum with their logs under weights given first."""
        if self.slope is None or not (found := slacks(self.logp, self.wrt)):
            return None
        slack = self.context.program([flat := flatten(found)])
        weights = vector(len(slack(*self.context.examples.values())[0]))
        *data, last = self.context.examples.items()
        examples = dict([*data, (weights, np.zeros(weights.type.shape)), last])
        logs = pt.log(pt.abs(pt.switch(weights > 0, flat, 1)))
        return slack, Programs(
            replace(self.context, examples=examples), self.logp + inner(weights, logs), self.wrt
        )


class LogDensity(Objective):
    """The objective. `data` are the values of the context's inputs that precede the parameters."""

    def __init__(self, context: Context, logp: Variable, wrt: Variable, logarithmic: np.ndarray):
        self.programs, self.logarithmic = Programs(context, logp, wrt), logarithmic
        self.size: int = wrt.type.shape[0]
        self.data: tuple[np.ndarray, ...] = tuple(context.examples.values())[:-1]
        self._width: np.ndarray | None = None
        self._last: tuple[object, bytes, list[np.ndarray]] = None, b"", []

    def with_barrier(self, x: np.ndarray, weight: float) -> Self | None:
        if self.programs.barrier is None:
            return None
        slack, programs = self.programs.barrier
        [gaps] = slack(*self.data, x)
        return self._with(
            programs=programs, data=(*self.data, weight * (np.isfinite(gaps) & (gaps != 0)))
        )

    def in_context(self, context: Context) -> Self:
        """Traced again with other constants, but not differentiated again."""
        programs = Programs(context, self.programs.logp, self.programs.wrt)
        programs.slope = self.programs.slope
        return self._with(programs=programs, data=(), _last=(None, b"", []))

    @property
    def exact(self) -> bool:  # type: ignore[override]
        return self.programs.hessian is not None

    @property
    def cost(self) -> Cost:
        value, hessian = self.programs.value, self.programs.hessian
        seconds = hessian.seconds if hessian else 6 * self.size * value.seconds + value.overhead
        return Cost(value.seconds + 1e-8, 3 * value.overhead + 1e-5, seconds)

    def values(self, x: np.ndarray) -> np.ndarray:
        return defined(self.programs.value(*self.data, x)[0])

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if (program := self.programs.gradient) is not None:
            # An ascent begins at the point that has just been checked.
            data, point, found = self._last
            if data is not self.data or x.ndim > 1 or point != x.tobytes():
                found = program(*self.data, x)
                if x.ndim == 1:
                    self._last = self.data, x.tobytes(), found
            return defined(found[0]), found[1].copy() if x.ndim == 1 else found[1]
        if self._width is None:
            original = self.with_data(*tuple(self.programs.context.examples.values())[:-1])
            self._width = widths(original.values, x.reshape(-1, self.size)[0], 0.5)
        return self.values(x), gradient_from_values(self.values, x, 1e-4 * self._width)

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        if (exact := self.programs.hessian) is not None:
            return exact(self.data, x)
        if near is None or self.programs.gradient is None:
            width = widths(self.values, x, 0.5, self._width)
            self._width = np.where(self.logarithmic, np.minimum(width, 3), width)
            near = -np.diag(self._width**-2.0) if near is None else near
        step = 1e-2 if self.programs.gradient is None else 1e-4
        return hessian_from_gradients(
            lambda x: self.gradients(x)[1], x, near, self.logarithmic, step
        )
