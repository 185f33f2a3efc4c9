"""`scan` as a Python loop in which every iteration handles the whole batch."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_asymptotics.graph.evaluate.schedule import Schedule
from pymc_asymptotics.graph.evaluate.tape import (
    DynamicShapeError,
    Step,
    Tape,
    Value,
    describe,
    leading,
    several,
    widen,
)

type Tracer = Callable[[Sequence[Any], Sequence[Any], Sequence[Any], dict[Any, Any]], Schedule]


class Loop:
    """The kernel of one `scan`. Its body is traced when the first shapes are seen."""

    def __init__(self, node: Apply, inputs: Sequence[Value], trace: Tracer) -> None:
        self.op, self.info, self.trace = node.op, node.op.info, trace
        self.ndims = [getattr(variable.type, "ndim", 0) for variable in node.inputs]
        first = len(inputs) - self.info.n_non_seqs
        self.fixed = {
            inner: value.data
            for inner, value in zip(self.op.inner_inputs[::-1], inputs[first:][::-1], strict=False)
            if value.constant
        }
        self.bodies: dict[Any, Schedule] = {}

    def body(self, arguments: Sequence[Any]) -> Schedule:
        variables = self.op.inner_inputs
        batches = [
            np.ndim(x) - getattr(variable.type, "ndim", 0)
            for x, variable in zip(arguments, variables, strict=True)
        ]
        firsts: list[Any] = [(*(0,) * axes, ...) for axes in batches]
        examples = [np.asarray(x)[first] for x, first in zip(arguments, firsts, strict=True)]
        key = tuple(np.shape(x) for x in examples)
        if key not in self.bodies:
            self.bodies[key] = self.trace(variables, examples, self.op.inner_outputs, self.fixed)
        return self.bodies[key]

    def __call__(self, *arguments: Any, once: bool = False, masked: bool = False) -> Any:
        info = self.info
        pairs = list(zip(arguments, self.ndims, strict=True))
        batch = np.broadcast_shapes(*(leading(x, n) for x, n in pairs if hasattr(x, "ndim")))
        rest = iter(pairs)
        steps = int(next(rest)[0])
        sequences = [np.moveaxis(x, -n, 0) for x, n in islice(rest, info.n_seqs)]
        buffers = [
            np.moveaxis(np.broadcast_to(x, batch + x.shape[-n:]), -n, 0).copy()
            for x, n in islice(rest, len(info.tap_array))
        ]
        state = [x for x, _ in islice(rest, info.n_untraced_sit_sot)]
        lengths = [int(x) for x, _ in islice(rest, info.n_nit_sot)]
        shared = [x for x, _ in rest]
        writes_at = (*info.mit_mot_out_slices, *[(0,)] * (len(buffers) - info.n_mit_mot))
        reads, writes = (
            [
                (buffer, tap - min(0, *own))
                for buffer, own, taps in zip(buffers, info.tap_array, table, strict=True)
                for tap in taps
            ]
            for table in (info.tap_array, writes_at)
        )
        reads[:0] = [(sequence, 0) for sequence in sequences]
        first = [array[offset] if steps else array[:1].sum(0) for array, offset in reads]
        body = self.body(first + state + shared)
        shapes = [value.shape for value in body.outputs[len(writes) :]]
        advance = body.given_last(shared, masked)
        if not steps:
            buffers += [np.zeros((0, *batch, *shape)) for shape in shapes[: len(lengths)]]
        for t in range(min(steps, 1) if once else steps):
            results = advance([array[t + offset] for array, offset in reads] + state)
            if not t:
                for length, shape, x in zip(lengths, shapes, results[len(writes) :], strict=False):
                    shape = batch + shape if body.tape.static else x.shape
                    buffers.append(np.zeros((length, *shape), x.dtype))
                    writes.append((buffers[-1], 0))
            for (array, offset), result in zip(writes, results, strict=False):
                array[t + offset] = result
            state = results[len(writes) : len(writes) + len(state)]
            if info.as_while and results[-1]:
                buffers = [buffer[: len(buffer) - (steps - 1 - t)] for buffer in buffers]
                break
        outputs = (*(np.moveaxis(buffer, 0, len(batch)) for buffer in buffers), *state)
        return outputs if len(outputs) > 1 else outputs[0]


def lower_scan(
    tape: Tape, node: Apply, inputs: Sequence[Value], example: Callable[[Value], Any], trace: Tracer
) -> Sequence[Value]:
    loop = Loop(node, inputs, trace)
    step = Step("scan", loop, tuple(inputs))
    if not tape.static or all(value.constant for value in inputs):
        return tape.record(step, node.op, [((), "f")] * len(node.outputs))
    if node.op.info.as_while or not inputs[0].constant:
        raise DynamicShapeError
    results = several(loop(*map(example, inputs), once=True))
    [body] = loop.bodies.values()
    steps = int(inputs[0].data)
    step.nanoseconds, step.calls = steps * body.nanoseconds, steps * (body.calls + 4)
    return tape.record(step, node.op, [describe(widen(result)) for result in results])
