"""Derivatives by finite differences, with steps set by the function's own width."""

import numpy as np

from pymc_asymptotics.numerics.objective import Batched


def along(
    function: Batched,
    x: np.ndarray,
    directions: np.ndarray,
    step: float = 1.0,
    centre: np.ndarray | None = None,
) -> np.ndarray:
    """The derivative along each of `directions`, whose batch broadcasts against that of `x`.

    Given the value at `x` as `centre`, the difference is one-sided.
    """
    if centre is not None:
        return (function(x + step * directions) - centre) / step
    return (function(x + step * directions) - function(x - step * directions)) / (2 * step)


def gradient_from_values(function: Batched, x: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The derivative in each coordinate, along a last axis, for a batch of points."""
    offsets = np.diag(steps).reshape(len(steps), *[1] * (x.ndim - 1), len(steps))
    return np.moveaxis(along(function, x, offsets), 0, -1) / steps


def widths(
    values: Batched, x: np.ndarray, drop: float, guess: np.ndarray | None = None
) -> np.ndarray:
    """For each coordinate, about the step at which the function bends by `drop`."""
    width = 1e-3 * np.where(x, np.abs(x), 1.0) if guess is None else guess.copy()
    first, centre, todo = width.copy(), values(x), np.arange(len(x))
    if not np.isfinite(centre):
        return width
    ceiling = np.full(len(x), np.inf)
    for _ in range(16):
        steps = np.eye(len(x))[todo] * width
        sides = values(x + np.array([steps, -steps])) - centre
        # Beside the end of the support, only the side that has mass can be measured.
        bend = np.abs(np.where(np.isinf(sides).any(0), sides.max(0), sides.mean(0)))
        factor = np.where(np.isfinite(bend), np.sqrt(drop / np.maximum(bend, 1e-300)), 0)
        factor = np.clip(factor, 0.03, 30)
        ceiling[todo] = np.where(factor < 1, width[todo], ceiling[todo])
        new = np.minimum(width[todo] * factor, ceiling[todo] / 1.5)
        unsettled = np.abs(np.log(new / width[todo])) > 0.5
        width[todo] = new
        if not len(todo := todo[unsettled]):
            break
    return np.where(np.isinf(ceiling) & np.isin(np.arange(len(x)), todo), first, width)


def whitening(hessian: np.ndarray, longest: np.ndarray) -> np.ndarray:
    """Rows that each lower the quadratic by about a half, but move no further than `longest`."""
    curvature = -np.nan_to_num(hessian, posinf=0, neginf=0)
    scale = np.sqrt(np.abs(np.diag(curvature)) + longest**-2.0)
    eigenvalues, vectors = np.linalg.eigh(curvature / np.outer(scale, scale))
    bent = (vectors * np.maximum(np.abs(eigenvalues), 1e-8)) @ vectors.T
    eigenvalues, vectors = np.linalg.eigh(bent + np.diag((longest * scale) ** -2.0))
    return (vectors / np.sqrt(eigenvalues)).T / scale


def hessian_from_gradients(
    gradients: Batched,
    x: np.ndarray,
    near: np.ndarray,
    logarithmic: np.ndarray,
    step: float,
    centre: np.ndarray | None = None,
) -> np.ndarray:
    """Differences along whitened directions keep even the smallest eigenvalues accurate.

    Given the gradient at `x` as `centre`, they are one-sided.
    """
    longest = np.where(logarithmic, 3.0, 1e6 * np.maximum(np.abs(x), 1))
    steps = step * whitening(near, longest)
    if centre is None:
        ahead, behind = gradients(x + np.array([steps, -steps]))  # one call, which may be costly
        centre = (ahead + behind) / 2
    else:
        ahead = gradients(x + steps)
    hessian = np.linalg.solve(steps, ahead - centre)
    return (hessian + hessian.T) / 2
