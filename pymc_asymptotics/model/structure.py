"""Who depends on whom in a model's generative graph."""

from collections.abc import Container, Sequence
from functools import cached_property
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import toposort, walk
from pytensor.tensor.random.type import RandomType

from pymc_asymptotics.graph.compat import value_inputs
from pymc_asymptotics.graph.context import Context
from pymc_asymptotics.graph.rebuild import without_labels
from pymc_asymptotics.model.snapshot import Snapshot


class Structure:
    """Who depends on whom."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        self.names = {snapshot.values[name]: name for name in snapshot.free}
        self.arguments = {name: self._arguments(name) for name in snapshot.rvs}
        self.arguments |= {n: without_labels([g]) for n, g in snapshot.potentials.items()}
        self.parents = {name: self.sources(graphs) for name, graphs in self.arguments.items()}
        terms = [*snapshot.observed, *snapshot.potentials]
        self.likelihood = [graph for name in terms for graph in self.arguments[name]]
        self.continuous = {name for name in snapshot.free if not snapshot.is_discrete(name)}

    def _arguments(self, name: str) -> list[Variable]:
        """The numbers that parameterise a distribution, through any component distributions."""
        found, pending = [], self.snapshot.arguments(name)
        while pending:
            variable = pending.pop(0)
            if variable.owner and hasattr(variable.owner.op, "ndim_supp"):
                pending += variable.owner.inputs
            elif hasattr(variable.type, "dtype") and not isinstance(variable.type, RandomType):
                found.append(variable)
        return without_labels(found)

    def sources(self, graphs: Sequence[Variable], stop: Container[Variable] = ()) -> set[str]:
        """The free variables whose values the graphs read, other than through `stop`."""
        reached = walk(graphs, lambda v: () if v in stop or not v.owner else value_inputs(v.owner))
        return {self.names[variable] for variable in reached if variable in self.names}

    def children(self, name: str) -> list[str]:
        return [child for child, own in self.parents.items() if name in own]

    def is_imputed(self, name: str) -> bool:
        stem = name.removesuffix("_unobserved")
        return stem != name and f"{stem}_observed" in self.snapshot.observed

    def uniform(self, graph: Variable) -> Any:
        """The one number that fills a graph of constants and data; otherwise None."""
        return self.context.trace([graph]).outputs[0].uniform

    @cached_property
    def context(self) -> Context:
        start = {self.snapshot.values[name]: x for name, x in self.snapshot.start.items()}
        return Context(start, self.snapshot.data)

    @cached_property
    def nodes(self) -> list[Apply]:
        return list(toposort([graph for graphs in self.arguments.values() for graph in graphs]))
