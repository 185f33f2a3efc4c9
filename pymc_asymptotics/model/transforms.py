"""Coordinates for the parameter space.

Posteriors use PyMC's own transforms. Maxima can lie on an edge, so they use a chart in which every
edge is one coordinate going to infinity.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, log
from pytensor.graph.basic import Variable

from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.graph.rebuild import is_labelled
from pymc_asymptotics.model import families
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.model.structure import Structure

type Transforms = dict[str, Any]

LONGEST_NON_CENTRED = 10  # a dense factor in the transform costs the square of this for each row


class StickBreaking:
    """A simplex whose cell k is empty when coordinate k is -inf, and its last at +inf."""

    name = "stick"

    def forward(self, value: Variable, *_: Variable) -> Variable:
        remaining = pt.cumsum(value[..., ::-1], axis=-1)[..., ::-1]
        return pt.log(value[..., :-1]) - pt.log(remaining[..., 1:])

    def backward(self, value: Variable, *_: Variable) -> Variable:
        zero = pt.zeros_like(value[..., :1])
        taken = pt.concatenate([-pt.softplus(-value), zero], axis=-1)
        return pt.exp(taken + pt.concatenate([zero, -pt.cumsum(pt.softplus(value), -1)], axis=-1))


class Outward:
    """Ordered values by their gaps from an inner one, so that either end can go to infinity."""

    name = families.ORDERED

    def __init__(self, anchor: int) -> None:
        self.anchor = anchor

    def forward(self, value: Variable, *_: Variable) -> Variable:
        gaps, k = pt.log(pt.diff(value)), self.anchor
        return pt.concatenate([gaps[:k], value[k : k + 1], gaps[k:]])

    def backward(self, value: Variable, *_: Variable) -> Variable:
        k = self.anchor
        below, above = pt.cumsum(pt.exp(value[:k][::-1]))[::-1], pt.cumsum(pt.exp(value[k + 1 :]))
        return value[k] + pt.concatenate([-below, pt.zeros(1), above])


class Stretched:
    """A transform that nears its edges as a power, made to near them exponentially."""

    name = families.CHOLESKY_CORR

    def __init__(self, inner: Any) -> None:
        self.inner = inner

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.arcsinh(self.inner.forward(value, *inputs))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self.inner.backward(pt.sinh(value), *inputs)


class NonCentred:
    """Normal effects as mean + scale * z. The integral is the same, and stays exact at scale 0."""

    name = "noncentred"

    def __init__(self, multivariate: bool) -> None:
        self.multivariate = multivariate

    def forward(self, value: Variable, *_: Variable) -> Variable:
        return pt.zeros_like(value)  # only used for the start, and the prior mean is a good one

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        mean, scale = inputs[-2:]
        if self.multivariate:
            return mean + (pt.linalg.cholesky(scale, lower=True) * value[..., None, :]).sum(-1)
        return mean + scale * value

    def log_density(self, value: Variable, *_: Variable) -> Variable:
        return -(value**2 + np.log(2 * np.pi)) / 2


class Standardised(NonCentred):
    """The same for another family with a location and a scale."""

    def __init__(self, family: str) -> None:
        super().__init__(multivariate=False)
        self.family = family

    def log_density(self, value: Variable, *inputs: Variable) -> Variable:
        return getattr(pm, self.family).logp(value, *inputs[2:-2], pt.zeros(()), pt.ones(()))


class Polar:
    """A packed Cholesky factor, each row by its log length and its direction.

    In PyMC's coordinates a row that may well be short is a funnel, and often has no mode.
    """

    name = "polar"

    def __init__(self, size: int) -> None:
        rows, columns = np.tril_indices(int(np.sqrt(2 * size)))
        self.diagonal = rows == columns
        self.pivot = np.flatnonzero(self.diagonal)[rows]
        self.same_row = (rows[:, None] == rows).astype(float)

    def forward(self, value: Variable, *_: Variable) -> Variable:
        lengths = pt.log(value**2 @ self.same_row) / 2
        return pt.where(self.diagonal, lengths, pt.arcsinh(value / value[..., self.pivot]))

    def _parts(self, value: Variable) -> tuple[Variable, Variable]:
        """Each element over its row's diagonal one, and the log of that."""
        ratios = pt.sinh(value * ~self.diagonal) + self.diagonal
        return ratios, value[..., self.pivot] - pt.log(ratios**2 @ self.same_row) / 2

    def backward(self, value: Variable, *_: Variable) -> Variable:
        ratios, log_pivots = self._parts(value)
        return ratios * pt.exp(log_pivots)

    def log_jac_det(self, value: Variable, *_: Variable) -> Variable:
        return (self._parts(value)[1] + pt.log(pt.cosh(value * ~self.diagonal))).sum(-1)


def posterior_transforms(snapshot: Snapshot, latent: Sequence[str]) -> Transforms:
    return snapshot.transforms | {name: snapshot.support_transform(name) for name in latent}


def polar_factors(snapshot: Snapshot, parameters: Iterable[str]) -> Transforms:
    return {
        name: Polar(snapshot.shapes[name][-1])
        for name in parameters
        if getattr(snapshot.transforms[name], "name", None) == families.CHOLESKY_PACKED
    }


def boundary_transforms(structure: Structure, latent: Sequence[str]) -> Transforms:
    snapshot = structure.snapshot
    transforms = {name: snapshot.support_transform(name) for name in snapshot.free}
    for name in latent:
        family, shape = snapshot.family(name), snapshot.shapes[name]
        multivariate = family == families.MV_NORMAL and shape[-1] <= LONGEST_NON_CENTRED
        other = family in ("StudentT", "Cauchy", "Logistic")
        if (family == "Normal" or multivariate or other) and transforms[name] is None:
            sources = structure.sources(structure.arguments[name][-1:])
            if sources and sources.isdisjoint(latent) and not is_labelled(snapshot.free[name]):
                transforms[name] = Standardised(family) if other else NonCentred(multivariate)
    for name, transform in transforms.items():
        if name not in latent and not is_labelled(snapshot.free[name]):
            match getattr(transform, "name", ""):
                case families.SIMPLEX:
                    transforms[name] = StickBreaking()
                case families.CHOLESKY_CORR:
                    transforms[name] = Stretched(transform)
                case families.SOFTPLUS:  # linear when large, so tied to a unit
                    transforms[name] = log
                case families.ORDERED:
                    transforms[name] = _cutpoints(structure, name) or transform
    return transforms


def _cutpoints(structure: Structure, name: str) -> Outward | None:
    """For the cutpoints of a rating whose lowest level nobody gave."""
    snapshot = structure.snapshot
    for child in structure.children(name) if len(snapshot.shapes[name]) == 1 else ():
        y = snapshot.observations.get(child, np.zeros(1))
        if y.size and 0 < y.min() < snapshot.size(name) and snapshot.is_discrete(child):
            return Outward(int(y.min()))
    return None


def bounded(
    transforms: Transforms, bounds: Mapping[str, Any], parameters: Sequence[str]
) -> Transforms:
    """The chart with some variables' ranges replaced."""
    transforms = dict(transforms)
    for name, pair in bounds.items():
        if name not in parameters:
            raise OptionError(f"`bounds` names {name!r}; the parameters are {list(parameters)}.")
        try:
            lower, upper = pair
            lower = -np.inf if lower is None else float(lower)
            upper = np.inf if upper is None else float(upper)
        except TypeError, ValueError:
            lower = upper = np.nan
        if not lower < upper:
            raise OptionError(f"`bounds[{name!r}]` must be two numbers, lower < upper: {pair!r}.")
        transforms[name] = Interval(lower, upper) if np.isfinite([lower, upper]).any() else None
    return transforms
