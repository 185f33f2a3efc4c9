"""Each element's mean, standard deviation and tails, with their Monte Carlo errors."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy import special

from pymc_asymptotics.inference.compare.mixing import ess_and_rhat

TAILS = {"lower": 0.025, "upper": 0.975}
# Small enough that the temporaries stay in the processor's cache.
BLOCK_VALUES = 2**18


def summarise(variables: Iterable[np.ndarray], z: float, max_ess: float = np.inf) -> pd.DataFrame:
    """Describe the elements of some variables, one to a row.

    Parameters
    ----------
    variables : iterable of numpy.ndarray
        Draws, each with shape (element, chain, draw).
    z : float
        How many Monte Carlo standard errors the bounds of a tail quantile lie from it.
    max_ess : float
        A cap on every effective sample size.

    Returns
    -------
    pandas.DataFrame
        `mean`, `sd`, `min`, `max`, `lower` and `upper` describe the draws, unless `finite` is
        false. `ess`, `sd_error` and each tail's `_from` and `_to` give Monte Carlo errors.
        `round_off` is the smallest real difference; an element that varies by less has `sd` 0.
        `worst_ess` and `worst_rhat` are the poorest mixing of any of these statistics.
    """
    blocks = []
    for draws in variables:
        step = max(1, BLOCK_VALUES // draws[0].size)
        for start in range(0, len(draws), step):
            blocks.append(_summarise_block(draws[start : start + step], z, max_ess))
    return pd.DataFrame({key: np.concatenate([part[key] for part in blocks]) for key in blocks[0]})


def _summarise_block(block: np.ndarray, z: float, max_ess: float) -> dict[str, np.ndarray]:
    precision = np.finfo(block.dtype if block.dtype.kind == "f" else float).eps
    draws = np.array(block, dtype=float, order="C")
    size = draws[0].size
    finite = np.isfinite(draws).all(axis=(1, 2))
    draws[~finite] = 0
    ordered = np.sort(draws.reshape(len(draws), size))
    round_off = _round_off(ordered, float(precision))
    constant = ordered[:, -1] - ordered[:, 0] <= round_off

    # Powers are taken on a unit scale, where they neither overflow nor underflow.
    mean = draws.mean(axis=(1, 2))
    span = np.where(constant, np.inf, ordered[:, -1] - ordered[:, 0])
    centred = (draws - mean[:, None, None]) / span[:, None, None]
    squares = centred**2
    variance = squares.mean(axis=(1, 2))
    sd = np.where(constant, 0, span) * np.sqrt(variance * size / (size - 1))
    squares /= np.where(constant, 1, variance)[:, None, None]

    quantiles = {tail: ordered[:, round(p * (size - 1))] for tail, p in TAILS.items()}
    mixing = {
        "mean": ess_and_rhat(centred),
        "sd": ess_and_rhat(squares),
        "lower": ess_and_rhat(draws <= quantiles["lower"][:, None, None]),
        "upper": ess_and_rhat(draws >= quantiles["upper"][:, None, None]),
    }
    # A discrete element's tail can be constant while the element is not.
    mean_ess = np.nan_to_num(mixing["mean"][0], nan=size)
    ess = {
        key: np.minimum(np.where(np.isnan(value), mean_ess, value), max_ess)
        for key, (value, _) in mixing.items()
    }
    summary = {
        "finite": finite,
        "round_off": round_off,
        "min": ordered[:, 0].copy(),
        "max": ordered[:, -1].copy(),
        "mean": mean,
        "sd": sd,
        "ess": ess["mean"],
        "sd_error": sd * np.sqrt(squares.var(axis=(1, 2)) / (4 * ess["sd"])),
        "worst_ess": np.min(list(ess.values()), axis=0),
        "worst_rhat": np.fmax.reduce([rhat for _, rhat in mixing.values()]),
    }
    for tail, probability in TAILS.items():
        summary[tail] = quantiles[tail].copy()
        for bound, level in (("from", special.ndtr(-z)), ("to", special.ndtr(z))):
            summary[f"{tail}_{bound}"] = _quantile_bound(ordered, probability, ess[tail], level)
    return summary


def _round_off(ordered: np.ndarray, precision: float) -> np.ndarray:
    magnitude = np.abs(ordered[:, [0, -1]]).max(axis=1)
    # A sum that should be 0 leaves a few tiny values, where a variable in tiny units leaves many.
    distinct = np.count_nonzero(ordered[:, 1:] != ordered[:, :-1], axis=1)
    cancelled = (magnitude < 1e3 * precision) & (distinct < ordered.shape[1] / 10)
    return np.where(cancelled, 2e3 * precision, 16 * precision * magnitude)


def _quantile_bound(
    ordered: np.ndarray, probability: float, ess: np.ndarray, level: float
) -> np.ndarray:
    """Bound a quantile by an order statistic, as ArviZ's `mcse` does at one standard error.

    Going out to the level wanted, instead of scaling that error, also holds for discrete draws.
    """
    size = ordered.shape[1]
    share = special.betaincinv(ess * probability + 1, ess * (1 - probability) + 1, level)
    return ordered[np.arange(len(ordered)), np.rint(share * (size - 1)).astype(int)]
