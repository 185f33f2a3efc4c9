"""A graph with a value for each row of the data, traced on some of the rows."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise
from scipy import sparse

from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.evaluate.trace import ROWS


def on_rows(context: Context, terms: Sequence[Variable], kept: np.ndarray) -> Context | None:
    """A context in which `terms` have only the `kept` rows; None if rows depend on each other.

    Whatever has the data's length is taken to be a row. Each step that could mix rows is then
    compared at a random point, since a later one, such as a clip, may hide a difference.
    """
    rng = np.random.default_rng(0)
    point = {v: x + rng.normal(0, 0.01, np.shape(x)) for v, x in context.examples.items()}
    compared = list(terms)
    for node in toposort(terms):
        if not (isinstance(node.op, Elemwise) and all(map(_is_float, node.inputs))):
            compared += filter(_is_float, node.outputs)
    whole = evaluate(compared, {**context.fixed, **point})
    for renumbered in (False, True):
        short = context.fixing({ROWS: partial(_cut, kept, renumbered)})
        try:
            part = evaluate(compared, {**short.fixed, **point})
        except AssertionError, LookupError, TypeError, ValueError:  # shapes that no longer fit
            continue
        if all(map(partial(_agree, kept), whole, part, strict=True)):
            return replace(short, backend="numpy")
    return None


def _cut(kept: np.ndarray, renumbered: bool, x: Any) -> Any:
    """The rows' own numbers are a covariate, or else, if `renumbered`, an index."""
    if sparse.issparse(x) and x.shape[0] == len(kept):
        return x[kept]
    if not isinstance(x, np.ndarray | np.generic):
        return x
    if x.dtype.kind == "i" and x.size <= min(4, len(kept) - 1):  # a shape
        return np.where(x == len(kept), kept.sum(), x)
    if renumbered and x.dtype.kind == "i" and np.array_equal(x.ravel(), np.arange(len(kept))):
        kept = np.arange(len(kept)) < kept.sum()
    return x.compress(kept, x.shape.index(len(kept))) if len(kept) in x.shape else x


def _is_float(variable: Variable) -> bool:
    return getattr(variable.type, "dtype", "").startswith("float")


def _agree(kept: np.ndarray, whole: np.ndarray, part: np.ndarray) -> bool:
    if sparse.issparse(whole):
        return True
    whole, part = np.asarray(whole), np.asarray(part, float)
    for axis in np.flatnonzero(np.not_equal(whole.shape, part.shape)):
        if whole.shape[axis] != len(kept):
            return False
        whole = whole.compress(kept, axis)
    rounding = 1e-13 * np.abs(part[np.isfinite(part)]).max(initial=0)
    return whole.shape == part.shape and np.allclose(whole, part, 1e-12, rounding, equal_nan=True)
