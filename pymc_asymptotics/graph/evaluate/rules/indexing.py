"""Tape steps for reading and writing elements by index."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_asymptotics.graph.evaluate.elementwise import apply, cast
from pymc_asymptotics.graph.evaluate.rules.table import (
    constants,
    gather,
    moved,
    numbered,
    reshape,
    rule,
)
from pymc_asymptotics.graph.evaluate.tape import Step, Tape, Value, leading, with_leading
from pymc_asymptotics.numerics.linalg.segments import Summer

MOST_CHOICES = 200  # values of a run-time index, beyond which it counts as reading everything


def _index(op: Any, arguments: Sequence[Any]) -> tuple[Any, ...]:
    plain = [x.item() if np.ndim(x) == 0 else x for x in arguments]
    return unflatten_index_variables(plain, op.idx_list)


def _positions(tape: Tape, op: Any, x: Value, indices: Sequence[Value]) -> Value:
    """Flat positions picked by indices that are only known at run time; -1 if out of range."""
    entries = unflatten_index_variables(indices, op.idx_list)
    parts = [p for e in entries if isinstance(e, slice) for p in (e.start, e.stop, e.step) if p]
    constants(parts + [index for index in indices if index.kind == "b"])
    numbers, ndims = numbered(x), [len(index.shape) for index in indices]
    nowhere = np.full_like(numbers[_index(op, [index.stand_in() for index in indices])], -1)

    def one(*point: np.ndarray) -> np.ndarray:
        try:
            return numbers[_index(op, point)]
        except IndexError:
            return nowhere

    def kernel(*arguments: Any) -> np.ndarray:
        arguments = tuple(with_leading(arguments, ndims))
        batch = leading(arguments[0], ndims[0])
        picked = [one(*(a[at] for a in arguments)) for at in np.ndindex(batch)]
        return np.reshape(picked, batch + nowhere.shape)

    return tape.record(Step("positions", kernel, tuple(indices)), (op, x.shape))[0]


def _reachable(op: Any, x: Value, indices: Sequence[Value]) -> tuple[np.ndarray, np.ndarray] | None:
    """Pairs of a picked element and a flat position that some value of the index gives it.

    In `p[arange(n), y]` each stays in its own row, so rows are independent whatever `y` is.
    """
    if len(x.shape) < 2 or sum(not index.constant for index in indices) > 1:
        return None
    numbers, found = numbered(x), []
    for choice in range(min(MOST_CHOICES + 1, x.size)):
        point = [i.data if i.constant else np.full(i.shape, choice) for i in indices]
        try:
            found.append(numbers[_index(op, point)].ravel())
        except IndexError:
            return np.tile(np.arange(len(found[0])), choice), np.concatenate(found)
    return None


def _scatter_at_run_time(
    tape: Tape, op: Any, x: Value, y: Value, indices: Sequence[Value], positions: Value
) -> Value:
    """`y`, which is flat, added into zeros of the size of `x`."""
    size = x.size

    def kernel(terms: np.ndarray, where: np.ndarray) -> np.ndarray:
        terms, where = with_leading([terms, where], [1, len(positions.shape)])
        batch = terms.shape[:-1]
        offsets = size * np.arange(math.prod(batch)).reshape(*batch, 1)
        where = where.reshape(terms.shape)
        cells, terms = offsets + np.maximum(where, 0), np.where(where < 0, np.nan, terms)
        return np.bincount(cells.ravel(), terms.ravel(), offsets.size * size).reshape(*batch, size)

    def links() -> tuple[np.ndarray, np.ndarray] | None:
        return (pairs := _reachable(op, x, indices)) and pairs[::-1]

    step = Step("put", kernel, (y, positions), "choice", links)
    return tape.record(step, size, [((size,), "f")])[0]


@rule("Subtensor", "AdvancedSubtensor")
def _subtensor(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Sequence[Value]:
    x, *indices = inputs
    if not all(value.constant for value in indices):
        positions = _positions(tape, op, x, indices)

        def take(flat: np.ndarray, where: np.ndarray) -> np.ndarray:
            flat, where = with_leading([flat, where], [1, len(positions.shape)])
            picked = np.take_along_axis(flat, where.reshape((*flat.shape[:-1], -1)), -1)
            picked = picked.reshape(where.shape)
            return np.where(where < 0, np.nan, picked) if x.kind == "f" else picked

        arguments = reshape(tape, x, (x.size,)), positions
        return tape.record(
            Step("take", take, arguments, "choice", lambda: _reachable(op, x, indices))
        )
    index = _index(op, constants(indices))
    if x.constant:
        return [tape.constant(x.data[index])]
    if any(isinstance(entry, np.ndarray) for entry in index):
        return [gather(tape, x, numbered(x)[index], (op, x.shape, *indices))]
    index = (..., *index, *[slice(None)] * (len(x.shape) - len(index)))
    return moved(tape, "slice", (op, *indices), lambda a: a[index], x)


def _spread(tape: Tape, y: Value, kind: str, shape: tuple[int, ...]) -> Value:
    """One element for each position that is written, in a flat array."""
    y = reshape(tape, y, y.shape[max(len(y.shape) - len(shape), 0) :])
    return reshape(tape, tape.broadcast(cast(tape, y, kind), shape), (math.prod(shape),))


@rule("IncSubtensor", "AdvancedIncSubtensor")
def _update(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    x, y, *indices = inputs
    if getattr(op, "ignore_duplicates", False) and not op.set_instead_of_inc:
        return None
    if not all(value.constant for value in indices):
        where = _positions(tape, op, x, indices)
        if op.set_instead_of_inc or x.kind != "f":
            return None
        terms = _spread(tape, y, x.kind, where.shape)
        added = _scatter_at_run_time(tape, op, x, terms, indices, where)
        return [apply(tape, "Add", x, reshape(tape, added, x.shape), kind=x.kind)]
    positions = np.asarray(numbered(x)[_index(op, constants(indices))])
    y = _spread(tape, y, x.kind, positions.shape)
    positions, key, size = positions.ravel(), (op, x.shape, *indices), x.size
    if op.set_instead_of_inc:

        def overwrite(a: np.ndarray, b: np.ndarray) -> np.ndarray:
            a = np.array(with_leading([a, b], [1, 1])[0])
            a[..., positions] = b
            return a

        [result] = moved(tape, "set", key, overwrite, reshape(tape, x, (size,)), y)
        return [reshape(tape, result, x.shape)]
    step = Step("scatter", Summer(positions, size), (y,), "merge", lambda: positions)
    [added] = tape.record(step, key, [((size,), x.kind)])
    return [apply(tape, "Add", x, reshape(tape, added, x.shape), kind=x.kind)]
