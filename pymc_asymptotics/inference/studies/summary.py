"""From the records of a study to its tables."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pymc_asymptotics.inference.studies.replication import LEVELS, TESTS, Plan, Record


def _stacked(records: Sequence[Record], key: str, *shape: int) -> np.ndarray:
    return np.array([record.values.get(key, np.full(shape, np.nan)) for record in records], float)


def typical_radius(records: Sequence[Record], plan: Plan) -> np.ndarray:
    """The usual posterior sd, so that at this size about half of the mass is near the truth."""
    return pd.DataFrame(_stacked(records, "sd", len(plan.truth))).median().to_numpy()


def size_table(records: Sequence[Record], plan: Plan, n: int, radius: np.ndarray) -> pd.DataFrame:
    """Means over the replications in which each quantity exists, with Monte Carlo errors."""
    count, truth, z = len(plan.truth), plan.truth, ndtri(0.5 + plan.ci_prob / 2)

    def each(key: str) -> np.ndarray:
        return _stacked(records, key, count)

    def covers(spread: np.ndarray, exists: np.ndarray) -> np.ndarray:
        """A fit that has an estimate but no interval, as on a boundary, does not cover."""
        return np.where(exists & ~plan.discrete, np.abs(mle - truth) <= z * spread, np.nan)

    mle, se, sandwich = each("mle"), each("se"), each("sandwich_se")
    quantiles = _stacked(records, "quantiles", count, len(LEVELS))
    near = [
        [
            np.diff(np.interp([t - r, t + r], q, LEVELS))[0] if np.isfinite(q[0]) else np.nan
            for q, t, r in zip(row, truth, radius, strict=True)
        ]
        for row in quantiles
    ]
    gaps = np.abs(
        [each("credible_lower") - (mle - z * se), each("credible_upper") - (mle + z * se)]
    )
    samples = {
        "truth_probability": each("truth_probability"),
        "mass_near_truth": np.array(near),
        "distance": each("distance"),
    }
    for suffix, estimate in (("", mle), ("_mean", each("mean")), ("_median", each("median"))):
        samples |= {f"bias{suffix}": estimate - truth, f"rmse{suffix}": (estimate - truth) ** 2}
    samples |= {
        "median_gap": np.sqrt(n) * np.abs(each("median") - mle),
        "credible_coverage": each("credible_coverage"),
        "wald_coverage": covers(se, ~np.isnan(mle)),
        "interval_gap": gaps.mean(0) / se,
        "sandwich_coverage": covers(sandwich, ~np.isnan(mle) & ~np.isnan(sandwich).all(0)),
        "on_boundary": each("on_boundary"),
    }
    means, errors = {"truth": truth}, {}
    for name, values in samples.items():
        frame = pd.DataFrame(values)
        mean, error = frame.mean().to_numpy(), frame.sem().to_numpy()
        if name.startswith("rmse"):
            mean, error = np.sqrt(mean), error / np.maximum(2 * np.sqrt(mean), 1e-300)
        means[name], errors[f"{name}_mcse"] = mean, error
    failed = sum(bool(record.failures.keys() - TESTS.keys()) for record in records)
    return pd.DataFrame(
        {**means, "replications": len(records), "failed": failed, **errors}, plan.labels
    )


def rejection_tables(
    records: Mapping[int, Sequence[Record]], plan: Plan
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Rejection rates by size, and every replication's statistics and p-values."""
    missing = (np.nan,) * 3
    rows = {
        (n, number): {
            f"{test}{suffix}": value
            for test in TESTS
            for suffix, value in zip(
                ("", "_p_value", "_df"), record.tests.get(test, missing), strict=True
            )
        }
        for n, own in records.items()
        for number, record in enumerate(own)
    }
    statistics = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["n", "replication"])
    p_values = statistics[[f"{test}_p_value" for test in TESTS]].set_axis(list(TESTS), axis=1)
    rejected = (p_values < 1 - plan.ci_prob).astype(float).where(p_values.notna()).groupby("n")
    return rejected.mean().join(rejected.sem().add_suffix("_mcse")), statistics


def failure_table(records: Mapping[int, Sequence[Record]]) -> pd.DataFrame:
    rows = [
        (n, *item)
        for n, own in records.items()
        for record in own
        for item in record.failures.items()
    ]
    table = pd.DataFrame(rows, columns=["n", "part", "reason"])
    return table.value_counts(sort=False).rename("count").to_frame()
