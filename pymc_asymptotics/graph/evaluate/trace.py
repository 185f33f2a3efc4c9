"""Walk a PyTensor graph and record it on a tape."""

import math
import threading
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

from pymc_asymptotics.graph.evaluate.draws import is_drawn_by_rejection, lower_draw, lower_rejection
from pymc_asymptotics.graph.evaluate.elementwise import apply, lower_elementwise
from pymc_asymptotics.graph.evaluate.foreign import NONE, lower_foreign
from pymc_asymptotics.graph.evaluate.rules import rule_for
from pymc_asymptotics.graph.evaluate.rules.table import reshape
from pymc_asymptotics.graph.evaluate.scan import lower_scan
from pymc_asymptotics.graph.evaluate.schedule import Schedule, run
from pymc_asymptotics.graph.evaluate.tape import (
    DynamicShapeError,
    Step,
    Tape,
    Value,
    describe,
    leading,
    widen,
)

ROWS = object()  # among the fixed inputs, the key of a function that cuts each to some of its rows
BATCH_AWARE = {"Dot", "Cholesky", "SolveTriangular", "CholeskySolve"}


class Tracer:
    """Records graphs whose inputs are either `fixed` or vary like their `examples`."""

    def __init__(
        self, examples: Mapping[Variable, Any], fixed: Mapping[Variable, Any], static: bool
    ):
        self.tape, self.fixed = Tape(static), fixed
        self.known: dict[Variable, Value] = {}
        self.take(examples)

    def take(self, examples: Mapping[Variable, Any]) -> bool:
        """Make these the inputs; False if one has been traced as something else."""
        self.examples = [widen(example) for example in examples.values()]
        fresh = [Value(*describe(example)) for example in self.examples]
        self.inputs = list(map(self.known.setdefault, examples, fresh, strict=True))
        pairs = zip(self.inputs, fresh, strict=True)
        return all(
            (a.shape, a.kind, a.constant, a.step) == (b.shape, b.kind, False, None)
            for a, b in pairs
        )

    def schedule(self, outputs: Sequence[Variable]) -> Schedule:
        with np.errstate(all="ignore"):
            return Schedule(self.tape, self.inputs, self.trace(outputs, self.known))

    def trace(self, outputs: Sequence[Variable], known: dict[Variable, Value]) -> list[Value]:
        def look_up(variable: Variable) -> Value:
            if variable not in known:
                data = variable.data if isinstance(variable, Constant) else self.fixed[variable]
                data = self.fixed[ROWS](data) if ROWS in self.fixed else data
                known[variable] = self.tape.constant(NONE if data is None else data)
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
        if is_drawn_by_rejection(op):
            return lower_rejection(tape, node, inputs)
        if isinstance(op, OpFromGraph):
            # Its own `perform` would start a compiler.
            return self.trace(op.inner_outputs, dict(zip(op.inner_inputs, inputs, strict=True)))
        if isinstance(op, CheckAndRaise):
            return [self._check(op, *inputs)]
        if type(op).__name__ == "IfElse":  # its module differs between versions
            condition, yes, no = inputs[0], inputs[1 : 1 + op.n_outs], inputs[1 + op.n_outs :]
            return [self._either(condition, *pair) for pair in zip(yes, no, strict=True)]
        if type(op).__name__ in ("RNGToXRNG", "XRNGToRNG"):
            return inputs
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
        if tape.static and (rule := rule_for(core, inputs)):
            results = rule(tape, core, node, inputs)
            if results is not None:
                return results
        return lower_foreign(tape, node, inputs, self.example)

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

    def _either(self, condition: Value, yes: Value, no: Value) -> Value:
        """Both branches are computed, since a batch may need both."""
        if condition.constant:
            return yes if condition.data else no
        if not self.tape.static:
            step = Step("either", lambda c, a, b: a if c else b, (condition, yes, no))
            return self.tape.record(step, None, [((), yes.kind)])[0]
        if yes.shape != no.shape:
            raise DynamicShapeError
        wide = reshape(self.tape, condition, (1,) * len(yes.shape))
        return apply(self.tape, "Switch", wide, yes, no, kind=yes.kind)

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

        def kernel(*arguments: Any, masked: bool = False) -> Any:
            batch = np.broadcast_shapes(loop, *map(leading, arguments, ndims, strict=True))
            results = core.given_last([], masked)(arguments)
            pairs = zip(results, core.outputs, strict=True)
            results = [np.broadcast_to(x, batch + value.shape) for x, value in pairs]
            return tuple(results) if len(results) > 1 else results[0]

        detail = [tuple(range(-ndim, 0)) for ndim in ndims]
        cost = core.nanoseconds * math.prod(loop)
        step = Step("blockwise", kernel, tuple(inputs), "blocks", detail, cost)
        return self.tape.record(step, op, [(loop + v.shape, v.kind) for v in core.outputs])


def _without_repeats(tape: Tape, value: Value, axes: int) -> Value:
    """A constant that is the same along its first axes, with those axes cut to length 1."""
    if (
        value.constant
        and value.size
        and (value.data == (first := value.data[(slice(1),) * axes])).all()
    ):
        return tape.constant(first)
    return value


class Fixed(dict[Variable, Any]):
    """Fixed inputs, with all that has been traced on them: derivatives share most of a graph."""

    def __init__(self, values: Mapping[Variable, Any]) -> None:
        super().__init__(values)
        self.tracer, self.lock = Tracer({}, dict(values), True), threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Fixed, (dict(self),)


def trace(
    examples: Mapping[Variable, Any], outputs: Sequence[Variable], fixed: Mapping[Variable, Any]
) -> Schedule:
    """Record the way from inputs shaped like `examples` to `outputs`."""

    try:
        if isinstance(fixed, Fixed) and fixed.keys().isdisjoint(examples):
            with fixed.lock:
                if fixed.tracer.take(examples):
                    return fixed.tracer.schedule(outputs)
        return Tracer(examples, fixed, True).schedule(outputs)
    except DynamicShapeError:
        return Tracer(examples, fixed, False).schedule(outputs)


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
