"""The mean of an observed variable, as a graph of its distribution's arguments."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from pymc_asymptotics.graph.compat import mean_of
from pymc_asymptotics.graph.rebuild import is_labelled, without_labels
from pymc_asymptotics.model import families
from pymc_asymptotics.model.snapshot import family_of

NODES = 25  # of Gauss and Hermite's rule, on the probit of a truncated variable's quantiles
MOST_COUNTS = 2000  # that are summed over


def plain(rv: Variable) -> Variable:
    """Without labels or censoring: a prediction is of the value, and not of what is recorded."""
    if is_labelled(rv):
        [rv] = without_labels([rv])
        while not hasattr(rv.owner.op, "ndim_supp"):
            rv = rv.owner.inputs[0]
    return plain(rv.owner.inputs[0]) if family_of(rv) in families.CENSORED else rv


def mean(rv: Variable) -> Variable:
    """It has the arguments' shape, and not the data's. NotImplementedError if none is known."""
    family, inputs = family_of(rv), rv.owner.inputs
    if family in {*families.MIXTURES, families.HURDLE}:
        _, weights, *components = inputs
        event = components[0].owner.op.ndim_supp
        if len(components) == 1:
            return (pt.shape_padright(weights, event) * mean(components[0])).sum(-1 - event)
        return sum(
            pt.shape_padright(weights[..., k], event) * mean(x) for k, x in enumerate(components)
        )
    if family in families.TRUNCATED:
        base = getattr(rv.owner.op, "base_rv_op", pt.random.normal)
        if not isinstance(base, RandomVariable):
            raise NotImplementedError
        return _truncated(base, inputs[2:-2], *inputs[-2:])
    return mean_of(rv)


def _truncated(
    op: RandomVariable, arguments: list[Variable], lower: Variable, upper: Variable
) -> Variable:
    ndim = max(x.type.ndim for x in (*arguments, lower, upper))
    base = op(*arguments)
    if base.type.dtype.startswith("float"):
        z, weights = np.polynomial.hermite_e.hermegauss(NODES)
        low, high = (pt.exp(pm.logcdf(base, x)) for x in (lower, upper))
        low, high = pt.where(pt.isinf(lower), 0, low), pt.where(pt.isinf(upper), 1, high)
        kept = np.abs(z) < 6
        levels = low + (high - low) * pm.math.invprobit(z[kept].reshape(-1, *[1] * ndim))
        return pt.tensordot(weights[kept] / weights[kept].sum(), pm.icdf(base, levels), 1)
    first, last = (
        pt.get_underlying_scalar_constant_value(x, raise_not_constant=False) for x in (lower, upper)
    )
    if isinstance(first, Variable) or isinstance(last, Variable):
        raise NotImplementedError
    # The counts that are allowed if they are few, and otherwise those that are cut off.
    bounded = last < MOST_COUNTS
    if not bounded and (np.isfinite(last) or first > MOST_COUNTS):
        raise NotImplementedError
    counts = np.arange(max(first, 0), last + 1) if bounded else np.arange(max(first, 0))
    counts = counts.astype(int).reshape(-1, *[1] * ndim)
    masses = pt.exp(pm.logp(base, counts))
    part, mass = (counts * masses).sum(0), masses.sum(0)
    return part / mass if bounded else (mean(base) - part) / (1 - mass)
