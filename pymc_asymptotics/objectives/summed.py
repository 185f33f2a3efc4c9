"""The objective with discrete latent variables summed out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logsumexp, softmax

from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.differences import hessian_from_gradients, widths
from pymc_asymptotics.numerics.objective import Derived, Objective


class Summed(Derived):
    """`parent` takes the discrete variables as its data; `states` lists all their joint values."""

    def __init__(
        self, parent: Objective, states: Sequence[np.ndarray], logarithmic: np.ndarray
    ) -> None:
        self.parent, self.states, self.size = parent, states, parent.size
        self.logarithmic = logarithmic

    @property
    def cost(self) -> Cost:
        each, count = self.parent.cost, len(self.states[0])
        return replace(each, value=count * each.value, hessian=6 * self.size * count * each.value)

    def _at_every_state(self, x: np.ndarray) -> tuple[Objective, np.ndarray]:
        points = np.broadcast_to(x[..., None, :], (*x.shape[:-1], len(self.states[0]), self.size))
        return self.parent.with_data(*self.states), points

    def by_state(self, x: np.ndarray) -> np.ndarray:
        objective, points = self._at_every_state(x)
        return objective.values(points)

    def values(self, x: np.ndarray) -> np.ndarray:
        return logsumexp(self.by_state(x), -1)

    def gradients(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        objective, points = self._at_every_state(x)
        values, gradients = objective.gradients(points)
        shares = softmax(values, -1)[..., None]
        return logsumexp(values, -1), np.where(shares > 0, shares * gradients, 0).sum(-2)

    def hessian(self, x: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        near = -np.diag(widths(self.values, x, 0.5) ** -2.0) if near is None else near
        return hessian_from_gradients(
            lambda x: self.gradients(x)[1], x, near, self.logarithmic, 1e-4
        )
