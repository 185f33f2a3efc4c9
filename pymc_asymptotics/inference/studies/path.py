"""`normality_path`: the Bernstein-von Mises theorem on subsets of the user's own data."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from pymc_asymptotics.display.progress import progress
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import AsymptoticsError, ModelError, OptionError, silenced, warn_of
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.covariance.units import units_of
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.search import search
from pymc_asymptotics.fitting.solve import solve
from pymc_asymptotics.fitting.wrap import wrap
from pymc_asymptotics.inference.studies.path_result import NormalityPath
from pymc_asymptotics.inference.studies.quantities import (
    estimates,
    followed,
    labels_of,
    marginal_segments,
    modes_left_out,
    true_posterior,
)
from pymc_asymptotics.inference.studies.subsets import Subsets
from pymc_asymptotics.model.weights import as_records
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.optimize.classify import Optimum
from pymc_asymptotics.numerics.posterior.marginals import from_segments
from pymc_asymptotics.numerics.sampling.importance import WeightedDraws
from pymc_asymptotics.numerics.threads import numerical_work

MOST_JOINT = 30
COLUMNS = [
    "mode",
    "mle",
    "median",
    "sd",
    "se",
    "distance",
    "transformed_distance",
    "joint_distance",
]
SCALES: dict[str, Any] = {"log": (np.log, lambda x: 1 / x)}
SCALES |= dict.fromkeys(("logodds", "simplex"), (logit, lambda x: 1 / (x * (1 - x))))


@numerical_work()
def normality_path(
    model: Any = None,
    *,
    sizes: Sequence[int] | None = None,
    var_names: Sequence[str] | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> NormalityPath:
    """Measure the posterior's distance from normal on growing random subsets of the data.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    sizes : list of int, optional
        Numbers of units: observations, or groups if there are random effects. Each subset contains
        the smaller ones. Defaults to six sizes up to all the data.
    var_names : list of str, optional
        Defaults to the parameters and Deterministics with at most 20 elements.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    NormalityPath

    Examples
    --------
    >>> waits = np.random.default_rng(0).exponential(size=400)
    >>> with pm.Model() as model:
    ...     y = pm.Exponential("y", pm.HalfNormal("rate", 5), observed=waits)
    >>> path = pma.normality_path(model, sizes=[10, 400], random_seed=1, progressbar=False)
    >>> (path.table["distance"] < 0.05).tolist()
    [False, True]
    """
    wrapped, rng = wrap(model), options.generator(random_seed)
    if (records := as_records(wrapped.snapshot)) is not wrapped.snapshot:
        wrapped = wrapped.changed(snapshot=records)
    whole = wrapped.likelihood()
    whole.start()  # a density that cannot be evaluated is refused once, not at every size
    if whole.state:
        raise ModelError(
            f"{listing(whole.state)} is discrete, so it has no limiting normal. Use `pma.study`."
        )
    names = followed(whole, var_names)
    subsets = Subsets(wrapped)
    units = units_of(whole)
    if (total := units.max() + 1) < 3:
        raise ModelError(
            f"{listing(whole.density.data_names)} has too few independent terms ({total}) for "
            "subsets. Write the data one observation to a row, or use `pma.study`."
        )
    smallest = min(max(10, 5 * whole.density.size), max(total // 4, 2))
    sizes = options.sizes(np.geomspace(smallest, total, 6).round() if sizes is None else sizes)
    if sizes[-1] > total:
        raise OptionError(f"`sizes` goes up to {sizes[-1]:,}, and the data have {total:,} units.")
    rank, tables, findings = rng.permutation(total)[units], {}, []
    with progress(progressbar, "Refitting on subsets", len(sizes)) as advance, silenced():
        for n in sizes:
            tables[n] = pd.DataFrame(np.nan, labels_of(whole, names), COLUMNS)
            try:
                _fill(tables[n], subsets, rank < n, names, rng)
            except AsymptoticsError as error:
                remedy = "Some of that size's columns are NaN."
                findings.append(Finding("failed_refits", (), f"At n = {n:,}: {error}", remedy))
            advance()
        findings += modes_left_out(wrapped, "all the data")
    warn_of(findings)
    return NormalityPath(pd.concat(tables, names=["n", "variable"]), tuple(findings))


def _fill(
    table: pd.DataFrame,
    subsets: Subsets,
    included: np.ndarray,
    names: list[str],
    rng: np.random.Generator,
) -> None:
    """The posterior's columns first, since they exist even where the MLE does not."""
    unconstrained, natural, likelihood = subsets.problems(included)
    posterior = true_posterior(search(unconstrained), rng)
    outputs = posterior.problem.chosen(tuple(names))
    weighted, normal = posterior.weighted(afford(0.3, posterior.objective.cost.value, 1000, 20_000))
    segments = marginal_segments(posterior, outputs, weighted, normal, 0.04, 0.002)
    marginals = [each and from_segments([each]) for each in segments]
    table["median"] = [m.quantile(0.5) if m else np.nan for m in marginals]
    table["sd"] = [m.sd if m else np.nan for m in marginals]
    table["mode"] = estimates(search(natural), names).value
    found = estimates(solve(likelihood), names)
    table["mle"], table["se"] = found.value, found.se
    transforms = [
        getattr(natural.snapshot.transforms.get(n), "name", "")
        for n, s in outputs.shapes.items()
        for _ in np.ndindex(s)
    ]
    for label, marginal, mle, se, kind in zip(
        table.index, marginals, found.value, found.se, transforms, strict=True
    ):
        if marginal and np.isfinite(se):
            table.loc[label, "distance"] = marginal.distance(mle, se)
            if kind in SCALES:
                scale, slope = SCALES[kind]
                table.loc[label, "transformed_distance"] = marginal.distance(
                    scale(mle), se * slope(mle), scale
                )
    if found.optimum.regular and 1 < len(found.optimum.x) <= MOST_JOINT:
        table["joint_distance"] = _joint_distance(
            unconstrained, weighted, likelihood, found.optimum
        )


def _joint_distance(
    posterior: Problem, weighted: WeightedDraws, likelihood: Problem, optimum: Optimum
) -> float:
    """E[(1 - normal / posterior)+] over the posterior, with the normal on the natural scale."""
    slopes = likelihood.naturals.slopes((optimum.x,), optimum.root.T)
    units = np.maximum(np.linalg.norm(slopes, axis=0), 1e-300)
    whiten, size = np.linalg.pinv(slopes / units) / units[:, None], len(optimum.x)
    points, log_weights = weighted.points[:8000], weighted.log_weights[:8000]
    z = (posterior.naturals.flat(points) - likelihood.naturals.flat(optimum.x)) @ whiten
    volume = np.linalg.slogdet(
        posterior.naturals.slopes((points[:, None],), np.eye(size)) @ whiten
    )[1]
    log_normal = volume - (np.square(z).sum(1) + size * np.log(2 * np.pi)) / 2
    log_posterior = weighted.heights[:8000] - weighted.log_evidence
    return float(
        softmax(log_weights) @ np.nan_to_num(np.maximum(-np.expm1(log_normal - log_posterior), 0))
    )
