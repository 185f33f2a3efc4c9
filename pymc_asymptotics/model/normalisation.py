"""The normalising terms that PyMC leaves out, which a sampler can do without."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from scipy import sparse

from pymc_asymptotics.errors import warn
from pymc_asymptotics.graph.evaluate.draws import stream
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.neighbours import Edges
from pymc_asymptotics.model import families

if TYPE_CHECKING:
    from pymc_asymptotics.model.snapshot import Snapshot

ORDER_DRAWS = 20_000  # of each element, which gives the log of the mass to about 0.01


def normalised(snapshot: Snapshot, name: str, term: Variable) -> Variable:
    """A variable's log-density, completed if PyMC's does not integrate to one."""
    whole = snapshot.unmasked(name).owner
    family = type(whole.op).__name__.removesuffix("RV")
    if family == "CAR":
        links = snapshot.in_values(whole.inputs)[-4]
        degrees = links.sum(axis=links.type.ndim - 1)  # a sparse sum takes no negative axis
        return term + pt.log(degrees / (2 * np.pi)).sum() / 2
    if family == "ICAR":
        links, sigma, _ = snapshot.in_values(whole.inputs)[-3:]
        [matrix] = evaluate([links], snapshot.data)
        rank, constant = intrinsic_constant(Edges().read(matrix)[:2], matrix.shape[-1])
        return term + constant - rank * log_scale(snapshot, name, sigma)
    return term


def intrinsic_constant(ends: Sequence[np.ndarray], size: int) -> tuple[int, float]:
    """The rank of the precision, and the constant at unit scale (Rue and Held 2005, section 3.2).

    By Kirchhoff's theorem, the product of a connected graph's non-zero eigenvalues is its size
    times the determinant left by dropping one node.
    """
    from scipy.sparse import csgraph, linalg

    graph = sparse.csr_array((np.ones(len(ends[0])), tuple(ends)), (size, size))
    graph = graph + graph.T
    islands = csgraph.connected_components(graph)[1]
    _, roots, sizes = np.unique(islands, return_index=True, return_counts=True)
    kept = np.delete(np.arange(size), roots)
    minor = csgraph.laplacian(graph).tocsc()[kept][:, kept]
    pivots = linalg.splu(minor).U.diagonal() if len(kept) else np.ones(0)
    # PyMC's last factor is a density for the sum, which is sqrt(n) times a unit coordinate.
    logs = np.log(np.abs(pivots) / (2 * np.pi)).sum() + np.log(sizes).sum() + np.log(size)
    return len(kept), float(logs / 2)


def log_scale(snapshot: Snapshot, name: str, sigma: Variable) -> Any:
    """Zero if a potential on the scale alone may already be the missing term."""
    free = {snapshot.values[each] for each in snapshot.free}
    if sources := free.intersection(ancestors([sigma])):
        read = (free.intersection(ancestors([graph])) for graph in snapshot.potentials.values())
        if any(own and own <= sources for own in read):
            warn(
                f"PyMC's ICAR density for {name!r} lacks -(n - 1) log(sigma), and a potential on "
                "that scale is taken to supply it. If none does, write `sigma * pm.ICAR(name, W)`."
            )
            return 0.0
        warn(
            f"PyMC's ICAR density for {name!r} lacks -(n - 1) log(sigma). It has been added, so "
            "results differ from `pm.sample`'s. Write `sigma * pm.ICAR(name, W)` instead."
        )
    return pt.log(sigma.astype("float64"))


def log_prior_mass(snapshot: Snapshot) -> float:
    """An ordered transform keeps part of a prior, which PyMC does not rescale. NaN if unknown."""
    total = 0.0
    for name, transform in snapshot.transforms.items():
        for each in getattr(transform, "transform_list", [transform]):
            if getattr(each, "name", "") == families.ORDERED:
                total += _log_ordered_mass(snapshot, name, each)
    return total


def _log_ordered_mass(snapshot: Snapshot, name: str, order: Any) -> float:
    rv, (*rows, length) = snapshot.free[name], snapshot.shapes[name]
    if getattr(rv.owner.op, "ndim_supp", None) != 0:
        return np.nan
    positive = getattr(order, "positive", False)
    if hasattr(rv.owner.op, "dist_params") and not positive:
        parameters = rv.owner.op.dist_params(rv.owner)
        if all(all(x.type.broadcastable[-1:]) for x in parameters):  # every order is as likely
            return -math.prod(rows) * math.lgamma(length + 1)
    if not set(snapshot.free.values()).isdisjoint(ancestors(rv.owner.inputs)):
        return np.nan
    try:
        [draws] = snapshot.sampler({}, [rv])(stream(np.random.default_rng(0), ORDER_DRAWS))
    except NotImplementedError:
        return np.nan
    draws = np.sort(draws.reshape(ORDER_DRAWS, -1, length).transpose(1, 2, 0))
    draws = draws if getattr(order, "ascending", True) else draws[:, ::-1]
    return sum(_log_share_ascending(row, 0 if positive else -np.inf) for row in draws)


def _log_share_ascending(draws: np.ndarray, lowest: float) -> float:
    """Among all ways of taking one of each element's sorted draws."""
    previous, weights = np.array([lowest]), np.ones(1)
    for own in draws:
        below = np.r_[0, weights.cumsum()][np.searchsorted(previous, own)]
        previous, weights = own, below / len(own)
    return math.log(weights.sum()) if weights.any() else np.nan
