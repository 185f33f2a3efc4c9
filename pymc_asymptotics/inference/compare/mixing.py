"""Effective sample size and split R-hat for many series at once.

These are the estimators of Vehtari et al. (2021), as in ArviZ. ArviZ loops over elements in
Python, which is too slow for the thousands that a hierarchical model has.
"""

import numpy as np


def ess_and_rhat(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the effective size of each series' mean, and its split R-hat.

    `series` has shape (element, chain, draw) and values of order 1. Both results are NaN for a
    constant series.
    """
    from scipy import fft

    length = series.shape[-1] // 2
    # Single precision halves the time, and an effective size is only known to a few per cent.
    halves = np.concatenate([series[..., :length], series[..., -length:]], axis=1, dtype=np.float32)
    draws = halves.shape[1] * length
    means = halves.mean(axis=-1, keepdims=True)
    halves -= means

    padded = fft.next_fast_len(2 * length, real=True)
    power = (np.abs(fft.rfft(halves, padded)) ** 2).mean(axis=1)
    autocovariance = fft.irfft(power, padded)[:, :length] / length
    within = autocovariance[:, :1] * length / (length - 1)
    total = autocovariance[:, :1] + means.var(axis=1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        correlation = 1 - (within - autocovariance) / total
        rhat = np.sqrt(total / within)[:, 0]
    correlation[:, 0] = 1

    # Geyer's initial monotone sequence: sums of pairs of lags, up to the first that is negative.
    pairs = correlation[:, 0 : length - 1 : 2] + correlation[:, 1:length:2]
    kept = np.minimum.accumulate(pairs, axis=1).clip(min=0)
    autocorrelation_time = np.maximum(2 * kept.sum(axis=1) - 1, 1 / np.log10(draws))
    return draws / autocorrelation_time.astype(float), rhat
