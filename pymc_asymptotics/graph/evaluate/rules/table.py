"""The table of rules by which Ops become tape steps, and the steps that many of them share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply

from pymc_asymptotics.graph.evaluate.tape import DynamicShapeError, Step, Tape, Value, leading

type Rule = Callable[[Tape, Any, Apply, Sequence[Value]], Sequence[Value] | None]
RULES: dict[str, Rule] = {}


def rule(*names: str) -> Callable[[Rule], Rule]:
    """Register how Ops of these classes are recorded; a rule may decline by returning None."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names, function))
        return function

    return register


def constants(values: Sequence[Value]) -> list[Any]:
    if not all(value.constant for value in values):
        raise DynamicShapeError
    return [value.data for value in values]


def numbered(value: Value) -> np.ndarray:
    return np.arange(value.size).reshape(value.shape)


def moved(tape: Tape, name: str, key: Any, kernel: Any, *inputs: Value) -> Sequence[Value]:
    results = tape.record(Step(name, kernel, inputs, "move"), key)
    if len(inputs) == 1:
        for result in results:
            result.low, result.high = inputs[0].low, inputs[0].high
    return results


def reshape(tape: Tape, x: Value, shape: tuple[int, ...]) -> Value:
    x = step.inputs[0] if (step := x.made_by("reshape")) else x
    if shape == x.shape:
        return x
    ndim = len(x.shape)
    [result] = moved(tape, "reshape", shape, lambda a: a.reshape(leading(a, ndim) + shape), x)
    if result.step:
        result.step.nanoseconds = 0
    return result


def gather(tape: Tape, x: Value, positions: np.ndarray, key: Any) -> Value:
    """Pick elements of `x` by their flat positions."""
    if positions.size == x.size and np.array_equal(positions.ravel(), np.arange(x.size)):
        return reshape(tape, x, positions.shape)
    flat = reshape(tape, x, (x.size,))
    return moved(tape, "gather", key, lambda a: a.take(positions, axis=-1), flat)[0]
