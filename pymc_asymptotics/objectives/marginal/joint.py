"""The density of the parameters and the latents together, with nothing integrated out."""

import numpy as np
import pytensor.tensor as pt

from pymc_asymptotics.graph.derivatives import gradients
from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.objective import defined
from pymc_asymptotics.objectives.marginal.marginal import Marginal


class JointDensity:
    """A point is the parameters followed by the latents."""

    def __init__(self, marginal: Marginal) -> None:
        conditional = marginal.conditional
        self._data, self._value = marginal.data, conditional.value
        slopes = gradients(conditional.logp, [conditional.theta, conditional.u])
        self._slopes = conditional.context.program([conditional.logp, *slopes], derivative=True)
        self._alone = conditional.context.program([pt.zeros(()), *slopes], derivative=True)
        self._parameters, self.size = marginal.size, marginal.size + conditional.size
        self.cost = Cost(self._value.seconds, self._slopes.overhead, np.inf)

    def split(self, x: np.ndarray) -> list[np.ndarray]:
        return np.split(x, [self._parameters], -1)

    def values(self, x: np.ndarray) -> np.ndarray:
        return defined(self._value(*self._data, *self.split(x))[0])

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, *slopes = self._slopes(*self._data, *self.split(x))
        return defined(values), np.concatenate(slopes, -1)

    def slopes(self, x: np.ndarray) -> np.ndarray:
        """The gradients without the values."""
        return np.concatenate(self._alone(*self._data, *self.split(x))[1:], -1)
