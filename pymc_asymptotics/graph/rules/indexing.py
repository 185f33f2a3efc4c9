"""Tape steps for reading and writing elements by index."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.tensor.subtensor import unflatten_index_variables

from pymc_asymptotics.graph.elementwise import apply, cast
from pymc_asymptotics.graph.rules.table import constants, gather, moved, numbered, reshape, rule
from pymc_asymptotics.graph.tape import Step, Tape, Value, leading, with_leading
from pymc_asymptotics.numerics.segments import Summer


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

        return tape.record(Step("take", take, (reshape(tape, x, (x.size,)), positions)))
    index = _index(op, constants(indices))
    if x.constant:
        return [tape.constant(x.data[index])]
    if any(isinstance(entry, np.ndarray) for entry in index):
        return [gather(tape, x, numbered(x)[index], (op, x.shape, *indices))]
    index = (..., *index, *[slice(None)] * (len(x.shape) - len(index)))
    return moved(tape, "slice", (op, *indices), lambda a: a[index], x)


@rule("IncSubtensor", "AdvancedIncSubtensor")
def _update(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> Any:
    x, y, *indices = inputs
    if not all(value.constant for value in indices):
        _positions(tape, op, x, indices)
        return None
    positions = np.asarray(numbered(x)[_index(op, constants(indices))])
    y = reshape(tape, y, y.shape[max(len(y.shape) - positions.ndim, 0) :])
    y = reshape(tape, tape.broadcast(cast(tape, y, x.kind), positions.shape), (positions.size,))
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
