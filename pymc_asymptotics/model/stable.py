"""Log-densities rewritten to keep their digits as a parameter goes to a limit.

PyMC's formulas subtract numbers that grow with a dispersion, and take logs of probabilities that
have rounded to 0 or 1. The rules here match those expressions, not families, so they also reach
mixtures, truncations and densities written by hand.
"""

from collections.abc import Callable, Collection, Mapping
from itertools import combinations

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.type import TensorType

from pymc_asymptotics.graph.evaluate.program import evaluate
from pymc_asymptotics.graph.limits import log_ndtr, log_rising
from pymc_asymptotics.graph.sums import (
    Terms,
    maker,
    number,
    shaped_like,
    summed,
    terms_of,
    unpadded,
)
from pymc_asymptotics.graph.tails import EPSILON, interval_reader, is_guard, log_complement

POISSON_FROM = 1e10  # the dispersion at which PyMC's negative binomial jumps to a Poisson
LONGEST_SUM = 200  # terms that cost as much as the incomplete beta function's derivative


def keep_digits(
    graphs: Mapping[str, Variable], parameters: Collection[Variable]
) -> dict[str, Variable]:
    """Equal graphs, accurate for extreme values of the continuous `parameters`."""
    rules = Rules(parameters)
    copies: dict[Variable, Variable] = {}
    for node in toposort(graphs.values()):
        inputs = [copies.get(v, v) for v in node.inputs]
        copy = node if inputs == node.inputs else node.clone_with_new_inputs(inputs)
        for old, new in zip(node.outputs, copy.outputs, strict=True):
            copies[old] = rules.improve(new)
    return {name: copies.get(graph, graph) for name, graph in graphs.items()}


class Rules:
    """Each rule returns a better form of one variable, or None."""

    def __init__(self, parameters: Collection[Variable]) -> None:
        self._varies = dict.fromkeys(parameters, True)
        self._interval = interval_reader()
        self._log_cdfs: set[Variable | None] = set()

    def varies(self, variable: Variable | None) -> bool:
        if variable is None:
            return False
        for node in toposort([variable], blockers=self._varies):
            found = any(self._varies.get(v, False) for v in node.inputs)
            self._varies |= dict.fromkeys(node.outputs, found)
        return self._varies.get(variable, False)

    def improve(self, old: Variable) -> Variable:
        rules = {"Add": self._sum, "Sub": self._sum, "Log": self._log, "Switch": self._switch}
        rule = (rules | {"Log1mexp": self._complement}).get(maker(old))
        if not (rule and isinstance(old.type, TensorType) and self.varies(old)):
            return old
        if (new := rule(old)) is None:
            return old
        return old.type.filter_variable(pt.cast(shaped_like(new, old), old.type.dtype))

    def _sum(self, total: Variable) -> Variable | None:
        """gammaln(x + steps) - gammaln(x), where only x has parameters, is a rising factorial."""
        terms = terms_of(total)
        gammas = [term for term in terms if maker(term) == "GammaLn" and self.varies(term)]
        arguments = {term: terms_of(term.owner.inputs[0]) for term in gammas}
        size = len(terms)
        for short, long in combinations(sorted(gammas, key=lambda g: len(arguments[g])), 2):
            if short in terms and terms[short] == -terms.get(long, 0):
                steps = _difference(arguments[long], arguments[short])
                if not any(map(self.varies, steps)):
                    del terms[short]
                    terms[log_rising(summed(arguments[short]), summed(steps))] = terms.pop(long)
        return summed(terms) if len(terms) < size else None

    def _log(self, log: Variable) -> Variable | None:
        p = unpadded(log.owner.inputs[0])
        counts: dict[str, Callable[..., Variable | None]]
        counts = {"GammaIncC": self._poisson_log_cdf, "BetaInc": self._negative_binomial_log_cdf}
        if log_cdf := counts.get(maker(p)):
            self._log_cdfs.add(new := log_cdf(*p.owner.inputs))
            return new
        interval = self._interval(p)
        return interval and interval.log()

    def _complement(self, log: Variable) -> Variable | None:
        """A truncation far below the mean, where the usual derivatives overflow."""
        of_count = not self._log_cdfs.isdisjoint(ancestors([log]))
        return log_complement(*log.owner.inputs) if of_count else None

    def _switch(self, switch: Variable) -> Variable | None:
        condition, yes, no = switch.owner.inputs
        if maker(yes) == maker(no) == "LogNdtr":  # half the work for a probit
            return log_ndtr(pt.where(condition, *yes.owner.inputs, *no.owner.inputs))
        if is_guard(condition, yes, no):  # made monotone, or differences of it can be negative
            return pt.where((pt.lt if number(yes) == EPSILON else pt.gt)(no, yes), yes, no)
        test = unpadded(condition)
        jumps = maker(test) == "GT" and number(test.owner.inputs[1]) == POISSON_FROM
        return no if jumps and "LogRising" in map(maker, terms_of(no)) else None

    def _poisson_log_cdf(self, count: Variable, mean: Variable) -> Variable | None:
        """Of fewer than `count` events. Near 0 it needs its digits, for the complement's sake."""
        if (known := _constant(count)) is None:
            return None
        if (known == 1).all():
            return -mean
        above = pt.gammainc(count, mean)
        small = above < 0.5
        below = pt.where(small, 1, pt.gammaincc(count, mean))
        return pt.log1p(-pt.where(small, above, 0)) + pt.log(below)

    def _negative_binomial_log_cdf(
        self, n: Variable, count: Variable, p: Variable
    ) -> Variable | None:
        """Of fewer than `count` failures, as the sum of their probabilities."""
        known = _constant(count)
        if known is None or not np.isin(known[known > 0], np.arange(LONGEST_SUM + 1)).all():
            return None
        none = n * self.improve(pt.log(p))
        if known.max() <= 1:
            return none
        failures = np.arange(known.max(), dtype=float)
        terms = log_rising(n[..., None], failures) - pt.gammaln(failures + 1)
        terms += pt.where(failures > 0, failures * self.improve(pt.log(1 - p))[..., None], 0)
        counted = failures < np.maximum(known, 1)[..., None]
        return none + pt.logsumexp(pt.where(counted, terms, -np.inf), axis=-1)


def _difference(a: Terms, b: Terms) -> Terms:
    return {term: weight for term in a | b if (weight := a.get(term, 0) - b.get(term, 0))}


def _constant(variable: Variable) -> np.ndarray | None:
    """The value, up to broadcasting, of elementwise operations on constants."""
    if isinstance(variable := unpadded(variable), Constant):
        return np.asarray(variable.data)
    name = maker(variable)
    if name in ("Second", "Alloc"):
        return _constant(variable.owner.inputs[name == "Second"])
    if not (name and isinstance(variable.owner.op, Elemwise)):
        return None
    values = [_constant(v) for v in variable.owner.inputs]
    if any(value is None for value in values):
        return None
    return np.asarray(evaluate([variable.owner.op(*map(pt.constant, values))], {})[0])
