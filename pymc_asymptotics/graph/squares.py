"""A normal likelihood with a dense design, reduced to as many rows as the design has columns."""

from collections.abc import Iterable, Iterator

import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise

from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.graph.sparsity.design import Designs, UnreadableError
from pymc_asymptotics.graph.sums import maker, number
from pymc_asymptotics.numerics.linalg.cross_products import DENSE_SHARE, triangular_factor

FEWEST_ROWS = 1000  # fewer are passed over in less time than it takes to read their design
ROWS_PER_COLUMN = 4  # with fewer, the factor is not much smaller than the design
FEW_ENTRIES = 3  # in a row, which are passed over quickly as they are

type Path = list[tuple[Variable, int]]


def _is_scalar(variable: Variable) -> bool:
    return all(getattr(variable.type, "broadcastable", ()))


def _squares(variable: Variable, path: Path) -> Iterator[Path]:
    """The ways to squares whose elements all have the same weight in the sum of `variable`."""
    name = maker(variable)
    if not name or len(path) > 8:
        return
    inputs = variable.owner.inputs
    if name == "Sqr" or (name == "Pow" and number(inputs[1]) == 2):
        yield [*path, (variable, 0)]
        return
    for i, own in enumerate(inputs):
        scalars = all(map(_is_scalar, inputs[:i] + inputs[i + 1 :]))
        first = name == "TrueDiv" or isinstance(variable.owner.op, CheckAndRaise)
        if name in ("Add", "Sub", "Neg", "Sum") or (
            scalars and (name == "Mul" or (first and not i))
        ):
            yield from _squares(own, [*path, (variable, i)])


def _may_be_dense(residual: Variable, latents: Variable) -> bool:
    """Unless something sums along a row, each of the row's entries takes a product of its own."""
    makers = {v: maker(v) for v in ancestors([residual])}
    names, needed = list(makers.values()), max(DENSE_SHARE * latents.type.shape[0], FEW_ENTRIES)
    return latents in makers and ("Dot" in names or "Sum" in names or names.count("Mul") > needed)


def _mean_square(context: Context, residual: Variable, latents: Variable) -> Variable | None:
    designs = Designs(context, [residual], latents)
    if (rows := designs.values[residual].size) < FEWEST_ROWS:
        return None
    # With the latents first, they enter no more rows of the factor than they have columns.
    form = sorted(designs.read(residual), key=lambda term: not term.latent)
    width = sum(term.matrix.shape[1] for term in form)
    filled = sum(term.matrix.size for term in form if term.latent)
    if ROWS_PER_COLUMN * width > rows or filled <= max(DENSE_SHARE * width, FEW_ENTRIES) * rows:
        return None
    factor = triangular_factor([term.matrix for term in form])
    return pt.sqr(pt.dot(factor, flatten([term.coefficients for term in form]))).sum() / rows


def _compressed(context: Context, term: Variable, latents: Variable) -> Variable:
    for *path, (square, _) in _squares(term, []):
        residual = square.owner.inputs[0]
        if not _may_be_dense(residual, latents):
            continue
        try:
            mean = _mean_square(context, residual, latents)
        except UnreadableError:
            continue
        if mean is None:
            continue
        new = pt.specify_shape(pt.full_like(square, mean), square.type.shape)
        for variable, i in reversed(path):
            inputs = list(variable.owner.inputs)
            inputs[i] = new
            new = variable.owner.op(*inputs)
        return new
    return term


def with_squares_compressed(
    context: Context, terms: Iterable[Variable], latents: Variable
) -> list[Variable]:
    """Terms with the same sums, in which the squares of `A @ w` are replaced by their mean.

    That is `|R @ w|^2` over the number of rows, for the triangular factor R of A. Unlike A' A, it
    loses no digits to a response or covariate that is far from zero (Wood, Goude and Shaw, 2015).
    """
    if max((getattr(x, "size", 0) for x in context.fixed.values()), default=0) < FEWEST_ROWS:
        return list(terms)
    return [_compressed(context, term, latents) for term in terms]
