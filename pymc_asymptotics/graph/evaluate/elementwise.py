"""Elementwise operations on a tape, simplified with what is known of the data."""

import importlib
import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.traversal import ancestors
from pytensor.scalar.loop import ScalarLoop

from pymc_asymptotics.graph.evaluate.special import FUNCTIONS, constant_product
from pymc_asymptotics.graph.evaluate.tape import Kernel, Step, Tape, Value, leading, unbroadcast

DTYPES = {"f": np.float64, "i": np.int64, "b": np.bool_, "c": np.complex128}
COMPARISONS = {"EQ", "NEQ", "GE", "GT", "LE", "LT"}
RANGES = {"Sigmoid": (0, 1), **dict.fromkeys(("Exp", "Softplus", "Sqr", "Abs"), (0, math.inf))}
POWERS = {2: ["Sqr"], 0.5: ["Sqrt"], -1: ["Reciprocal"], -2: ["Sqr", "Reciprocal"], 1: []}
UNDOES = {"Neg": "Neg", "Log": "Exp"}
TABULATED = {"GammaLn", "Psi", "TriGamma", "PolyGamma"}


def kind_of(dtype: str) -> str:
    return np.dtype(dtype).kind.replace("u", "i")


def lower_elementwise(tape: Tape, op: Any, node: Apply, inputs: Sequence[Value]) -> list[Value]:
    """Record the scalar operation `op` applied to each element."""
    name, kinds = type(op).__name__, [kind_of(out.type.dtype) for out in node.outputs]
    is_complex = any(variable.type.dtype.startswith("complex") for variable in node.inputs)
    if isinstance(op, ScalarLoop) or len(kinds) > 1 or is_complex or not tape.static:
        step = Step(name, _general(op, kinds), tuple(inputs), "each", calls=1)
        shape = np.broadcast_shapes(*(value.shape for value in inputs)) if tape.static else ()
        step.nanoseconds = 2000 * math.prod(shape)
        return list(tape.record(step, op, [(shape, kind) for kind in kinds]))
    [kind] = kinds
    shape = np.broadcast_shapes(*(value.shape for value in inputs))
    if name in ("Second", "Identity", "Cast"):
        return [tape.broadcast(cast(tape, inputs[-1], kind), shape)]
    skip = len(inputs) if kind == "b" else int(name == "Switch")
    operands = [*inputs[:skip], *(cast(tape, value, kind) for value in inputs[skip:])]
    if name in ("Add", "Mul", "AND", "OR"):
        # Small operands first, so that few of the products are large.
        operands.sort(key=lambda value: (unbroadcast(value).size, not value.constant))
        result = reduce(lambda a, b: apply(tape, name, a, b, kind=kind), operands)
    else:
        function = None if name in FUNCTIONS else _function(op)
        result = apply(tape, name, *operands, kind=kind, function=function, key=function and op)
    return [tape.broadcast(result, shape)]


def cast(tape: Tape, value: Value, kind: str) -> Value:
    if value.kind == kind:
        return value
    return apply(
        tape, "Cast", value, kind=kind, function=lambda x: x.astype(DTYPES[kind]), key=kind
    )


def apply(
    tape: Tape, name: str, *inputs: Value, kind: str = "f", function: Any = None, key: Any = None
) -> Value:
    """Record one operation on operands of equal rank, as cheaply as their values allow."""
    shape = np.broadcast_shapes(*(value.shape for value in inputs))
    inputs = tuple(_smallest(tape, value) for value in inputs)
    result = None
    if not all(value.constant for value in inputs):
        result = _simplify(tape, name, inputs, kind)
    elif name == "Mul" and kind == "f":
        function = constant_product
    if result is None:
        default, nanoseconds = FUNCTIONS.get(name, (None, 5))
        own = np.broadcast_shapes(*(value.shape for value in inputs))
        kernel = function or default
        if isinstance(kernel, np.ufunc) and own and 1 < own[-1] < 16:
            # NumPy is slow when its innermost loop is short.
            kernel = partial(kernel, order="F")
        step = Step(name, kernel, inputs, "each", nanoseconds=nanoseconds * math.prod(own))
        [result] = tape.record(step, key, [(own, kind)])
        result.low, result.high = _range(name, inputs)
    return tape.broadcast(result, shape)


def _smallest(tape: Tape, value: Value) -> Value:
    if value.size > 1 and value.uniform is not None:
        return _filled(tape, value.uniform, value)
    return unbroadcast(value)


def _filled(tape: Tape, number: Any, like: Value) -> Value:
    return tape.constant(np.full((1,) * len(like.shape), number))


def _bounds(value: Value) -> tuple[float, float]:
    if value.constant and value.size and value.kind != "c":
        return float(value.data.min()), float(value.data.max())
    return value.low, value.high


def _range(name: str, inputs: Sequence[Value]) -> tuple[float, float]:
    if name in ("Add", "Mul", "TrueDiv") and all(_bounds(value)[0] >= 0 for value in inputs):
        return 0, math.inf
    return RANGES.get(name, (-math.inf, math.inf))


def _simplify(tape: Tape, name: str, inputs: Sequence[Value], kind: str) -> Value | None:
    """An equal value that costs less, if the constants allow one."""
    a, b = inputs[0], inputs[-1]
    if name in ("Add", "Mul") or (name in ("AND", "OR") and kind == "b"):
        for one, other in ((a, b), (b, a)):
            if one.uniform == int(name in ("Mul", "AND")):
                return other
            if one.uniform == {"Mul": 0, "AND": 0, "OR": 1, "Add": math.nan}[name]:
                return one
            if name == "Mul" and one.uniform == -1:
                return apply(tape, "Neg", other, kind=kind)
    elif (name == "Sub" and b.uniform == 0) or (
        name == "TrueDiv" and (b.uniform == 1 or a.uniform == 0)
    ):
        return a
    elif name in UNDOES and (inner := a.made_by(UNDOES[name])):
        return inner.inputs[0]
    elif name == "Pow" and kind == "f" and b.uniform in POWERS:
        return reduce(lambda x, each: apply(tape, each, x), POWERS[b.uniform], a)
    elif name == "Pow" and b.uniform == 0:
        return _filled(tape, DTYPES[kind](1), a)
    elif name == "Switch":
        return _simplify_switch(tape, *inputs)
    elif name in ("GE", "GT", "LE", "LT"):
        (a_low, a_high), (b_low, b_high) = _bounds(a), _bounds(b)
        extremes = FUNCTIONS[name][0]([a_low, a_high], [b_high, b_low])
        if extremes[0] == extremes[1] and not np.isnan([a_low, b_low]).any():
            return _filled(tape, extremes[0], a)
    elif name in TABULATED:
        return _tabulate(tape, name, inputs)
    elif name == "LogRising":
        return _tabulate_rising(tape, *inputs)
    return None


def _simplify_switch(tape: Tape, condition: Value, yes: Value, no: Value) -> Value | None:
    if yes is no:
        return yes
    if not condition.constant:
        return None
    condition = cast(tape, condition, "b")
    if condition.uniform is not None:
        return yes if condition.uniform else no
    for name in ("Neg", "Softplus", "Log", "Sigmoid"):
        if (left := yes.made_by(name)) and (right := no.made_by(name)) and yes.kind == "f":
            return apply(tape, name, apply(tape, "Switch", condition, *left.inputs, *right.inputs))
    for negated, other, sign in ((yes, no, -1.0), (no, yes, 1.0)):
        if (step := negated.made_by("Neg")) and step.inputs[0] is other and other.kind == "f":
            return apply(tape, "Mul", tape.constant(np.where(condition.data, sign, -sign)), other)
    return None


def _tabulate(tape: Tape, name: str, inputs: Sequence[Value]) -> Value | None:
    """Evaluate f(counts + scalar) once for each distinct count."""
    *order, argument = inputs
    if argument.size < 200 or any(value.size > 1 for value in order):
        return None
    offset, rest = 0.0, argument
    while (step := rest.made_by("Add")) and any(value.constant for value in step.inputs):
        rest, data = sorted(step.inputs, key=lambda value: value.constant)
        offset = offset + data.data
    if rest.size > 1:
        return None
    distinct, where = np.unique(offset, return_inverse=True)
    if 4 * distinct.size > argument.size:
        return None
    function, nanoseconds = FUNCTIONS[name]
    fixed = [value.data.item() for value in order]
    where = where.reshape(argument.shape)

    def kernel(scalar: Any) -> np.ndarray:
        column = scalar.reshape((*leading(scalar, where.ndim), 1))
        return function(*fixed, column + distinct).take(where, axis=-1)

    step = Step("table", kernel, (rest,), nanoseconds=nanoseconds * distinct.size + where.size)
    return tape.record(step, (name, *inputs), [(argument.shape, "f")])[0]


def _tabulate_rising(tape: Tape, order: Value, x: Value, steps: Value) -> Value | None:
    """Likewise for the rising factorial of a scalar."""
    if x.size > 1 or steps.size < 200 or not (order.constant and steps.constant):
        return None
    distinct, where = np.unique(steps.data, return_inverse=True)
    function, nanoseconds = FUNCTIONS["LogRising"]

    def kernel(scalar: Any) -> np.ndarray:
        column = scalar.reshape((*leading(scalar, where.ndim), 1))
        return function(order.data, column, distinct).take(where, axis=-1)

    step = Step("table", kernel, (x,), nanoseconds=nanoseconds * distinct.size + where.size)
    return tape.record(step, ("LogRising", order, steps), [(steps.shape, "f")])[0]


def _function(op: Any) -> Kernel:
    """The NumPy form of a scalar Op; a Python loop only if it has none."""
    if (name := type(op).__name__) in FUNCTIONS:
        return FUNCTIONS[name][0]
    if name in ("Identity", "Second"):
        return lambda *x: np.broadcast_arrays(*x)[-1]
    if name == "Cast":
        return lambda x: np.asarray(x).astype(DTYPES[kind_of(op.o_type.dtype)])
    if spec := getattr(op, "nfunc_spec", None):
        module, _, attribute = spec[0].rpartition(".")
        return getattr(importlib.import_module(module or "numpy"), attribute)
    return np.vectorize(op.impl)


def _general(op: Any, kinds: Sequence[str]) -> Kernel:
    """A scalar Op with no simplification: any number of operands and results."""
    if isinstance(op, ScalarLoop):
        return _loop(op)
    name, function = type(op).__name__, _function(op)
    first_number = int(name == "Switch")

    def kernel(*arguments: Any) -> Any:
        if kinds[0] == "f" and not any(map(np.iscomplexobj, arguments)):
            numbers = (np.asarray(x, float) for x in arguments[first_number:])
            arguments = (*arguments[:first_number], *numbers)
        return reduce(function, arguments) if name in ("Add", "Mul") else function(*arguments)

    return kernel


def _loop(op: Any) -> Callable[..., Any]:
    """A series expansion, run on whole arrays until every element has stopped."""
    graph = op.fgraph
    body = [
        (_general(node.op, [kind_of(out.type.dtype) for out in node.outputs]), node)
        for node in graph.toposort()
    ]
    constants = {v: v.data for v in ancestors(graph.outputs) if isinstance(v, Constant)}
    carried = len(graph.outputs) - op.is_while

    def kernel(*arguments: Any) -> Any:
        steps, *state = np.broadcast_arrays(*arguments)
        done = np.zeros(steps.shape, bool)
        for index in range(steps.max(initial=0)):
            active = ~done & (index < steps)
            if not active.any():
                break
            known = constants | dict(zip(graph.inputs, state, strict=True))
            for function, node in body:
                known[node.outputs[0]] = function(*(known[v] for v in node.inputs))
            new = [known[v] for v in graph.outputs]
            state[:carried] = [np.where(active, new[i], state[i]) for i in range(carried)]
            if op.is_while:
                # A NaN never meets the stopping rule, and would hold up the whole batch.
                lost = reduce(np.logical_or, map(np.isnan, state))
                done = done | (active & (new[-1] | lost))
        results = (*state[:carried], *[done] * op.is_while)
        return results if len(results) > 1 else results[0]

    return kernel
