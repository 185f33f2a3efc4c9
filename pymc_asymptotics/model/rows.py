"""Which terms of a likelihood describe the same row of the data."""

from functools import reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs

from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.graph.sums import maker, terms_of
from pymc_asymptotics.model.snapshot import Snapshot
from pymc_asymptotics.model.weights import is_log_probability


def summands(snapshot: Snapshot, name: str) -> Variable:
    """The terms that a potential adds up, however the sum is written; else the potential."""
    [potential] = without_labels([snapshot.potentials[name]])
    return potential if (found := _opened(snapshot, potential)) is None else found


def _opened(snapshot: Snapshot, total: Variable) -> Variable | None:
    if total.type.ndim:
        return total
    inner = total
    while maker(inner) == "DimShuffle":
        inner = inner.owner.inputs[0]
    if maker(inner) == "Dot":
        return pt.mul(*(factor.ravel() for factor in inner.owner.inputs))
    name, inputs = maker(total), total.owner.inputs if total.owner else []
    if name == "Sum":
        return _opened(snapshot, inputs[0])
    if total not in (terms := terms_of(total)):
        constant, arrays, repeated = terms.pop(None, 0.0), [], []
        for term, weight in terms.items():
            if (part := _opened(snapshot, term)) is None:
                repeated.append((term, weight))
            else:
                arrays.append(part if weight == 1 else part * np.float64(weight))
        shapes = {np.shape(x) for x in _at_start(snapshot, arrays)}
        shapes = shapes or {snapshot.shapes[n] for n in snapshot.observed}
        if len(shapes) != 1 or (size := int(np.prod(shape := shapes.pop()))) < 2:
            return None
        # n times one correction is that correction for each of the n rows, but n times a
        # log-probability is n more cases.
        if not terms or any(2 * w % size or (w > 0 and is_log_probability(t)) for t, w in repeated):
            return None
        arrays += [pt.broadcast_to(term * np.float64(w / size), shape) for term, w in repeated]
        return reduce(pt.add, arrays + [np.float64(constant / size)] * bool(constant))
    parts = [_opened(snapshot, v) for v in inputs] if name in ("Mul", "TrueDiv") else []
    if sum(p is not None for p in parts) == 1 and (name == "Mul" or parts[1] is None):
        return total.owner.op(*(v if p is None else p for v, p in zip(inputs, parts, strict=True)))
    return None


def _at_start(snapshot: Snapshot, graphs: list[Variable]) -> list[np.ndarray]:
    start = {snapshot.values[name]: x for name, x in snapshot.start.items()}
    return evaluate(graphs, snapshot.data | start) if graphs else []


def same_rows(snapshot: Snapshot, shapes: dict[str, tuple[int, ...]]) -> list[tuple[str, str]]:
    """The pairs, of these observed variables and potentials, that have a term for each row.

    Equal lengths are no proof: two arms may have equal sizes, and may each be sorted. So there must
    be a shared dim or column of data, unless one is a potential that corrects the other's density.
    """
    pairs = [
        (a, b)
        for index, b in enumerate(shapes)
        for a in list(shapes)[:index]
        if shapes[a][:1] == shapes[b][:1] > (1,)
    ]
    names = dict.fromkeys(name for pair in pairs for name in pair)
    marks = {name: _marks(snapshot, name, shapes[name]) for name in names}
    joined = [(a, b) for a, b in pairs if not marks[a].isdisjoint(marks[b])]
    for a, b in pairs:
        alone = b not in snapshot.observed and not any(b == second for _, second in joined)
        if alone and not _has_own_cases(snapshot, b, marks[b]):
            joined.append((a, b))
    return joined


def _marks(snapshot: Snapshot, name: str, shape: tuple[int, ...]) -> set[str | bytes]:
    """A term's first dim, and the columns of data that it reads."""
    if name in snapshot.observed:
        graphs = [snapshot.values[name], *snapshot.arguments(name)]
    else:
        graphs = [snapshot.potentials[name]]
    roots = (snapshot.data.get(v, getattr(v, "data", None)) for v in graph_inputs(graphs))
    columns = [x for x in roots if isinstance(x, np.ndarray) and x.shape[:1] == shape[:1]]
    marks: set[str | bytes] = {x.astype(float).tobytes() for x in columns if (x != x[0]).any()}
    dim = next(iter(snapshot.labels.axes(name, shape)))
    return marks if dim == f"{name}_dim_0" else marks | {dim}


def _has_own_cases(snapshot: Snapshot, name: str, marks: set[str | bytes]) -> bool:
    """Log-probabilities of other data, such as censored times; a correction divides by one."""
    return bool(marks) and bool((_at_start(snapshot, [summands(snapshot, name)])[0] < 0).all())
