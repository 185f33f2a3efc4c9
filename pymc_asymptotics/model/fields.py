"""Latents with a dense normal prior, and the density that is left once that prior is taken out."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from types import NoneType

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.compat import SAME_MATRIX, op_name, value_inputs
from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.differentiable import flat_at_infinity, whole_gradients
from pymc_asymptotics.graph.rebuild import rebuild, stabilise
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.model import families
from pymc_asymptotics.model.density import Density, Terms
from pymc_asymptotics.model.transforms import NonCentred

SMALLEST_FIELD = 100  # below this, probing a batch of points at once is as fast
DENSE_ROOT = 0.05  # a constant root with a smaller share of entries is left to sparse elimination


@dataclass(frozen=True)
class Field:
    """`root @ w` for standard normal w, with a lower triangular root of `covariance`.

    The latents at `span` are the field plus `mean`, which may read other latents, or if there is
    no mean, `scale * w`.
    """

    name: str
    span: slice
    root: Variable
    covariance: Variable
    mean: Variable | None = None
    scale: Variable | None = None
    product: Variable | None = None  # where the density reads the field, if it is not centred


def dense_fields(density: Density, context: Context, terms: Terms) -> tuple[list[Field], Terms]:
    """The fields, and the other terms as graphs in which a field's latents stand for the field."""
    large = {
        name: block.span
        for name, block in density.latents.items()
        if len(block.shape) == 1 and block.shape[0] >= SMALLEST_FIELD
        if type(density.transforms[name]) in (NoneType, NonCentred) and ("density", name) in terms
    }
    kinds = {name: density.snapshot.family(name) for name in large}
    normal = {name: span for name, span in large.items() if kinds[name] == "Normal"}
    found = [
        _centred(density, context, name, span)
        for name, span in large.items()
        if kinds[name] == families.MV_NORMAL and density.transforms[name] is None
    ]
    if normal:
        found += _products(density, context, terms, normal)
    fields = list({field.name: field for field in found if field}.values())
    while fields and (leaking := _read_directly(fields, context, terms, density.u)):
        fields = [field for field in fields if field.name not in leaking]
    if not fields:
        return [], terms
    u = moved = density.u
    for field in fields:
        if field.mean is not None and context.trace([field.mean]).outputs[0].uniform != 0:
            moved = moved[field.span].inc(field.mean)
    copies = {u: moved} | {
        f.product: shaped_like(u[f.span], f.product) for f in fields if f.mean is None
    }
    rest = _others(fields, terms)
    return fields, dict(zip(rest, rebuild(list(rest.values()), copies), strict=True))


def _others(fields: list[Field], terms: Terms) -> Terms:
    priors = {("density", field.name) for field in fields}
    return {key: term for key, term in terms.items() if key not in priors}


def shaped_like(values: Variable, product: Variable) -> Variable:
    """A vector as a row or a column, whichever `product` is."""
    return values.dimshuffle(["x" if flat else 0 for flat in product.type.broadcastable])


def _read_directly(fields: list[Field], context: Context, terms: Terms, u: Variable) -> set[str]:
    """The fields whose w reaches the density by another way than their product."""
    if not (own := [field for field in fields if field.mean is None]):
        return set()
    spare = vector(u.type.shape[0])
    copies = {field.product: shaped_like(spare[field.span], field.product) for field in own}
    schedule = context.taking(spare).trace(rebuild(list(_others(fields, terms).values()), copies))
    read = np.zeros(u.type.shape[0], bool)
    for pattern in dependencies(schedule, [list(context.examples).index(u)]):
        read[pattern.columns()] = True
    return {field.name for field in own if read[field.span].any()}


def _reached(outputs: list[Variable], *sources: Variable) -> set[Variable]:
    """The variables whose values, and not merely shapes, depend on `sources`."""
    found = set(sources)
    for node in toposort(outputs):
        if not found.isdisjoint(value_inputs(node)):
            found.update(node.outputs)
    return found


def _arguments(density: Density, name: str) -> list[Variable] | None:
    """A normal's mean and spread, unless the spread depends on latents."""
    if density.transforms[name] is not None:
        return [pt.zeros(()), pt.ones(())]
    arguments = whole_gradients(density.express(density.snapshot.arguments(name)[-2:]))
    return None if arguments[1] in _reached(arguments, density.u) else arguments


def _centred(density: Density, context: Context, name: str, span: slice) -> Field | None:
    if (arguments := _arguments(density, name)) is None:
        return None
    mean, covariance = arguments
    if covariance.owner and op_name(covariance.owner) == "Dot":
        left, right = (_bare(x) for x in covariance.owner.inputs)
        if (other := _transposed(right)) is not None and _bare(other) is left:
            [root] = stabilise(rebuild([left], {}))
            if _triangle(root, context, span.stop - span.start) is not None:
                return Field(name, span, root, _square(root), mean)
    [covariance] = flat_at_infinity(stabilise(rebuild([covariance], {})), density.snapshot.data)
    return Field(name, span, pt.linalg.cholesky(covariance, lower=True), covariance, mean)


def _products(
    density: Density, context: Context, terms: Terms, normal: dict[str, slice]
) -> Iterator[Field]:
    """Each triangular matrix times a vector of independent normal latents with mean zero."""
    nodes = [node for node in toposort(list(terms.values())) if op_name(node) == "Dot"]
    latent = _reached(list(terms.values()), density.u) if nodes else set()
    for node in nodes:
        sides = [x in latent for x in node.inputs]
        if sum(sides) != 1 or node.outputs[0].type.broadcastable != tuple(sides):
            continue
        matrix, operand = node.inputs[:: -1 if sides[0] else 1]
        if (parts := _scaled_latents(operand, latent, density.u)) is None:
            continue
        numbered = context.fixing({density.u: np.arange(float(density.latent_size))})
        if (at := numbered.trace([parts[0]]).outputs[0].data) is None:
            continue
        names = [name for name, span in normal.items() if np.array_equal(at, np.r_[span])]
        root = _transpose(matrix) if sides[0] else matrix
        if not names or (base := _triangle(root, context, len(at))) is None or _is_sparse(base):
            continue
        if (arguments := _arguments(density, names[0])) is None:
            continue
        mean, spread = (value.uniform for value in context.trace(arguments).outputs)
        if mean == 0:
            for factor in parts[1] + [arguments[1]] * int(spread != 1):
                flat = all(factor.type.broadcastable)
                root = root * (factor.sum() if flat else factor.ravel())
            own = names[0], normal[names[0]], root, _square(root)
            yield Field(*own, scale=arguments[1], product=node.outputs[0])


def _scaled_latents(
    operand: Variable, latent: set[Variable], u: Variable
) -> tuple[Variable, list[Variable]] | None:
    """A vector as a part of `u` and the factors that multiply it."""
    factors: list[Variable] = []
    while operand is not u:
        node, name = operand.owner, op_name(operand.owner)
        if name == "Subtensor" and node.inputs[0] is u and operand.type.ndim == 1:
            break
        varying = [x for x in node.inputs if x in latent]
        if len(varying) != 1 or name not in ("Mul", "DimShuffle", "SpecifyShape"):
            return None
        factors += [x for x in node.inputs if x not in latent and name == "Mul"]
        [operand] = varying
    return operand, factors


def _bare(matrix: Variable) -> Variable:
    while matrix.owner and op_name(matrix.owner) in SAME_MATRIX:
        matrix = matrix.owner.inputs[0]
    return matrix


def _transposed(matrix: Variable) -> Variable | None:
    """What the matrix is the transpose of."""
    order = getattr(matrix.owner.op, "new_order", ()) if matrix.owner else ()
    return matrix.owner.inputs[0] if tuple(order) == (1, 0) else None


def _transpose(matrix: Variable) -> Variable:
    return matrix.T if (inner := _transposed(matrix)) is None else inner


def _factors(root: Variable) -> tuple[Variable, list[Variable]] | None:
    """An elementwise product as its one full matrix and its other factors."""
    node: Apply | None = root.owner
    if node is None or op_name(node) != "Mul":
        return None
    thin = [x for x in node.inputs if any(x.type.broadcastable)]
    full = [x for x in node.inputs if not any(x.type.broadcastable)]
    return (full[0], thin) if len(full) == 1 else None


def _is_cholesky(root: Variable) -> bool:
    if root.owner is None or op_name(root.owner) != "Cholesky":
        return False
    return getattr(root.owner.op, "core_op", root.owner.op).lower


def _triangle(root: Variable, context: Context, size: int) -> np.ndarray | None:
    """The entries that may be nonzero, if the matrix is lower triangular at any parameters."""
    root = _bare(root)
    if parts := _factors(root):
        return _triangle(parts[0], context, size)
    if {*root.type.shape} - {None, size}:
        return None
    [value] = context.trace([root]).outputs
    if value.shape != (size, size):
        return None
    if not value.constant:
        return np.tri(size, dtype=bool) if _is_cholesky(root) else None
    return None if np.triu(value.data, 1).any() else value.data != 0


def _is_sparse(entries: np.ndarray) -> bool:
    """Also if a latent may fall in a block that is small enough for quadrature."""
    return entries.mean() < DENSE_ROOT or (entries | entries.T).sum(0).min() <= 3


def _square(root: Variable) -> Variable:
    """`root @ root.T`, where possible without a product or a factorisation to differentiate."""
    root = _bare(root)
    if _is_cholesky(root):
        return root.owner.inputs[0]
    if (parts := _factors(root)) and all(x.type.broadcastable[1] for x in parts[1]):
        rows = reduce(pt.mul, parts[1])
        return _square(parts[0]) * (rows * rows.T)
    return pt.dot(root, root.T)
