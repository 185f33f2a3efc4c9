"""The three statistics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError, ModelError
from pymc_asymptotics.fitting.covariance.choice import covariance_of
from pymc_asymptotics.fitting.covariance.sandwich import SANDWICHES, Sandwich
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.fitting.regularity.irregular import require_maximum
from pymc_asymptotics.inference.hypotheses.angles import on_nearest_turn
from pymc_asymptotics.inference.hypotheses.caveats import rises_to_support_boundary
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.inference.hypotheses.null_score import NullScore
from pymc_asymptotics.numerics.linalg.dense import pseudo_root
from pymc_asymptotics.numerics.null_distributions import NEGLIGIBLE, NullDistribution, project
from pymc_asymptotics.numerics.optimize.classify import interior
from pymc_asymptotics.objectives.constrained.feasible import informative


@dataclass(frozen=True)
class StatisticOptions:
    """Which statistic to compute."""

    test: str
    information: str = "auto"
    covariance: str = "model"
    clusters: Any = None

    @property
    def robust(self) -> bool:
        return self.covariance in SANDWICHES


@dataclass(frozen=True)
class Statistic:
    """`boundary_covariance` is that of the estimates whose null value is a boundary, if known.

    `reference` is the statistic's own small-sample distribution, if it has one.
    """

    value: float
    details: str = ""
    boundary_covariance: np.ndarray | None = None
    reference: NullDistribution | None = None


def compute(null: Null, choice: StatisticOptions, rng: np.random.Generator) -> Statistic:
    if choice.test == "lr":
        return Statistic(_likelihood_ratio(null))
    return (_wald if choice.test == "wald" else _score)(null, choice, rng)


def _likelihood_ratio(null: Null) -> float:
    if null.fit is None:
        return np.inf
    value, boundary = 2 * (null.full.value - null.fit.optimum.value), null.restriction.boundary
    # Two fits on the same edge differ only by how near to it each could be computed.
    same_boundary = boundary.any() and (null.full.boundary == boundary)[boundary != 0].all()
    return float(value) if value > (1e-3 if same_boundary else NEGLIGIBLE) else 0.0


def _quadratic(vector: np.ndarray, root: np.ndarray) -> float:
    """v' (R R')^- v."""
    norms = np.maximum(np.linalg.norm(root, axis=1), 1e-300)
    return float(
        np.square(np.linalg.lstsq(root / norms[:, None], vector / norms, rcond=1e-9)[0]).sum()
    )


def _robust(
    null: Null, sandwich: Sandwich, values: np.ndarray, slopes: np.ndarray, words: str
) -> Statistic:
    """For estimates of the equations, with `slopes` along the sandwich's basis in its columns."""
    value, words = _quadratic(values, slopes.T @ sandwich.root), f"{words}, {sandwich}"
    if not null.persist:
        return Statistic(value, words)
    sandwich.warn_if_model_based(slopes)
    return Statistic(value, words, reference=sandwich.reference(slopes))


def score_at(null: Null) -> NullScore:
    if null.fit is None:
        raise ModelError(
            f"The data are impossible where {null.words}, so there is no score. Use `pma.lr_test`."
        )
    if null.fit.optimum.kink.any() or null.vanishing or (null.persist and null.singular):
        raise ModelError(
            "The likelihood is not regular at the restricted fit: it has a kink, or a parameter "
            "vanishes, or the information is singular. Use `pma.lr_test`."
        )
    tested = ~null.fit.restriction.free & ~null.fit.restriction.pinned
    if (
        null.persist
        and not null.problem.density.latents
        and rises_to_support_boundary(null.problem, null.fit.x, tested)
    ):
        raise ModelError(
            "The support of the data depends on what is tested, so the score does not have mean "
            "zero. Use `pma.lr_test`."
        )
    return NullScore(null.problem, null.fit)


def _estimable_part(null: Null) -> np.ndarray:
    """The combinations of the equations that a straight ridge leaves unchanged (Searle 1971)."""
    optimum, equations = null.full, null.restriction.equations
    jacobian = equations.jacobian(optimum.x) / optimum.scale
    norms = np.linalg.norm(jacobian, axis=1, keepdims=True)
    flat = np.linalg.qr(optimum.flat * optimum.scale[:, None])[0]
    left, sizes, _ = np.linalg.svd(np.nan_to_num(jacobian / norms) @ flat)
    rows = (left[:, (sizes > 1e-5).sum() :] / norms).T
    points = optimum.x + 10 * flat.T / optimum.scale
    moved = (equations.values(points) - equations.values(optimum.x)) @ rows.T
    level = np.abs(null.problem.objective.values(points) - optimum.value) < 1e-5
    return rows if level.all() and (np.abs(moved) < 1e-5).all() else rows[:0]


def _wald(null: Null, choice: StatisticOptions, rng: np.random.Generator) -> Statistic:
    problem, equations = null.problem, null.restriction.equations
    if names := problem.density.owners(null.restriction.boundary):
        raise HypothesisError(
            f"The null puts {listing(names)} on the edge of its range, where an estimate is not "
            "normal, so the Wald test does not apply. Use `pma.lr_test`."
        )
    optimum = null.full
    written = informative(null.equations, null.restriction.origin)  # redundant ones included
    found, jacobian = delta(problem, optimum, written), equations.jacobian(optimum.x)
    if found.diverging.any():
        require_maximum(problem, optimum)
    estimable = _estimable_part(null) if found.not_identified.any() else np.eye(len(jacobian))
    leaning = written.jacobian(interior(optimum, problem.space))[:, optimum.boundary != 0] != 0
    undefined = ~np.isfinite(equations.values(optimum.x) + jacobian.sum(1))
    for flags, reason in (
        (found.on_boundary | leaning.any(), "its estimate is on the edge of the parameter space"),
        (np.bool_(not estimable.size), "it is not estimable: the likelihood is flat along it"),
        (found.on_kink, "the likelihood has a kink in it"),
        (undefined, "it is undefined at the estimate"),
        (np.bool_(null.persist and bool(null.vanishing)), "a parameter vanishes under it"),
        (np.bool_(null.persist and bool(null.singular)), "the information is singular under it"),
    ):
        if flags.any():
            raise HypothesisError(
                f"{null.words} has no Wald test, because {reason}. Use `pma.lr_test`."
            )
    x, words = optimum.x, f"{choice.information} information"
    if choice.information == "null":
        at_null = score_at(null)
        x, root = at_null.x, at_null.basis @ pseudo_root(at_null.expected(rng))
        spread = equations.jacobian(x) @ root
        words = "expected information at the restricted fit"
    else:
        root = covariance_of(problem, optimum, choice.information, None).root
        spread = delta(problem, optimum, equations, root).jacobian.T
    nearest = null.fit.x if null.persist and null.fit else null.restriction.origin
    gap = equations.values(on_nearest_turn(problem, optimum.x, nearest))
    values, spread = estimable @ gap, estimable @ spread
    if choice.robust:
        sandwich = Sandwich(problem, x, root, choice.covariance, choice.clusters)
        return _robust(null, sandwich, values, spread.T, words)
    return Statistic(_quadratic(values, spread), words)


def _score(null: Null, choice: StatisticOptions, rng: np.random.Generator) -> Statistic:
    at_null = score_at(null)
    kind = choice.information
    if null.loses_parameters:  # a correlation, in which curvature beside the edge means nothing
        if kind == "observed":
            raise ModelError(
                f"The observed information is undefined where {null.words}, since a correlation "
                "vanishes. Use `information='expected'`."
            )
        kind = "expected"
    information, kind = at_null.information(kind, rng)
    root = pseudo_root(information)
    rank = root.shape[1] - at_null.fit.optimum.root.shape[1]
    if null.persist and not at_null.on_boundary.any() and at_null.kept.all() and rank < null.df:
        raise ModelError(
            f"The information is singular where {null.words}, so the score is zero whatever the "
            "data. Use `pma.lr_test`."
        )
    step = root @ (at_null.score @ root)  # one scoring step from the restricted fit
    value, words = float(at_null.score @ step), f"{kind} information"
    if choice.robust:
        restriction = at_null.fit.restriction
        rows = np.vstack(
            [restriction.equations.jacobian(at_null.x), np.eye(len(at_null.x))[restriction.pinned]]
        )
        # No correction is known for the mixture of chi-squares that holds on an edge.
        form = "HC0" if at_null.on_boundary.any() else choice.covariance
        basis = at_null.basis @ root
        sandwich = Sandwich(null.problem, at_null.x, basis, form, choice.clusters)
        robust = _robust(null, sandwich, rows @ at_null.basis @ step, (rows @ basis).T, words)
        if not at_null.on_boundary.any():
            return robust
        value, words, root = robust.value, robust.details, root @ sandwich.root
    covariance = None
    if at_null.on_boundary.any():  # a step out of the parameter space is no evidence
        covariance = root[at_null.on_boundary] @ root[at_null.on_boundary].T
        if np.linalg.eigvalsh(covariance).min() < 1e-12:
            raise ModelError(f"The information vanishes where {null.words}. Use `pma.lr_test`.")
        value -= project(step[at_null.on_boundary], covariance)[1]
        value = value if value > NEGLIGIBLE else 0.0
    return Statistic(max(value, 0.0), words, covariance)
