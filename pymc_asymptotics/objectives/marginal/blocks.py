"""The independent blocks into which the latents, and the terms that mention them, fall."""

from functools import cached_property, reduce
from itertools import starmap

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.context import Context, vector
from pymc_asymptotics.graph.derivatives import gradient, inner
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.sparsity.pattern import dependencies
from pymc_asymptotics.model.density import Terms, total
from pymc_asymptotics.numerics.linalg.segments import Summer, entries, pattern_of


class Blocks:
    """`of_latent` and `of_term` give block numbers; a term free of latents has number `count`."""

    def __init__(self, context: Context, terms: Terms, theta: Variable, u: Variable) -> None:
        from scipy.sparse.csgraph import connected_components

        self.context, self.theta, self.u, size = context, theta, u, u.type.shape[0]
        self.terms = {key: term.ravel() for key, term in terms.items()}
        self.program = context.program(list(self.terms.values()))
        schedule = self.program.schedule
        patterns = dependencies(schedule, [list(context.examples).index(u)])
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
        self.sizes = sizes = np.bincount(self.of_latent)
        self.position = np.empty(size, int)  # of each latent within its block
        order = np.argsort(self.of_latent, kind="stable")
        self.position[order] = np.arange(size) - np.repeat(np.cumsum(sizes) - sizes, sizes)
        self.by_latent = Summer(self.of_latent, self.count)
        self._by_term = {
            i: Summer(own, self.count + 1)
            for i, own in enumerate(self.of_term.values())
            if (own < self.count).any()
        }

    def totals(self, terms: list[np.ndarray]) -> np.ndarray:
        """Each block's log-density, from the program's results."""
        sums = (add(terms[i]) for i, add in self._by_term.items())
        return reduce(np.add, sums)[..., :-1]

    @cached_property
    def second_order(self) -> Program:
        """The gradient in the latents, and its derivative in a direction, given last."""
        logp, direction = total(self.terms.values()), vector(len(self.position))
        slope = gradient(logp, self.u)
        outputs = [logp, slope, gradient(inner(slope, direction), self.u)]
        return self.context.taking(direction).program(outputs, derivative=True)

    @cached_property
    def weighted_gradient(self) -> Program:
        """The gradient in the parameters when each block's terms have a weight, given last."""
        weights = vector(self.count + 1)
        pairs = (
            (term, weights[pt.constant(self.of_term[key])]) for key, term in self.terms.items()
        )
        outputs = [total(self.terms.values()), gradient(sum(starmap(inner, pairs)), self.theta)]
        return self.context.taking(weights).program(outputs, derivative=True)
