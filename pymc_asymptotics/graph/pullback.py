"""A function and its derivatives as separate programs, which reuse what it computed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import gradient, gradients, inner
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.sparsity.pattern import dependencies


class Pullback:
    """Evaluates `outputs` at one point, and later the derivatives there of `targets` in `wrt`."""

    def __init__(
        self,
        context: Context,
        outputs: Sequence[Variable],
        targets: Sequence[Variable],
        wrt: Variable,
    ) -> None:
        schedule, position = context.trace(targets), list(context.examples).index(wrt)
        columns = [pattern.columns() for pattern in dependencies(schedule, [position])]
        self.involved, self._size = np.unique(np.concatenate(columns)), wrt.type.shape[0]
        self._weights = [pt.tensor(shape=v.shape, dtype="float64") for v in schedule.outputs]
        self._pulled = gradient(sum(map(inner, targets, self._weights, strict=True)), wrt)
        forward = {v for v in ancestors(outputs) if v.owner and isinstance(v.type, pt.TensorType)}
        read = [v for node in toposort([self._pulled], blockers=forward) for v in node.inputs]
        shared = [v for v in dict.fromkeys(read) if v in forward]
        traced = zip(shared, context.trace(shared).outputs, strict=True)
        shared = [v for v, value in traced if not value.constant]
        values = context.program(shared)(*context.examples.values())
        examples = {**context.examples, **dict(zip(shared, values, strict=True))}
        self._context = replace(context, examples=examples)
        extended = self._context.taking(*self._weights)
        self.backward = extended.program([pt.zeros(()), self._pulled], derivative=True)
        schedule = self.backward.schedule
        used = {*schedule.outputs, *(value for step in schedule.steps for value in step.inputs)}
        inputs = schedule.inputs[len(context.examples) :][: len(shared)]
        # Many are read for their shapes alone, and need not be kept.
        self._spare = [None if value in used else value.stand_in() for value in inputs]
        kept = [v for v, spare in zip(shared, self._spare, strict=True) if spare is None]
        self.forward, self._count = context.program([*outputs, *kept]), len(outputs)

    def __call__(self, *point: np.ndarray) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """The outputs, and what `pull` and `push` need."""
        results = self.forward(*point)
        kept = iter(results[self._count :])
        saved = [next(kept) if spare is None else spare for spare in self._spare]
        return results[: self._count], [*point, *saved]

    def pull(self, saved: Sequence[np.ndarray], weights: Sequence[np.ndarray]) -> np.ndarray:
        """The gradient of the targets' weighted sum."""
        return self.backward(*saved, *weights)[1]

    @cached_property
    def _tangent(self) -> Program:
        direction = vector(self._size)
        changes = gradients(inner(self._pulled, direction), self._weights)
        context = self._context.fixing(
            {v: np.broadcast_to(1.0, v.type.shape) for v in self._weights}
        )
        return context.taking(direction).program([pt.zeros(()), *changes], derivative=True)

    def push(self, saved: Sequence[np.ndarray]) -> Iterator[tuple[int, list[np.ndarray]]]:
        """Each element of `wrt` that is involved, and the targets' derivatives in it."""
        for k in self.involved:
            yield k, self._tangent(*saved, np.eye(self._size)[k])[1:]
