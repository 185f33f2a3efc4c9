"""`laplace`: the normal approximation of a posterior, and its correction."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy.special import logsumexp, softmax

from pymc_asymptotics.display.progress import doing, progress
from pymc_asymptotics.errors import NoMaximumError, warn_of
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.problem import NotIntegrableError, Problem
from pymc_asymptotics.fitting.regularity.propriety import flat_priors, normal_at
from pymc_asymptotics.fitting.wrap import Wrapped, wrap
from pymc_asymptotics.inference.approximation.draws import (
    Draws,
    chosen_quantities,
    natural_draws,
    pointwise_log_likelihood,
    require_room,
    without_undefined,
)
from pymc_asymptotics.inference.approximation.posterior import (
    Approximation,
    approximate,
    roughly,
    uncorrected,
)
from pymc_asymptotics.inference.approximation.textbook import on_natural_scale, textbook_draws
from pymc_asymptotics.inference.stored import data_groups, datatree, fit_group
from pymc_asymptotics.model.bambi import groups_last
from pymc_asymptotics.model.density import Target
from pymc_asymptotics.model.normalisation import log_prior_mass
from pymc_asymptotics.numerics.sampling.importance import resample
from pymc_asymptotics.numerics.threads import numerical_work


@numerical_work()
def laplace(
    model: Any = None,
    *,
    draws: int = 1000,
    correction: str | None = "auto",
    scale: str = "unconstrained",
    tolerance: float = 0.05,
    initvals: Mapping[str, Any] | None = None,
    var_names: Sequence[str] | None = None,
    log_likelihood: bool = False,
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
        ``"auto"`` corrects as far as is needed to bring means within `tolerance`. ``None``
        gives the normal approximation itself, unchecked.
    scale : {"unconstrained", "natural"}
        The scale on which the approximation is normal. ``"natural"`` is the textbook form.
    tolerance : float
        The error to aim for in the means, in posterior standard deviations, at up to 1,000 draws.
        Halving it takes about four times the work.
    initvals : dict, optional
        Starting values on the natural scale.
    var_names : list of str, optional
        The Deterministics to store beside the free variables. By default all are stored, except
        those whose draws would exceed 20 million numbers.
    log_likelihood : bool
        Whether to add the group that ``az.loo`` and ``az.compare`` need. As from ``pm.sample``, it
        is conditional on any latents.
    random_seed : int or numpy.random.Generator, optional
    progressbar : bool

    Returns
    -------
    xarray.DataTree
        With `posterior` as from ``pm.sample``, and `fit`, which holds the uncorrected normal, the
        log evidence and, in its attributes, the correction that ran and its estimated error.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", 2, 1)
    ...     y = pm.Poisson("y", rate, observed=[3, 1, 4, 12])
    >>> idata = pma.laplace(model, draws=4000, random_seed=1, progressbar=False)
    >>> print(f"{idata['posterior']['rate'].mean():.1f}")  # the mean of Gamma(22, 5)
    4.4
    """
    draws, rng = options.count("draws", draws), options.generator(random_seed)
    options.one_of("correction", correction, ["auto", None])
    options.one_of("scale", scale, ["unconstrained", "natural"])
    tolerance = options.between("tolerance", tolerance, 0.005, 0.25)
    options.flag("log_likelihood", log_likelihood)
    wrapped = wrap(model)
    snapshot = wrapped.snapshot
    stored = snapshot.rvs if log_likelihood else snapshot.free
    require_room(draws, sum(map(snapshot.size, stored)))
    request = _Request(draws, correction is not None, scale, initvals, var_names, rng, tolerance)
    with progress(progressbar, "Approximating the posterior") as advance:
        groups, findings = _by_any_route(wrapped, request, advance)
    if log_likelihood:
        groups["log_likelihood"] = pointwise_log_likelihood(snapshot, groups["posterior"])
    groups["posterior"] = groups_last(groups["posterior"])
    warn_of(findings)
    groups["fit"].attrs["findings"] = [str(finding) for finding in findings]
    return datatree(groups | data_groups(snapshot))


@dataclass(frozen=True)
class _Request:
    draws: int
    corrected: bool
    scale: str
    initvals: Mapping[str, Any] | None
    var_names: Sequence[str] | None
    rng: np.random.Generator
    tolerance: float

    @property
    def textbook(self) -> bool:
        return self.scale == "natural" and not self.corrected


def _by_any_route(
    wrapped: Wrapped, request: _Request, advance: Callable[[], None]
) -> tuple[dict[str, xr.Dataset], list[Finding]]:
    """A corrected posterior does not depend on what is integrated out, so that can change."""
    try:
        return _approximate(wrapped, request, advance)
    except NotIntegrableError:
        if not request.corrected:
            raise
        return _approximate(wrap(wrapped, latent=[]), request, advance)
    except NoMaximumError as error:
        # Coefficients that can fit every row make the joint density unbounded, but not its margin.
        snapshot = wrapped.snapshot
        widest = max(wrapped.parameters, key=snapshot.size)
        saturating = snapshot.size(widest) > 1 and snapshot.transforms[widest] is None
        spike = any(finding.kind == "unbounded" for finding in error.findings)
        if not (request.corrected and spike and saturating and snapshot.family(widest) == "Normal"):
            raise
        if 2 * snapshot.size(widest) < sum(map(snapshot.size, snapshot.observed)):
            raise
        return _approximate(wrap(wrapped, latent=[*wrapped.latent, widest]), request, advance)


def _approximate(
    wrapped: Wrapped, request: _Request, advance: Callable[[], None]
) -> tuple[dict[str, xr.Dataset], list[Finding]]:
    target: Target = "posterior" if request.textbook else "unconstrained"
    doing("Finding the mode")
    names, left_out = chosen_quantities(wrapped.problem(target), request.var_names, request.draws)
    parts, rng = _posterior_by_state(wrapped, target, request, advance), request.rng
    evidences = np.array([posterior.sample.log_evidence for _, posterior in parts])
    counts = [request.draws]
    if len(parts) > 1:
        counts = np.bincount(resample(rng, evidences, request.draws), minlength=len(parts)).tolist()
    doing("Drawing the latents" if wrapped.latent else "Collecting the draws")
    values, findings = _pooled_draws(parts, counts, names, request, advance)
    values, findings = without_undefined(values, findings, wrapped.latent)
    problem, posterior = parts[int(np.argmax(counts))]
    sample = posterior.sample
    attrs = {
        "correction": sample.method,
        "estimated_error": float(sample.error),
        "effective_draws": float(sample.effective_draws / len(sample.draws) * request.draws),
        "pareto_k": float(sample.pareto_k),
        "scale": request.scale,
        "latent": list(wrapped.latent),
        "left_out": left_out,
    }
    log_evidence = np.nan if flat_priors(problem).any() else float(logsumexp(evidences))
    log_evidence -= log_prior_mass(wrapped.snapshot)
    normal = _reported_normal(wrapped, problem, posterior, request)
    draws = wrapped.snapshot.labels.dataset(
        {n: x[None] for n, x in values.items()}, ("chain", "draw")
    )
    return {
        "posterior": draws,
        "fit": fit_group(*normal, attrs, log_evidence=log_evidence),
    }, findings


def _pooled_draws(
    parts: list[tuple[Problem, Approximation]],
    counts: list[int],
    names: list[str],
    request: _Request,
    advance: Callable[[], None],
) -> Draws:
    """Each discrete state's share of the draws, shuffled together."""
    pieces, rng = [], request.rng
    findings: dict[str, Finding] = {}
    for (problem, posterior), count in zip(parts, counts, strict=True):
        if not count:
            continue
        theta = np.resize(posterior.sample.draws, (count, problem.density.size))
        if request.textbook:
            values, own = textbook_draws(problem, posterior.normal, theta, names, rng)
        else:
            u, own = posterior.sample.latents, []
            values = natural_draws(
                posterior.covered or problem,
                theta,
                names,
                rng,
                request.corrected,
                advance,
                u,
                request.tolerance,
            )
        pieces.append(values)
        if count > 0.01 * request.draws:
            findings |= {finding.message: finding for finding in (*posterior.findings, *own)}
    if len(pieces) > 1:
        order = rng.permutation(request.draws)
        values = {name: np.concatenate([piece[name] for piece in pieces])[order] for name in values}
    return values, list(findings.values())


def _posterior_by_state(
    wrapped: Wrapped, target: Target, request: _Request, advance: Callable[[], None]
) -> list[tuple[Problem, Approximation]]:
    """The continuous parameters' posterior at each discrete state that has any mass."""
    within, rng = 12 + np.log(request.draws), request.rng
    states, parts = wrapped.modes(target, request.initvals, within), []
    normals = [normal_at(state.problem, state.optimum) for state in states] if states[1:] else []
    for index, share in enumerate(softmax([normal.log_mass for normal in normals] or [0.0])):
        state = states[index]
        draws = int(min(2 * share * request.draws + 50, request.draws))
        if not request.corrected:
            found = uncorrected(state, rng, draws)
        elif share > 0.002:
            found = approximate(state, rng, draws, advance, request.tolerance)
        else:
            found = Approximation(normals[index], roughly(state, normals[index], rng, draws), [])
        parts.append(
            (state.problem, on_natural_scale(state.problem, found) if request.textbook else found)
        )
    return parts


def _reported_normal(
    wrapped: Wrapped, problem: Problem, posterior: Approximation, request: _Request
) -> tuple[Sequence[str], np.ndarray, np.ndarray]:
    mean, root = posterior.normal.mean, posterior.normal.root
    if request.scale == "unconstrained":
        unmixed = problem.density.unmixed
        root = (unmixed(root.T) - unmixed(0 * mean)).T
        return problem.density.coordinate_names(), unmixed(mean), root @ root.T
    if not request.textbook:
        natural, optimum, _ = wrapped.solution("posterior", request.initvals)
        if optimum.regular:
            problem, mean, root = natural, optimum.x, optimum.root
    slopes = problem.naturals.slopes((mean,), root.T)
    return list(problem.element_names), problem.naturals.flat(mean), slopes.T @ slopes
