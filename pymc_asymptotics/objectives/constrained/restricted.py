"""An objective on the points that satisfy some equations."""

from dataclasses import dataclass, replace

import numpy as np

from pymc_asymptotics.numerics.budget import Cost
from pymc_asymptotics.numerics.linalg.dense import solve
from pymc_asymptotics.numerics.objective import Derived, Objective, Slice
from pymc_asymptotics.objectives.constrained.equations import Equations

DAMPINGS = (np.ones(1), 0.25 ** np.arange(8))  # the whole step, and then shorter ones all at once
LIFT_SECONDS = 0.02  # to solve for the pivots, at a point where that is hard


@dataclass(frozen=True)
class Restriction:
    """The points near `origin` at which a hypothesis holds.

    The coordinates `pivots` are solved from the independent `equations`, and those that are
    `pinned` stay as they are: on the `boundary` (+1 or -1), or beside one that is.
    """

    equations: Equations
    origin: np.ndarray
    pivots: np.ndarray
    pinned: np.ndarray
    boundary: np.ndarray

    @property
    def free(self) -> np.ndarray:
        return ~self.pinned & ~np.isin(np.arange(len(self.origin)), self.pivots)

    @property
    def rank(self) -> int:
        return int((~self.free).sum())

    def tangent(self, x: np.ndarray) -> np.ndarray:
        """How all coordinates move with each free one."""
        basis, jacobian = np.eye(len(x))[:, self.free], self.equations.jacobian(x)
        basis[self.pivots] = -solve(jacobian[:, self.pivots], jacobian[:, self.free])
        return basis

    def on(self, objective: Objective) -> Slice | Curved:
        tangent = self.tangent(self.origin)
        flat = Slice(objective, self.origin - tangent @ self.origin[self.free], tangent)
        steps = np.random.default_rng(0).normal(size=(3, len(self.origin))) * self.equations.width
        exact = self.equations.values(flat.lift((self.origin + steps)[:, self.free]))
        typical = np.abs(self.equations.jacobian(self.origin)) @ self.equations.width
        return flat if (np.abs(exact) <= 1e-11 * typical).all() else Curved(self, flat)

    def moved_to(self, x: np.ndarray) -> Restriction:
        return replace(self, origin=x)


class Curved(Derived):
    """A function of the free coordinates, with the pivots solved for by Newton's method."""

    def __init__(self, restriction: Restriction, flat: Slice) -> None:
        self.restriction, self.flat, self.parent = restriction, flat, flat.parent
        self.size = flat.size
        self.parent_hessian: np.ndarray | None = None  # at the last point that had one taken

    @property
    def cost(self) -> Cost:
        return replace(self.parent.cost, call=self.parent.cost.call + LIFT_SECONDS)

    def lift(self, z: np.ndarray) -> np.ndarray:
        equations, pivots = self.restriction.equations, self.restriction.pivots
        x, width = self.flat.lift(z), equations.width[pivots]
        residual, size = equations.values(x), np.full((*x.shape[:-1], 1), np.inf)
        going = np.isfinite(residual).all(-1, keepdims=True)
        for _ in range(40):
            if not going.any():
                break
            step = -solve(equations.jacobian(x)[..., pivots], residual[..., None])[..., 0]
            size = np.abs(step / (width + 1e-4 * np.abs(x[..., pivots]))).max(-1, keepdims=True)
            # A vague prior makes `width` long, so go on until the step is small beside the point.
            rough = np.abs(step) > 1e-7 * np.abs(x[..., pivots]) + 1e-13 * width
            going &= (size > 1e-7) | rough.any(-1, keepdims=True)
            for lengths in DAMPINGS:
                trials = np.repeat(x[None], len(lengths), 0)
                trials[..., pivots] += np.multiply.outer(lengths, step)
                new = equations.values(trials)
                enough = (np.square(new).sum(-1) <= 0.99 * np.square(residual).sum(-1))[..., None]
                if (enough.any(0) | ~going).all():
                    break
            chosen = np.where(going, enough.argmax(0), 0)[None]
            x, residual = (np.take_along_axis(each, chosen, 0)[0] for each in (trials, new))
            going &= enough.any(0)
        return np.where(size <= 1e-7, x, np.nan)

    def values(self, z: np.ndarray) -> np.ndarray:
        x = self.lift(z)
        lost = np.isnan(x).any(-1)
        return np.where(
            lost, -np.inf, self.parent.values(np.where(lost[..., None], self.restriction.origin, x))
        )

    def _multipliers(self, x: np.ndarray, gradient: np.ndarray) -> np.ndarray:
        pivots = self.restriction.pivots
        return solve(
            self.restriction.equations.jacobian(x)[..., pivots].mT, gradient[..., pivots, None]
        )[..., 0]

    def gradients(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x = self.lift(z)
        lost = np.isnan(x).any(-1)
        x = np.where(lost[..., None], self.restriction.origin, x)
        values, gradients = self.parent.gradients(x)
        pull = self.restriction.equations.pull(x, self._multipliers(x, gradients))
        gradients = _unless_noise(gradients - pull, 1e-11 * np.abs(pull))
        return np.where(lost, -np.inf, values), gradients[..., self.restriction.free]

    def hessian(self, z: np.ndarray, near: np.ndarray | None = None) -> np.ndarray:
        x = self.lift(z)
        tangent, multipliers = (
            self.restriction.tangent(x),
            self._multipliers(x, self.parent.gradients(x)[1]),
        )
        self.parent_hessian = whole = self.parent.hessian(x, self.parent_hessian)
        moving = ~self.restriction.pinned
        inner, ways = whole[np.ix_(moving, moving)], tangent[moving]
        curvature = self.restriction.equations.curvature(x, multipliers, tangent)
        noise = 1e-6 * np.abs(curvature) + 1e-14 * np.abs(ways).T @ np.abs(inner) @ np.abs(ways)
        return _unless_noise(ways.T @ inner @ ways - curvature, noise)


def _unless_noise(difference: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Along a ridge the two parts cancel, and an ascent would follow what rounding leaves."""
    return np.where(np.abs(difference) <= noise, 0.0, difference)
