"""Recognising that two PyMC models are one graph with different data."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import pytensor
from pymc.distributions.custom import CustomDistRV
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, toposort, walk
from pytensor.tensor.shape import Shape, Shape_i

from pymc_asymptotics.graph.compat import log_density_of
from pymc_asymptotics.graph.rebuild import rebuild


@dataclass(frozen=True)
class Outline:
    """A model's graph without its numbers, which are `arrays`, one for each of `leaves`.

    The leaves at the positions in `pinned` cannot be replaced.
    """

    structure: list[Any]
    leaves: list[Variable]
    arrays: list[np.ndarray]
    pinned: frozenset[int]

    @classmethod
    def of(cls, model: Any) -> Outline:
        named = [*model.free_RVs, *model.observed_RVs, *model.potentials, *model.deterministics]
        transforms = [type(model.rvs_to_transforms[rv]) for rv in model.free_RVs]
        reader = _Reader([[v.name for v in named], transforms, _labels(model)])
        reader.read([*named, *(model.rvs_to_values[rv] for rv in model.observed_RVs)])
        closures = list(_closures(model))
        reader.read(closures)
        pinned = set(walk([*closures, *_layout(model)], _value_inputs))
        return cls(
            reader.structure,
            reader.leaves,
            reader.arrays,
            frozenset(i for i, leaf in enumerate(reader.leaves) if leaf in pinned),
        )

    def differences(self, other: Outline) -> frozenset[int] | None:
        """Which leaves differ; None if replacing them would not give the other model."""
        if self.structure != other.structure:
            return None
        pairs = enumerate(zip(self.arrays, other.arrays, strict=True))
        found = frozenset(i for i, (a, b) in pairs if not np.array_equal(a, b, equal_nan=True))
        return None if found & self.pinned else found


class _Reader:
    """Writes graphs down with numbers for their variables."""

    def __init__(self, structure: list[Any]) -> None:
        self.structure = structure
        self.leaves: list[Variable] = []
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[Variable, int] = {}

    def read(self, outputs: Sequence[Variable]) -> None:
        for node in toposort(outputs, blockers=list(self._numbers)):
            # Every CustomDist has a class of its own; its log-density is read as a closure.
            op = node.op.signature if isinstance(node.op, CustomDistRV) else node.op
            self.structure.append((op, [self._number(v) for v in (*node.inputs, *node.outputs)]))
        self.structure.append([self._number(variable) for variable in outputs])

    def _number(self, variable: Variable) -> int:
        if variable not in self._numbers:
            self._numbers[variable] = len(self._numbers)
            self.structure.append(variable.type)
            shared = hasattr(variable, "get_value")
            data = variable.get_value(borrow=True) if shared else getattr(variable, "data", None)
            if isinstance(data, np.ndarray | np.generic):
                self.leaves.append(variable)
                self.arrays.append(np.array(data))  # a copy, as a simulator may refill its buffer
                self.structure.append(data.shape)
            elif data is not None and not isinstance(data, np.random.Generator):
                self.structure.append(object())  # such as a sparse matrix: never taken as equal
        return self._numbers[variable]


def _labels(model: Any) -> dict[str, Any]:
    """The coords by which a hypothesis or a table may name an element; the rows' are left out."""

    def dims(variables: Sequence[Variable]) -> set[str]:
        return {dim for v in variables for dim in model.named_vars_to_dims.get(v.name, ()) if dim}

    named = dims(model.free_RVs) | (dims(model.deterministics) - dims(model.observed_RVs))
    return {dim: model.coords[dim] for dim in named}


def _closures(model: Any) -> Iterator[Variable]:
    """Graphs that functions make on demand, from data that they may have captured."""
    for rv in (*model.free_RVs, *model.observed_RVs):
        transform = model.rvs_to_transforms[rv]
        stateful, custom = getattr(transform, "__dict__", ()), isinstance(rv.owner.op, CustomDistRV)
        blanks = [v.type() for v in rv.owner.inputs] if stateful or custom else []
        if stateful:
            yield transform.backward(model.rvs_to_values[rv], *blanks)
        if custom:
            yield log_density_of(rv.owner.op, rv.type(), *blanks)


def _layout(model: Any) -> Iterator[Variable]:
    """What decides the shapes of the free variables, and the states of the discrete ones."""
    for rv in model.free_RVs:
        if not rv.type.dtype.startswith("float"):
            yield rv
        elif None in rv.type.shape:
            yield from (v for v in ancestors([rv]) if _is_count(v))


def _is_count(variable: Variable) -> bool:
    """A length, or a mask, as opposed to an index for each row."""
    dtype = getattr(variable.type, "dtype", "")
    return dtype == "bool" or ("int" in dtype and variable.type.ndim == 0)


def _value_inputs(variable: Variable) -> list[Variable]:
    node = variable.owner
    return [] if node is None or isinstance(node.op, Shape | Shape_i) else node.inputs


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
