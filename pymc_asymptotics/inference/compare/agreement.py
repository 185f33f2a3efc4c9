"""The rule that says whether an approximate marginal agrees with the reference."""

import numpy as np
import pandas as pd
from scipy import special

from pymc_asymptotics.inference.compare.marginals import TAILS

MEAN_TOLERANCE = 0.1
SD_TOLERANCE = 0.1
TAIL_TOLERANCE = 0.25
MAX_MEAN_MCSE = 0.1
FALSE_ALARM_RATE = 0.05
CHECKS_PER_ROW = 2 + len(TAILS)


def critical_z(rows: int) -> float:
    """Return how many Monte Carlo errors to allow in each check of `rows` rows (Bonferroni)."""
    return float(-special.ndtri(FALSE_ALARM_RATE / (2 * CHECKS_PER_ROW * rows)))


def measure_errors(approximate: pd.DataFrame, reference: pd.DataFrame, z: float) -> pd.DataFrame:
    """Judge each row of one `summarise` table against the same row of another."""
    span = np.maximum(approximate["max"], reference["max"]) - np.minimum(
        approximate["min"], reference["min"]
    )
    both_constant = (approximate["sd"] == 0) & (reference["sd"] == 0)
    identical = both_constant & (span <= approximate["round_off"] + reference["round_off"])
    # Constant draws may just have missed a rare state, so they get the error of one such draw.
    one_draw_sd = [span / np.sqrt(side["ess"]) for side in (approximate, reference)]
    sd_errors = [
        side["sd_error"].where(side["sd"] > 0, rare / 2)
        for side, rare in zip((approximate, reference), one_draw_sd, strict=True)
    ]
    unit = reference["sd"].where(reference["sd"] > 0, one_draw_sd[1]).mask(identical, np.inf)

    mean_error = (approximate["mean"] - reference["mean"]) / unit
    mean_mcse = np.hypot(*(side["sd"] / np.sqrt(side["ess"]) for side in (approximate, reference)))
    sd_ratio = (approximate["sd"] / unit).mask(both_constant, 1.0)
    # Each check as a multiple of what it allows.
    checks = [
        mean_error.abs() / (MEAN_TOLERANCE + z * mean_mcse / unit),
        (sd_ratio - 1).abs() / (SD_TOLERANCE + z * np.hypot(*sd_errors) / unit),
    ]
    tail_errors = []
    for tail in TAILS:
        above = approximate[tail] > reference[tail]
        slack = np.hypot(_reach(approximate, tail, ~above), _reach(reference, tail, above))
        tail_errors.append((approximate[tail] - reference[tail]).abs() / unit)
        checks.append(tail_errors[-1] / (TAIL_TOLERANCE + slack / unit))

    errors = pd.DataFrame(
        {
            "mean_error": mean_error,
            "sd_ratio": sd_ratio,
            "tail_error": np.maximum(*tail_errors),
            # In each side's own sd, or a far too wide approximation would pass for a noisy one.
            "mean_mcse": np.sqrt(1 / approximate["ess"] + 1 / reference["ess"]).mask(identical, 0),
            "discrepancy": np.max(checks, axis=0),
        }
    )
    errors.loc[~approximate["finite"], errors.columns != "mean_mcse"] = np.inf
    return errors.assign(agrees=errors["discrepancy"] <= 1)


def _reach(side: pd.DataFrame, tail: str, upwards: pd.Series) -> pd.Series:
    """How far Monte Carlo error could move a quantile in the given direction."""
    return (side[f"{tail}_to"].where(upwards, side[f"{tail}_from"]) - side[tail]).abs()


def method_verdict(errors: pd.DataFrame, reference_ok: bool) -> str:
    """Sum up one method's rows."""
    if not reference_ok or (errors["mean_mcse"] > MAX_MEAN_MCSE).any():
        return "inconclusive"
    return "agrees" if errors["agrees"].all() else "disagrees"
