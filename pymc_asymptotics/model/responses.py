"""The mean of an observed variable, as a graph of its distribution's arguments."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable
from scipy.special import ndtr

from pymc_asymptotics.graph.compat import mean_of, redrawn
from pymc_asymptotics.graph.rebuild import is_labelled, without_labels
from pymc_asymptotics.model import families
from pymc_asymptotics.model.snapshot import family_of

NODES = 25  # of Gauss and Hermite's rule, on the probit of a truncated variable's quantiles
MOST_COUNTS = 2000  # that are summed over


def plain(rv: Variable) -> Variable:
    """Without labels, or censoring at limits that belong to the fitted rows alone."""
    if is_labelled(rv):
        [rv] = without_labels([rv])
        while not hasattr(rv.owner.op, "ndim_supp"):
            rv = rv.owner.inputs[0]
    if family_of(rv) not in families.CENSORED:
        return rv
    limits = (v.data for v in ancestors(rv.owner.inputs[-2:]) if isinstance(v, pt.TensorConstant))
    return rv.owner.inputs[0] if any(len(np.unique(x)) > 1 for x in limits) else rv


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
    if family == families.CATEGORICAL:
        return inputs[-1] @ pt.arange(inputs[-1].shape[-1])
    if family not in families.TRUNCATED | families.CENSORED:
        return mean_of(rv)
    (lower, upper), censored = inputs[-2:], family in families.CENSORED
    op = inputs[0].owner.op if censored else getattr(rv.owner.op, "base_rv_op", pt.random.normal)
    if not isinstance(op, RandomVariable):
        raise NotImplementedError
    base = redrawn(op, inputs[0].owner.inputs[2:] if censored else inputs[2:-2])
    ndim = max(x.type.ndim for x in (base, lower, upper))
    between = _continuous if base.type.dtype.startswith("float") else _counts
    inside, below, above = between(base, lower, upper, ndim)
    if not censored:
        return inside
    lower, upper = (pt.where(pt.isinf(x), 0, x) for x in (lower, upper))
    return below * lower + above * upper + (1 - below - above) * inside


def _continuous(base: Variable, lower: Variable, upper: Variable, ndim: int) -> list[Variable]:
    """The mean between the limits, and the mass below and above them."""
    low, high = (
        pt.where(pt.isinf(x), x > 0, pt.exp(pm.logcdf(base, pt.where(pt.isinf(x), 1, x))))
        for x in (lower, upper)
    )
    z, weights = np.polynomial.hermite_e.hermegauss(NODES)
    z, weights = z[np.abs(z) < 6].reshape(-1, *[1] * ndim), weights[np.abs(z) < 6]
    levels = pt.clip(low + (high - low) * ndtr(z), 1e-300, 1 - 1e-16)
    values = pt.clip(pm.icdf(base, levels), lower, upper)
    return [pt.tensordot(weights / weights.sum(), values, 1), low, 1 - high]


def _counts(base: Variable, lower: Variable, upper: Variable, ndim: int) -> list[Variable]:
    """The same, from the counts up to the upper limit or, if there is none, the lower."""
    first, last = (
        pt.get_underlying_scalar_constant_value(x, raise_not_constant=False) for x in (lower, upper)
    )
    if isinstance(first, Variable) or isinstance(last, Variable):
        raise NotImplementedError
    if (top := last + 1 if np.isfinite(last) else max(first, 0)) > MOST_COUNTS:
        raise NotImplementedError
    counts = np.arange(int(top)).reshape(-1, *[1] * ndim)
    masses, cut = pt.exp(pm.logp(base, counts)), counts < first
    below, lost = (masses * cut).sum(0), (masses * counts * cut).sum(0)
    if not np.isfinite(last):
        return [(mean(base) - lost) / (1 - below), below, 0 * below]
    inside = (masses * ~cut).sum(0)
    return [(masses * counts * ~cut).sum(0) / inside, below, 1 - below - inside]
