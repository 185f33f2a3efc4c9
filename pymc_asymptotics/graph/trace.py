"""Walk a PyTensor graph and record it on a tape."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar.basic import ScalarOp
from pytensor.scan.op import Scan
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.random.op import RandomVariable

from pymc_asymptotics.graph.draws import lower_draw
from pymc_asymptotics.graph.elementwise import DTYPES, apply, lower_elementwise
from pymc_asymptotics.graph.scan import lower_scan
from pymc_asymptotics.graph.schedule import Schedule, run
from pymc_asymptotics.graph.structural import RULES, perform, reshape
from pymc_asymptotics.graph.tape import (
    DynamicShapeError,
    Step,
    Tape,
    Value,
    describe,
    leading,
    widen,
    with_leading,
)

BATCH_AWARE = {"Dot", "Cholesky", "SolveTriangular", "CholeskySolve"}
FOREIGN_CALL_NANOSECONDS = 15_000


class Tracer:
    """Records graphs whose inputs are either `fixed` or vary like their `examples`."""

    def __init__(
        self, examples: Mapping[Variable, Any], fixed: Mapping[Variable, Any], static: bool
    ):
        self.tape, self.fixed = Tape(static), fixed
        self.known: dict[Variable, Value] = {}
        self.inputs: list[Value] = []
        self.examples = [widen(example) for example in examples.values()]
        for variable, example in zip(examples, self.examples, strict=True):
            self.inputs.append(Value(*describe(example)))
            self.known[variable] = self.inputs[-1]

    def trace(self, outputs: Sequence[Variable], known: dict[Variable, Value]) -> list[Value]:
        def look_up(variable: Variable) -> Value:
            if variable not in known:
                data = variable.data if isinstance(variable, Constant) else self.fixed[variable]
                known[variable] = self.tape.constant(_NONE if data is None else data)
            return known[variable]

        for node in toposort(outputs, blockers=known):
            results = self.lower(node, [look_up(variable) for variable in node.inputs])
            known.update(zip(node.outputs, results, strict=True))
        return [look_up(variable) for variable in outputs]

    def example(self, value: Value) -> Any:
        """A real value, for Ops that cannot be trusted with a stand-in."""
        schedule = Schedule(self.tape, self.inputs, [value])
        slots = [*self.examples, *schedule.blank[len(self.inputs) :]]
        return schedule.results(run(schedule.plan((0,) * len(self.inputs))[0], slots))[0]

    def lower(self, node: Apply, inputs: list[Value]) -> Sequence[Value]:
        op, tape = node.op, self.tape
        if isinstance(op, Elemwise | ScalarOp):
            return lower_elementwise(tape, getattr(op, "scalar_op", op), node, inputs)
        if isinstance(op, OpFromGraph):
            # Its own `perform` would start a compiler.
            return self.trace(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        if isinstance(op, CheckAndRaise):
            return [self._check(op, *inputs)]
        if isinstance(op, RandomVariable):
            return lower_draw(tape, node, inputs, self.example)
        if isinstance(op, Scan):
            return lower_scan(
                tape, node, inputs, self.example, partial(_trace_body, static=tape.static)
            )
        if (
            isinstance(op, Blockwise)
            and tape.static
            and type(op.core_op).__name__ not in BATCH_AWARE
        ):
            return self._blockwise(node, inputs)
        core = op.core_op if isinstance(op, Blockwise) else op
        if tape.static and core.__module__.startswith(("pytensor.", __package__)):
            rule = next(
                (RULES[c.__name__] for c in type(core).__mro__ if c.__name__ in RULES), None
            )
            if rule and (results := rule(tape, core, node, inputs)) is not None:
                return results
        return self._foreign(node, inputs)

    def _check(self, op: CheckAndRaise, value: Value, *conditions: Value) -> Value:
        """A failed parameter check is a density of zero, as in PyMC."""
        if value.kind != "f":
            return value
        failed = -np.inf if getattr(op, "can_be_replaced_by_ninf", False) else np.nan
        for condition in conditions:
            if not self.tape.static:
                step = Step("check", lambda c, x: np.where(c, x, failed), (condition, value))
                [value] = self.tape.record(step, failed, [((), "f")])
            elif condition.constant:
                value = value if condition.data else self._filled(failed, value)
            else:
                wide = reshape(self.tape, condition, (1,) * len(value.shape))

                def keep(holds: np.ndarray, x: np.ndarray) -> np.ndarray:
                    return x if holds.all() else np.where(holds, x, failed)

                step = Step("check", keep, (wide, value), "each", nanoseconds=0)
                [value] = self.tape.record(step, failed, [(value.shape, "f")])
        return value

    def _filled(self, number: float, like: Value) -> Value:
        return apply(self.tape, "Add", like, self.tape.constant(np.full(like.shape, number)))

    def _blockwise(self, node: Apply, inputs: list[Value]) -> Sequence[Value]:
        """The core Op on its own tape, which takes the loop axes as part of its batch."""
        op = node.op
        ndims = [len(core) for core in op.inputs_sig]
        variables = [
            v.type.clone(shape=v.type.shape[v.type.ndim - ndim :])()
            for v, ndim in zip(node.inputs, ndims, strict=True)
        ]
        core_outputs = op.core_op.make_node(*variables).outputs
        loops = [v.shape[: len(v.shape) - ndim] for v, ndim in zip(inputs, ndims, strict=True)]
        loop = np.broadcast_shapes(*loops)
        inputs = [_without_repeats(self.tape, value, len(loop)) for value in inputs]
        loops = [value.shape[: len(loop)] for value in inputs]
        if all(math.prod(own) == 1 for own in loops):
            cores = [reshape(self.tape, v, v.shape[len(loop) :]) for v in inputs]
            results = self.trace(core_outputs, dict(zip(variables, cores, strict=True)))
            results = [reshape(self.tape, value, loops[0] + value.shape) for value in results]
            return [
                self.tape.broadcast(value, loop + value.shape[len(loop) :]) for value in results
            ]
        examples = [np.asarray(self.example(value)) for value in inputs]
        first = [x[(0,) * len(loop)] for x in examples]
        fixed = {
            variable: x
            for variable, x, value, own in zip(variables, first, inputs, loops, strict=True)
            if value.constant and math.prod(own) == 1
        }
        core = _trace_body(variables, first, core_outputs, fixed, True)

        def kernel(*arguments: Any) -> Any:
            batch = np.broadcast_shapes(loop, *map(leading, arguments, ndims))
            results = core.given_last([], False)(arguments)
            pairs = zip(results, core.outputs, strict=True)
            results = [np.broadcast_to(x, batch + value.shape) for x, value in pairs]
            return tuple(results) if len(results) > 1 else results[0]

        detail = [tuple(range(-ndim, 0)) for ndim in ndims]
        cost = core.nanoseconds * math.prod(loop)
        step = Step("blockwise", kernel, tuple(inputs), "blocks", detail, cost)
        return self.tape.record(step, op, [(loop + v.shape, v.kind) for v in core.outputs])

    def _foreign(self, node: Apply, inputs: list[Value]) -> Sequence[Value]:
        """Any other Op, through its own `perform`, one point at a time."""

        def one(*arguments: Any) -> Any:
            results = perform(node, *(None if x is _NONE else x for x in arguments))
            return tuple(map(widen, results)) if len(results) > 1 else widen(results[0])

        step = Step("foreign", one, tuple(inputs), nanoseconds=FOREIGN_CALL_NANOSECONDS)
        if not self.tape.static or all(value.constant for value in inputs):
            return self.tape.record(step, node.op, [((), "f")] * len(node.outputs))
        example = one(*map(self.example, inputs))
        results = [describe(x) for x in (example if isinstance(example, tuple) else [example])]
        arrays = [i for i, value in enumerate(inputs) if value.kind != "O" and not value.constant]
        ndims = [len(inputs[i].shape) for i in arrays]

        def each(*arguments: Any) -> Any:
            batched = with_leading([arguments[i] for i in arrays], ndims)
            batch = leading(batched[0], ndims[0]) if arrays else ()
            outputs = [np.zeros(batch + shape, DTYPES.get(kind, object)) for shape, kind in results]
            point = list(arguments)
            for at in np.ndindex(batch):
                for i, array in zip(arrays, batched, strict=True):
                    point[i] = array[at]
                try:
                    found = one(*point)
                except (ArithmeticError, ValueError):  # the point is outside the Op's domain
                    found = tuple(np.nan if kind == "f" else 0 for _, kind in results)
                for output, x in zip(outputs, found if isinstance(found, tuple) else [found]):  # noqa: B905
                    output[at] = x
            outputs = [x[()] if x.dtype == object else x for x in outputs]
            return tuple(outputs) if len(outputs) > 1 else outputs[0]

        step.kernel = each
        return self.tape.record(step, node.op, results)


def _without_repeats(tape: Tape, value: Value, axes: int) -> Value:
    """A constant that is the same along its first axes, with those axes cut to length 1."""
    if (
        value.constant
        and value.size
        and (value.data == (first := value.data[(slice(1),) * axes])).all()
    ):
        return tape.constant(first)
    return value


_NONE = object()  # on a tape, None means "not a constant"


def trace(
    examples: Mapping[Variable, Any], outputs: Sequence[Variable], fixed: Mapping[Variable, Any]
) -> Schedule:
    """Record the way from inputs shaped like `examples` to `outputs`."""

    def attempt(static: bool) -> Schedule:
        tracer = Tracer(examples, fixed, static)
        with np.errstate(all="ignore"):
            return Schedule(tracer.tape, tracer.inputs, tracer.trace(outputs, tracer.known))

    try:
        return attempt(static=True)
    except DynamicShapeError:
        return attempt(static=False)


def _trace_body(
    inputs: Sequence[Variable],
    examples: Sequence[Any],
    outputs: Sequence[Variable],
    fixed: dict[Variable, Any],
    static: bool,
) -> Schedule:
    """An inner graph keeps its fixed inputs as arguments, though it does not read them."""
    tracer = Tracer(dict(zip(inputs, examples, strict=True)), fixed, static)
    known = {variable: value for variable, value in tracer.known.items() if variable not in fixed}
    return Schedule(tracer.tape, tracer.inputs, tracer.trace(outputs, known))
