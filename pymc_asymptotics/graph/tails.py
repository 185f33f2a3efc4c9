"""Logs of probabilities, taken from the argument of their link and so exact far in its tails."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from pymc_asymptotics.graph.limits import log_ndtr
from pymc_asymptotics.graph.sums import maker, number, shaped_like, terms_of

SELECTIONS = {"ViewOp", "Identity", "DimShuffle", "SpecifyShape", "Reshape", "Alloc"}
SELECTIONS |= {"Subtensor", "AdvancedSubtensor"}
EPSILON = sys.float_info.epsilon
FAR = 1e100  # stands in for infinity, whose derivatives would be NaN
NEGLIGIBLE = -100.0  # a log-probability that is lost beside 1, and whose powers do not overflow
SUPPORTS = {"logistic": (-FAR, FAR), "normal": (-FAR, FAR), "exponential": (0.0, FAR)}


@dataclass(frozen=True)
class Interval:
    """The probability that a standard `law` gives it. None is the end of the support."""

    law: str
    lower: Variable | None
    upper: Variable | None

    def map(self, function: Callable[[Variable], Variable]) -> Interval:
        ends = (None if end is None else function(end) for end in (self.lower, self.upper))
        return Interval(self.law, *ends)

    def log(self) -> Variable:
        lower, upper = self.lower, self.upper
        if self.law == "exponential":
            start = 0.0 if lower is None else lower
            return -start if upper is None else log_complement(start - upper) - start
        log_cdf = log_ndtr if self.law == "normal" else lambda z: -pt.softplus(-z)
        if lower is None or upper is None:
            return log_cdf(upper if lower is None else -lower)
        if self.law == "logistic":
            return log_cdf(upper) + log_cdf(-lower) + log_complement(lower - upper)
        right = lower + upper > 0  # reflected into the left tail, where the logs differ most
        near = log_cdf(pt.where(right, -lower, upper))
        return near + log_complement(log_cdf(pt.where(right, -upper, lower)) - near)


def log_complement(log_p: Variable) -> Variable:
    return pt.log1mexp(pt.where(log_p < NEGLIGIBLE, NEGLIGIBLE, log_p))


def interval_reader() -> Callable[[Variable], Interval | None]:
    """A function that reads a probability as an interval, if it is one, and remembers."""

    @cache
    def read(p: Variable) -> Interval | None:
        name = maker(p)
        inputs = p.owner.inputs if name else []
        if name == "Sigmoid":
            return Interval("logistic", None, inputs[0])
        if name == "Exp":  # complementary log-log links, and survival functions
            return Interval("exponential", -inputs[0], None)
        if name in SELECTIONS and (whole := read(inputs[0])):
            return whole.map(lambda end: p.owner.op(end, *inputs[1:]))
        if name == "Second" and (whole := read(inputs[1])):
            return whole.map(lambda end: pt.second(inputs[0], end))
        if name == "Switch" and is_guard(*inputs):
            return read(inputs[2])
        if name == "Join":
            return _joined(p, read)
        if name in ("Add", "Sub", "Mul", "TrueDiv") and (found := _combined(p, read)):
            return found.map(lambda end: shaped_like(end, p))
        return None

    return read


def is_guard(condition: Variable, instead: Variable, p: Variable) -> bool:
    """Whether a switch keeps a probability one rounding error from 0 or 1, as Bambi's links do."""
    if maker(condition) not in ("EQ", "LT", "GT") or condition.owner.inputs[0] is not p:
        return False
    edges = {0: EPSILON, 1: 1 - EPSILON}
    tested, moved = number(condition.owner.inputs[1]), number(instead)
    return any(moved == inside and tested in (edge, inside) for edge, inside in edges.items())


def _combined(p: Variable, read: Callable[[Variable], Interval | None]) -> Interval | None:
    """A normal distribution function, a complement, or a difference of two tails."""
    terms = terms_of(p)
    constant = terms.pop(None, 0.0)
    if p in terms:
        return None
    parts = sorted(terms, key=terms.__getitem__)
    form: tuple[float, ...] = constant, *(terms[part] for part in parts)
    if len(parts) == 1 and (name := maker(parts[0])) in ("Erf", "Erfc"):
        signs: dict[Any, int] = {("Erf", 0.5, 0.5): 1, ("Erf", 0.5, -0.5): -1}
        signs |= {("Erfc", 0, 0.5): -1, ("Erfc", 1, -0.5): 1}
        if sign := signs.get((name, *form)):
            return Interval("normal", None, sign * np.sqrt(2) * parts[0].owner.inputs[0])
    elif form == (1, -1) and (tail := read(parts[0])) and None in (tail.lower, tail.upper):
        return Interval(tail.law, tail.upper, tail.lower)
    elif form == (0, -1, 1) and (less := read(parts[0])) and (more := read(parts[1])):
        if less.law == more.law and less.lower is more.lower is None:
            return replace(more, lower=less.upper)
        if less.law == more.law and less.upper is more.upper is None:
            return replace(more, upper=less.lower)
    return None


def _joined(p: Variable, read: Callable[[Variable], Interval | None]) -> Interval | None:
    """Intervals side by side, among which may be the constants 0 and 1."""
    inputs = p.owner.inputs
    pieces = [v for v in inputs if v.type.ndim]
    laws = {found.law for piece in pieces if (found := read(piece))}
    if len(laws) != 1:
        return None
    support = SUPPORTS[law := laws.pop()]
    ends = []
    for piece in pieces:
        if found := read(piece):
            ends.append((found.lower, found.upper))
        elif (value := _filling(piece)) in (0, 1):
            ends.append((None, pt.zeros_like(piece, "float64") + np.float64(support[int(value)])))
        else:
            return None

    def side(index: int) -> Variable | None:
        if all(pair[index] is None for pair in ends):
            return None
        filled = [
            pt.full_like(piece, support[index], "float64") if pair[index] is None else pair[index]
            for piece, pair in zip(pieces, ends, strict=True)
        ]
        return p.owner.op(*inputs[: -len(pieces)], *filled)

    return Interval(law, side(0), side(1))


def _filling(variable: Variable) -> float | None:
    while (name := maker(variable)) in (*SELECTIONS, "Second"):
        variable = variable.owner.inputs[name == "Second"]
    values = np.unique(getattr(variable, "data", []))
    return float(values[0]) if len(values) == 1 else None
