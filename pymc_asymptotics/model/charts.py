"""Coordinates for the parameter space.

Posteriors use PyMC's own transforms. Maxima can lie on an edge, so they use a chart in which every
edge is one coordinate going to infinity.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval, _default_transform
from pytensor.graph.basic import Variable

from pymc_asymptotics.errors import OptionError
from pymc_asymptotics.graph.rebuild import is_labelled
from pymc_asymptotics.model.snapshot import Snapshot

type Chart = dict[str, Any]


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


class Stretched:
    """A transform that nears its edges as a power, made to near them exponentially."""

    def __init__(self, inner: Any) -> None:
        self.inner, self.name = inner, inner.name

    def forward(self, value: Variable, *inputs: Variable) -> Variable:
        return pt.arcsinh(self.inner.forward(value, *inputs))

    def backward(self, value: Variable, *inputs: Variable) -> Variable:
        return self.inner.backward(pt.sinh(value), *inputs)


def support_transform(snapshot: Snapshot, name: str) -> Any:
    """The variable's transform; its distribution's default if the user switched that off."""
    rv = snapshot.free[name]
    return snapshot.transforms[name] or _default_transform(rv.owner.op, rv)


def posterior_chart(snapshot: Snapshot, latent: Sequence[str]) -> Chart:
    return snapshot.transforms | {name: support_transform(snapshot, name) for name in latent}


def edge_chart(snapshot: Snapshot, latent: Sequence[str]) -> Chart:
    chart = {name: support_transform(snapshot, name) for name in snapshot.free}
    for name, transform in chart.items():
        if name not in latent and not is_labelled(snapshot.free[name]):
            if type(transform).__name__ == "SimplexTransform":
                chart[name] = StickBreaking()
            elif type(transform).__name__ == "CholeskyCorrTransform":
                chart[name] = Stretched(transform)
    return chart


def bounded(chart: Chart, bounds: Mapping[str, Any], parameters: Sequence[str]) -> Chart:
    """The chart with some variables' ranges replaced."""
    chart = dict(chart)
    for name, pair in bounds.items():
        if name not in parameters:
            raise OptionError(f"`bounds` names {name!r}; the parameters are {list(parameters)}.")
        try:
            lower, upper = pair
            lower = -np.inf if lower is None else float(lower)
            upper = np.inf if upper is None else float(upper)
        except (TypeError, ValueError):
            lower = upper = np.nan
        if not lower < upper:
            raise OptionError(f"`bounds[{name!r}]` must be two numbers, lower < upper: {pair!r}.")
        chart[name] = Interval(lower, upper) if np.isfinite([lower, upper]).any() else None
    return chart
