"""Recognising that two PyMC models are one graph with different data."""

from collections.abc import Collection
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort

from pymc_asymptotics.graph.rebuild import rebuild


@dataclass(frozen=True)
class Outline:
    """A model's graph without its numbers, which are `arrays`, one for each of `leaves`."""

    structure: list[Any]
    leaves: list[Variable]
    arrays: list[np.ndarray]
    in_transforms: int  # the last leaves belong to transforms, where they cannot be replaced

    @classmethod
    def of(cls, model: Any) -> "Outline":
        named = [*model.free_RVs, *model.observed_RVs, *model.potentials, *model.deterministics]
        roots = [*named, *(model.rvs_to_values[rv] for rv in model.observed_RVs)]
        transforms = [(rv, model.rvs_to_transforms[rv]) for rv in model.free_RVs]
        bounds = [
            transform.backward(model.rvs_to_values[rv], *rv.owner.inputs)
            for rv, transform in transforms
            if getattr(transform, "name", "") in ("interval", "chain")
        ]
        structure: list[Any] = [[v.name for v in named], [type(t) for _, t in transforms]]
        numbers: dict[Variable, int] = {}
        leaves, arrays, counts = [], [], []

        def number(variable: Variable) -> int:
            if variable not in numbers:
                numbers[variable] = len(numbers)
                shared = hasattr(variable, "get_value")
                data = (
                    variable.get_value(borrow=True) if shared else getattr(variable, "data", None)
                )
                if isinstance(data, np.ndarray | np.generic):
                    leaves.append(variable)
                    arrays.append(np.asarray(data))
                    structure.append((variable.type, data.shape))
                elif data is not None and not isinstance(data, np.random.Generator):
                    structure.append(object())  # such as a sparse matrix: never taken as equal
            return numbers[variable]

        for outputs in (roots, bounds):
            for node in toposort(outputs, blockers=list(numbers)):
                structure.append((node.op, [number(v) for v in (*node.inputs, *node.outputs)]))
            structure.append([number(variable) for variable in outputs])
            counts.append(len(leaves))
        return cls(structure, leaves, arrays, counts[1] - counts[0])

    def differences(self, other: "Outline") -> frozenset[int] | None:
        """Which leaves differ; None if more than their numbers does."""
        if self.structure != other.structure:
            return None
        pairs = enumerate(zip(self.arrays, other.arrays, strict=True))
        found = frozenset(i for i, (a, b) in pairs if not np.array_equal(a, b, equal_nan=True))
        return None if max(found, default=-1) >= len(self.leaves) - self.in_transforms else found


def leaf_name(index: int) -> str:
    return f"replaceable data {index}"


def with_replaceable(model: Any, outline: Outline, indices: Collection[int]) -> Any:
    """What a `Snapshot` reads of a model, with the chosen leaves turned into named data."""
    copies = {}
    for index in indices:
        leaf = outline.leaves[index]
        shared = pytensor.shared(outline.arrays[index], leaf_name(index), shape=leaf.type.shape)
        copies[leaf] = leaf.type.filter_variable(shared)

    def copied(variables: Any) -> list[Variable]:
        return rebuild(list(variables), copies)

    def rekeyed(table: Any) -> dict[Variable, Any]:
        return dict(zip(copied(table), table.values(), strict=True))

    values = rekeyed(model.rvs_to_values)
    return SimpleNamespace(
        free_RVs=copied(model.free_RVs),
        observed_RVs=copied(model.observed_RVs),
        potentials=copied(model.potentials),
        deterministics=copied(model.deterministics),
        named_vars=dict(zip(model.named_vars, copied(model.named_vars.values()), strict=True)),
        rvs_to_values=dict(zip(values, copied(values.values()), strict=True)),
        rvs_to_transforms=rekeyed(model.rvs_to_transforms),
        rvs_to_initial_values=rekeyed(model.rvs_to_initial_values),
        data_vars=[],
        named_vars_to_dims=model.named_vars_to_dims,
        coords=model.coords,
    )
