"""`laplace`: the normal approximation of a posterior, and its correction."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from pymc_asymptotics.display.progress import progress
from pymc_asymptotics.errors import ModelError, warn
from pymc_asymptotics.inference import options
from pymc_asymptotics.inference.draws import (
    MAX_DRAWN,
    chosen_quantities,
    natural_draws,
    textbook_draws,
)
from pymc_asymptotics.inference.irregular import require_maximum
from pymc_asymptotics.inference.posterior import (
    Posterior,
    approximate,
    flat_priors,
    normal_at,
    require_proper,
)
from pymc_asymptotics.inference.problem import Problem
from pymc_asymptotics.inference.stored import data_groups, datatree, fit_group
from pymc_asymptotics.inference.wrap import Wrapped, wrap
from pymc_asymptotics.numerics.correction import plain


def laplace(
    model: Any = None,
    *,
    draws: int = 1000,
    correction: str | None = "auto",
    scale: str = "unconstrained",
    initvals: Mapping[str, Any] | None = None,
    var_names: Sequence[str] | None = None,
    random_seed: options.RandomSeed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Approximate the posterior, starting from the normal at its mode.

    Parameters
    ----------
    model : pymc.Model, optional
        Also a frozen, Bambi or wrapped model. Defaults to the enclosing ``with`` block.
    draws : int
        How many equally weighted draws to return. More are also more accurate.
    correction : {"auto", None}
        ``"auto"`` corrects as far as is needed to bring means within 0.05 posterior sd. ``None``
        gives the normal approximation itself, unchecked.
    scale : {"unconstrained", "natural"}
        The scale on which the approximation is normal. ``"natural"`` is the textbook form.
    initvals : dict, optional
        Starting values on the natural scale.
    var_names : list of str, optional
        The Deterministics to store beside the free variables. By default all are stored, except
        those whose draws would exceed 20 million numbers.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.DataTree
        With `posterior` as from ``pm.sample``, and `fit`, which holds the uncorrected normal, the
        log evidence and, in its attributes, the correction that ran and its estimated error.
    """
    draws, rng = options.count("draws", draws), options.generator(random_seed)
    options.one_of("correction", correction, ["auto", None])
    options.one_of("scale", scale, ["unconstrained", "natural"])
    wrapped = wrap(model)
    snapshot = wrapped.snapshot
    if (numbers := draws * sum(map(snapshot.size, snapshot.free))) > MAX_DRAWN:
        raise ModelError(
            f"{draws:,} draws of this model are {numbers:.2g} numbers, and the limit is "
            f"{MAX_DRAWN:.0g}. Ask for fewer with `draws=`."
        )
    textbook = scale == "natural" and correction is None
    problem = wrapped.problem("posterior" if textbook else "unconstrained")
    names, left_out = chosen_quantities(problem, var_names, draws)
    with progress(progressbar, "Approximating the posterior") as advance:
        if correction is None:
            posterior = _uncorrected(problem, initvals, rng, draws)
        else:
            posterior = approximate(problem, initvals, rng, draws, advance)
        values, findings = (textbook_draws if textbook else natural_draws)(
            problem, posterior, names, rng, advance
        )
    findings = [*posterior.findings, *findings]
    sample = posterior.sample
    attrs = {
        "correction": sample.method,
        "estimated_error": float(sample.error),
        "effective_draws": float(sample.effective_draws),
        "pareto_k": float(sample.pareto_k),
        "scale": scale,
        "latent": list(wrapped.latent),
        "left_out": left_out,
        "findings": [str(finding) for finding in findings],
    }
    log_evidence = np.nan if flat_priors(problem).any() else sample.log_evidence
    if textbook and not np.isnan(log_evidence):
        log_evidence += _log_jacobian(wrapped, problem, posterior)
    normal = _reported_normal(wrapped, problem, posterior, scale, initvals)
    for finding in findings:
        warn(finding)
    return datatree(
        {
            "posterior": snapshot.labels.dataset(
                {n: x[None] for n, x in values.items()}, ("chain", "draw")
            ),
            "fit": fit_group(*normal, attrs, log_evidence=log_evidence),
            **data_groups(snapshot),
        }
    )


def _uncorrected(
    problem: Problem, initvals: Mapping[str, Any] | None, rng: np.random.Generator, draws: int
) -> Posterior:
    peak = problem.peak(initvals)
    if not peak.regular:
        require_proper(problem, peak)
        findings = require_maximum(problem, peak)
        if not peak.kink.any() or peak.flat.size or peak.edge.any():
            raise ModelError(
                "There is no normal approximation on this scale. "
                f"{' '.join(finding.message for finding in findings)} Use `correction='auto'`."
            )
    normal = normal_at(problem, peak)
    return Posterior(peak, normal, plain(normal, rng, draws), require_maximum(problem, peak))


def _log_jacobian(wrapped: Wrapped, problem: Problem, posterior: Posterior) -> float:
    """What turns Laplace's formula in the mode's own coordinates into the natural-scale one."""
    pymc, x = wrapped.problem("unconstrained"), posterior.peak.x
    points = x + 1e-4 * np.vstack([0 * x, posterior.normal.root.T, -posterior.normal.root.T])
    images = pymc.density.unconstrain(problem.naturals(points))[0]
    ahead, behind = np.split(images[1:], 2)
    stretch = np.linalg.slogdet((ahead - behind) / 2e-4)[1] - posterior.normal.log_determinant
    return float(pymc.objective.values(images[0]) - posterior.peak.value + stretch)


def _reported_normal(
    wrapped: Wrapped,
    problem: Problem,
    posterior: Posterior,
    scale: str,
    initvals: Mapping[str, Any] | None,
) -> tuple[Sequence[str], np.ndarray, np.ndarray]:
    mean, root = posterior.normal.mean, posterior.normal.root
    if scale == "unconstrained":
        return problem.density.coordinate_names(), mean, root @ root.T
    natural = wrapped.problem("posterior")
    if natural is not problem and natural.peak(initvals).regular:
        problem, mean, root = natural, natural.peak(initvals).x, natural.peak(initvals).root
    slopes = problem.naturals.slopes((mean,), root.T)
    return list(problem.element_names), problem.naturals.flat(mean), slopes.T @ slopes
