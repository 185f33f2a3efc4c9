"""Quantities integrated over independent standard normals."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.derivatives import NoDerivativeError
from pymc_asymptotics.graph.sparsity.curvature import SparseJacobian, TooDenseError
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.sampling.proposal import balanced_normal
from pymc_asymptotics.objectives.outputs import Outputs

ORDERS = 1, 31, 17, 11, 7  # of Gauss and Hermite's rule, by the normals that one element reads
DRAWS = 512, 8192  # where it reads more
SECONDS = 0.05  # estimated, for one average
FAR, HEAVY = 6.0, 0.01  # sds out, and a share from there that shows an average to be infinite
AT_ONCE = 2**21


def _rule(count: int, each: float) -> tuple[np.ndarray, np.ndarray]:
    if count >= len(ORDERS):
        z = balanced_normal(np.random.default_rng(0), afford(SECONDS, each, *DRAWS) // 2, count)
        return np.vstack([z, -z]), np.full(2 * len(z), 0.5 / len(z))
    order = max(
        min(ORDERS[count], int((SECONDS / each) ** (1 / max(count, 1)))), 15 // max(count, 1) + 2
    )
    nodes, weights = np.polynomial.hermite_e.hermegauss(order)
    at = np.array([*itertools.product(range(order), repeat=count)], int)
    weights = weights[at].prod(1) / weights.sum() ** count
    return nodes[at][weights > 1e-12], weights[weights > 1e-12]


class Averaged(Outputs):
    """`inner` reads the normals `z` before the parameters, and `then` is a function of its mean.

    Normals that no element reads together share their nodes, so a random intercept takes a rule in
    one dimension however many groups there are.
    """

    def __init__(self, inner: Outputs, z: Variable, then: Outputs | None = None) -> None:
        self.inner, self.then, self.wrt = inner, then, inner.wrt
        self.graphs, self.shapes = (then or inner).graphs, (then or inner).shapes
        try:
            self._colours = SparseJacobian(
                inner.context, [*inner.graphs.values()], z
            ).probes.vectors
        except NoDerivativeError, TooDenseError:
            self._colours = np.eye(z.type.shape[0])
        self._nodes, self._weights = _rule(len(self._colours), inner.program.seconds + 1e-9)
        self._height = max(span.stop for span in inner.spans.values())

    def _pieces(self, batch: tuple[int, ...]) -> Iterator[slice]:
        size = max(self._height, self._colours.shape[1])
        step = max(AT_ONCE // (int(np.prod(batch)) * size + 1), 1)
        return (slice(at, at + step) for at in range(0, len(self._weights), step))

    def _mean(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        batch: tuple[int, ...],
        weights: np.ndarray,
    ) -> np.ndarray:
        terms = (
            weights[at] @ function(self._nodes[at] @ self._colours) for at in self._pieces(batch)
        )
        return sum(terms, np.zeros(()))

    def _means(self, x: np.ndarray) -> np.ndarray:
        return self._mean(
            lambda z: self.inner.flat(z, x[..., None, :]), x.shape[:-1], self._weights
        )

    def is_finite(self, x: np.ndarray) -> bool:
        """A heavy-tailed effect under a log link has no mean, and no rule would show it."""
        far = np.linalg.norm(self._nodes, np.inf, axis=1) > FAR if self._nodes.size else False
        weights = np.array([self._weights, self._weights * far])
        terms = (
            weights[:, at] @ np.abs(self.inner.flat(self._nodes[at] @ self._colours, x))
            for at in self._pieces(())
        )
        whole, part = sum(terms, np.zeros((2, 1)))
        return bool(np.isfinite(whole).all() and (part <= HEAVY * whole).all())

    def flat(self, *arguments: np.ndarray) -> np.ndarray:
        means = self._means(*arguments)
        return self.then.flat(means) if self.then else means

    def slopes(self, arguments: tuple[np.ndarray, ...], *directions: np.ndarray) -> np.ndarray:
        [x], [ways] = arguments, directions
        changes = self._mean(
            lambda z: self.inner.slopes((z, x[..., None, :]), ways[..., None, :]),
            np.broadcast_shapes(x.shape[:-1], ways.shape[:-1]),
            self._weights,
        )
        return self.then.slopes((self._means(x),), changes) if self.then else changes
