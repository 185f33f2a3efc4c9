"""The independent blocks into which the latents, and the terms that mention them, fall."""

from collections.abc import Mapping
from functools import cached_property, reduce

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.context import vector
from pymc_asymptotics.graph.derivatives import gradient, inner
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.numerics.linalg.segments import Summer, entries, pattern_of
from pymc_asymptotics.objectives.marginal.conditional import Conditional


class Blocks:
    """`of_latent` and `of_term` give block numbers; a term free of latents has number `count`."""

    def __init__(self, conditional: Conditional, terms: Mapping[tuple[str, str], Variable]) -> None:
        from scipy.sparse.csgraph import connected_components

        self.conditional = conditional
        self.terms = {key: term.ravel() for key, term in terms.items()}
        context, size = conditional.context, conditional.size
        self.program = context.program(list(self.terms.values()))
        schedule = self.program.schedule
        patterns = dependencies(schedule, [list(context.examples).index(conditional.u)])
        firsts, links = [], [np.zeros((2, 0), int)]
        for pattern, value in zip(patterns, schedule.outputs, strict=True):
            first = np.full(value.size, pattern.full[0] if len(pattern.full) else -1)
            links.append(np.array([pattern.full, np.roll(pattern.full, 1)]))
            if pattern.thin is not None:
                rows, columns = entries(pattern.thin)
                if not len(pattern.full):
                    first[rows] = columns
                links.append(np.array([first[rows], columns]))
            firsts.append(first)
        ends = np.hstack(links)
        graph = pattern_of(ends[0], ends[1], (size, size))
        self.count, self.of_latent = connected_components(graph, directed=False)
        numbers = np.append(self.of_latent, self.count)
        self.of_term = dict(zip(terms, (numbers[first] for first in firsts), strict=True))
        sizes = np.bincount(self.of_latent)
        self.largest = int(sizes.max())
        self.position = np.empty(size, int)  # of each latent within its block
        order = np.argsort(self.of_latent, kind="stable")
        self.position[order] = np.arange(size) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.by_latent = Summer(self.of_latent, self.count)
        self._by_term = [Summer(own, self.count + 1) for own in self.of_term.values()]

    def totals(self, terms: list[np.ndarray]) -> np.ndarray:
        """Each block's log-density, from the program's results."""
        sums = (add(term) for add, term in zip(self._by_term, terms, strict=True))
        return reduce(np.add, sums)[..., :-1]

    @cached_property
    def weighted_slope(self) -> Program:
        """The gradient in the parameters when each block's terms have a weight, given last."""
        conditional, weights = self.conditional, vector(self.count + 1)
        total = sum(
            inner(term, weights[pt.constant(self.of_term[key])]) for key, term in self.terms.items()
        )
        outputs = [conditional.logp, gradient(total, conditional.theta)]
        return conditional.context.taking(weights).program(outputs, derivative=True)
