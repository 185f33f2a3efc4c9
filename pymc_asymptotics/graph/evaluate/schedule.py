"""Running a tape, with the work that does not change between calls done once."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from pymc_asymptotics.graph.evaluate.special import masked_product, masked_quotient
from pymc_asymptotics.graph.evaluate.tape import Kernel, Step, Tape, Value, several

type Instruction = tuple[Kernel, list[int], Any, list[int]]
MASKED: dict[str, Kernel] = {"Mul": masked_product, "TrueDiv": masked_quotient}
NESTED = ("scan", "blockwise")  # steps that run a schedule of their own


class Schedule:
    """The steps from `inputs` to `outputs`, laid out over a list of slots."""

    def __init__(self, tape: Tape, inputs: Sequence[Value], outputs: Sequence[Value]) -> None:
        self.tape, self.inputs, self.outputs = tape, list(inputs), list(outputs)
        self.steps = tape.needed_for(outputs)
        used = [value for step in self.steps for value in (*step.inputs, *step.outputs)]
        self.slot = {v: i for i, v in enumerate(dict.fromkeys([*inputs, *used, *outputs]))}
        self.blank = [value.data for value in self.slot]
        self.masked: frozenset[Step] = frozenset()
        self._maskable = frozenset(
            step
            for step in self.steps
            if step.name in NESTED or (step.name in MASKED and step.outputs[0].kind == "f")
        )
        self._plans: dict[Any, list[list[Instruction]]] = {}
        self.calls = sum(step.calls for step in self.steps)
        self.nanoseconds = sum(step.cost for step in self.steps)

    def plan(self, stages: tuple[int, ...], mask_all: bool = False) -> list[list[Instruction]]:
        """Group the steps by the latest stage (0, 1 or 2) among the inputs they depend on."""
        key = stages, self._maskable if mask_all else self.masked
        if key not in self._plans:
            stage = dict(zip(self.inputs, stages, strict=True))
            groups: list[list[Step]] = [[], [], []]
            for step in self.steps:
                latest = max(stage.get(value, 0) for value in step.inputs)
                stage.update(dict.fromkeys(step.outputs, latest))
                groups[latest].append(step)
            last_use = {v: step for group in groups for step in group for v in step.inputs}
            for value in self.outputs:
                last_use.pop(value, None)
            self._plans[key] = [
                [self._instruction(step, last_use, key[1]) for step in group] for group in groups
            ]
        return self._plans[key]

    def _instruction(
        self, step: Step, last_use: dict[Value, Step], masked: frozenset[Step]
    ) -> Instruction:
        targets = [self.slot[value] for value in step.outputs]
        return (
            _masked_kernel(step) if step in masked else step.kernel,
            [self.slot[value] for value in step.inputs],
            targets[0] if len(targets) == 1 else targets,
            [self.slot[value] for value in step.inputs if last_use.get(value) is step],
        )

    def results(self, slots: list[Any]) -> list[Any]:
        return [slots[self.slot[value]] for value in self.outputs]

    def given_last(
        self, last: Sequence[Any], mask_all: bool
    ) -> Callable[[Sequence[Any]], list[Any]]:
        """A function of the first inputs alone."""
        count = len(self.inputs) - len(last)
        once, _, each = self.plan((2,) * count + (0,) * len(last), mask_all)
        ready = run(once, [*[None] * count, *last, *self.blank[len(self.inputs) :]])[count:]
        return lambda first: self.results(run(each, [*first, *ready]))

    def mask_zeros(self, arguments: Sequence[Any], exact: Sequence[Value]) -> bool:
        """Let zeros win in the products where they met an inf or NaN; say if any was new.

        The derivative of a branch that `switch` did not take is multiplied by zero, and is often
        infinite. Steps that lead to `exact` are left alone.
        """
        protected = set(self.tape.needed_for(exact))
        known = dict(zip(self.inputs, arguments, strict=True))
        found = set(self.masked)
        for step in self.steps:
            operands = [known.get(value, value.data) for value in step.inputs]
            result = step.kernel(*operands)
            if step.name in NESTED and step not in protected and _has_nan(result):
                found.add(step)
                result = _masked_kernel(step)(*operands)
            if step.name in MASKED and step not in protected and (bad := np.isnan(result)).any():
                result = MASKED[step.name](*operands)
                if not np.isnan(result[bad]).all():
                    found.add(step)
            known.update(zip(step.outputs, several(result), strict=True))
        new, self.masked = found != self.masked, frozenset(found)
        return new


def _has_nan(result: Any) -> bool:
    return any(x.dtype.kind == "f" and np.isnan(x).any() for x in map(np.asarray, several(result)))


def _masked_kernel(step: Step) -> Kernel:
    return partial(step.kernel, masked=True) if step.name in NESTED else MASKED[step.name]


def run(instructions: Sequence[Instruction], slots: list[Any]) -> list[Any]:
    """Fill the slots in place, releasing each array after its last use."""
    for kernel, sources, target, spent in instructions:
        result = kernel(*[slots[source] for source in sources])
        if target.__class__ is int:
            slots[target] = result
        else:
            for index, array in zip(target, result, strict=True):
                slots[index] = array
        for index in spent:
            slots[index] = None
    return slots
