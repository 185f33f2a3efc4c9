"""ArviZ's verdict on the reference run."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

MAX_RHAT = 1.01
MIN_ESS_PER_CHAIN = 100
SUSPECTS = 50


def reference_problems(
    tree: xr.DataTree, draws: Mapping[str, np.ndarray], summary: pd.DataFrame
) -> tuple[str, ...]:
    """List the reasons not to trust an MCMC run: divergences, R-hat and effective sample size.

    `draws` maps each variable to its (element, chain, draw) array, and `summary` is their
    `summarise` table with `name`, `element` and `label` columns. ArviZ takes milliseconds an
    element, so of a large model it sees those that mix worst.
    """
    problems = []
    statistics = tree.children.get("sample_stats", xr.DataTree())
    if "diverging" in statistics and (count := int(statistics["diverging"].sum())):
        problems.append(f"{count:,} of its transitions diverged")

    varying = summary[summary["sd"] > 0]
    suspects = varying.loc[
        varying.nsmallest(SUSPECTS, "worst_ess").index.union(
            varying.nlargest(SUSPECTS, "worst_rhat").index
        )
    ]
    if suspects.empty:
        return tuple(problems)

    from arviz_stats.base import array_stats

    series = np.array(
        [draws[name][i] for name, i in zip(suspects["name"], suspects["element"], strict=True)],
        dtype=float,
    )
    chains = series.shape[1]
    with np.errstate(divide="ignore", invalid="ignore"):  # a stuck chain has no variance
        # ArviZ has no R-hat for one chain.
        rhat = array_stats.rhat(series) if chains > 1 else np.ones(len(series))
        ess = array_stats.ess(series, method="bulk")
    labels = suspects["label"].to_numpy()
    if (unmixed := np.where(rhat > MAX_RHAT, rhat, 0)).any():
        worst = unmixed.argmax()
        problems.append(f"R-hat reaches {rhat[worst]:.3f} for {labels[worst]}, above {MAX_RHAT}")
    if (scarce := ess < MIN_ESS_PER_CHAIN * chains).any():
        worst = np.where(scarce, ess, np.inf).argmin()
        problems.append(
            f"the effective sample size falls to {ess[worst]:.0f} for {labels[worst]}, below "
            f"{MIN_ESS_PER_CHAIN * chains}"
        )
    return tuple(problems)
