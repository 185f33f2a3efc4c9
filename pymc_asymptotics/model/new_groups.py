"""The effects of a group that has not been seen: their centre, and their whole distribution."""

from collections.abc import Callable

import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import redrawn
from pymc_asymptotics.graph.rebuild import generators, rebuild
from pymc_asymptotics.model import families
from pymc_asymptotics.model.snapshot import family_of


def centre(rv: Variable) -> Variable:
    """The mean, but a log-normal's median, so that it agrees with `exp` of a normal."""
    if family_of(rv) == "LogNormal":
        _, size, *arguments = rv.owner.inputs
        return pt.exp(support_point(redrawn(pt.random.normal, arguments, size)))
    return support_point(rv)


def from_normals(graph: Variable, normals: Callable[[Variable], Variable]) -> Variable:
    """The same distribution as a function of standard normals, or NotImplementedError.

    `normals(rv)` gives new ones in the shape of `rv`.
    """
    copies: dict[Variable, Variable] = {}
    for node in toposort([graph]):
        if hasattr(node.op, "ndim_supp"):
            own = node.clone_with_new_inputs(rebuild(node.inputs, copies)).default_output()
            copies[node.default_output()] = _one(own, normals)
    [result] = rebuild([graph], copies)
    if generators([result]):
        raise NotImplementedError
    return result


def _one(rv: Variable, normals: Callable[[Variable], Variable]) -> Variable:
    node, family = rv.owner, family_of(rv)
    if family in families.NORMAL:
        (location, scale), z = node.inputs[-2:], normals(rv)
        if family == families.MV_NORMAL:
            return location + (pt.linalg.cholesky(scale, lower=True) * z[..., None, :]).sum(-1)
        return location + scale * z if family == "Normal" else pt.exp(location + scale * z)
    if isinstance(node.op, OpFromGraph) and node.op.ndim_supp:  # a random walk or a zero sum
        inputs = dict(zip(node.op.inner_inputs, node.inputs, strict=True))
        return from_normals(rebuild(node.op.inner_outputs, inputs)[rv.index], normals)
    return pm.icdf(rv, pm.math.invprobit(normals(rv)), warn_rvs=False)
