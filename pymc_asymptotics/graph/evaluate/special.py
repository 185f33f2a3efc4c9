"""NumPy forms of PyTensor's scalar operations, where SciPy's are missing or slow."""

from functools import partial, reduce
from typing import Any

import numpy as np
from scipy import special

STIRLING_FROM = 100  # three terms of the series are then good to rounding


def sigmoid(x: Any) -> Any:
    return 1 / (1 + np.exp(-x))


def softplus(x: Any) -> Any:
    result = np.log1p(np.exp(-np.abs(x)))
    result += np.maximum(x, 0)
    return result


def log1mexp(x: Any) -> Any:
    return np.where(x < -np.log(2), np.log1p(-np.exp(x)), np.log(-np.expm1(x)))


def trigamma(x: Any) -> Any:
    if np.size(x) < 64 or (x < 0).any():
        return special.zeta(2, x)
    shift = 9  # the asymptotic series is good to rounding from here on
    total = sum(1 / np.square(x + k) for k in range(shift))
    inverse = 1 / (x + shift)
    bernoulli = [7 / 6, -691 / 2730, 5 / 66, -1 / 30, 1 / 42, -1 / 30, 1 / 6]
    return total + inverse * (1 + inverse * (0.5 + inverse * np.polyval(bernoulli, inverse**2)))


def polygamma(order: Any, x: Any) -> Any:
    return special.polygamma(np.asarray(order).astype(int), x)


def log_rising(order: Any, x: Any, steps: Any) -> Any:
    """A derivative in x of gammaln(x + steps) - gammaln(x).

    For large x, each term of Stirling's series (DLMF 5.11.1) is differenced in closed form.
    """
    k, end = int(np.ravel(order)[0]), x + steps
    direct = (special.gammaln, special.psi, trigamma)[k] if k < 3 else partial(polygamma, k - 1)
    if np.max(x, initial=0) < STIRLING_FROM:
        return direct(end) - direct(x)
    growth = np.log1p(steps / x)

    def change(power: int, times: int) -> Any:
        """Of the derivative of x ** -power, taken so many times."""
        factor = (-1) ** times * special.poch(power, times)
        return factor * x ** -float(power + times) * np.expm1(-(power + times) * growth)

    if k == 0:
        series = steps * (np.log(x) - 1) + (end - 0.5) * growth
    else:
        series = (growth if k == 1 else change(1, k - 2)) - change(1, k - 1) / 2
    series = series + change(1, k) / 12 - change(3, k) / 360 + change(5, k) / 1260
    large = np.minimum(x, end) >= STIRLING_FROM
    return series if large.all() else np.where(large, series, direct(end) - direct(x))


def inverse_mills(x: Any) -> Any:
    return np.sqrt(2 / np.pi) / special.erfcx(-x / np.sqrt(2))


def clip(x: Any, low: Any, high: Any) -> Any:
    """The lower limit wins, as in PyTensor: a left-censored draw is `clip(x, lower, x)`."""
    return np.maximum(np.minimum(x, high), low)


def masked_product(*factors: Any) -> Any:
    """A product in which an exact zero wins over inf and NaN."""
    return reduce(lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b), factors)


def constant_product(a: Any, b: Any) -> Any:
    """Zero wins over inf, since a NaN that is folded into a derivative cannot be masked later."""
    product = a * b
    if not np.isnan(product).any():
        return product
    return np.where(np.isnan(product) & ~np.isnan(a + b), 0.0, product)


def masked_quotient(a: Any, b: Any) -> Any:
    """A quotient in which an exact zero on top wins over anything below."""
    return np.where(a == 0, 0.0, a / b)


# name of the scalar Op: function, nanoseconds an element
FUNCTIONS: dict[str, tuple[Any, float]] = {
    "Abs": (np.abs, 0.4),
    "Add": (np.add, 0.5),
    "AND": (np.bitwise_and, 0.1),
    "Clip": (clip, 1),
    "Erf": (special.erf, 10),
    "Erfc": (special.erfc, 15),
    "Erfcx": (special.erfcx, 10),
    "Exp": (np.exp, 1),
    "GammaLn": (special.gammaln, 15),
    "InverseMills": (inverse_mills, 12),
    "Log": (np.log, 1),
    "Log1mexp": (log1mexp, 6),
    "Log1p": (np.log1p, 1.5),
    "LogNdtr": (special.log_ndtr, 20),
    "LogRising": (log_rising, 30),
    "Maximum": (np.maximum, 0.5),
    "Minimum": (np.minimum, 0.5),
    "Mul": (np.multiply, 0.5),
    "Neg": (np.negative, 0.4),
    "OR": (np.bitwise_or, 0.1),
    "PolyGamma": (polygamma, 200),
    "Pow": (np.power, 4),
    "Psi": (special.psi, 15),
    "Reciprocal": (np.reciprocal, 0.6),
    "Sigmoid": (sigmoid, 2.5),
    "Softplus": (softplus, 4),
    "Sqr": (np.square, 0.4),
    "Sqrt": (np.sqrt, 1),
    "Sub": (np.subtract, 0.5),
    "Switch": (np.where, 1.5),
    "TriGamma": (trigamma, 25),
    "TrueDiv": (np.divide, 0.7),
    "EQ": (np.equal, 0.3),
    "NEQ": (np.not_equal, 0.3),
    "GE": (np.greater_equal, 0.3),
    "GT": (np.greater, 0.3),
    "LE": (np.less_equal, 0.3),
    "LT": (np.less, 0.3),
}
