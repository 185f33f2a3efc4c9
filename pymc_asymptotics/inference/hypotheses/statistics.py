"""The three statistics."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import HypothesisError, ModelError
from pymc_asymptotics.fitting.covariance import covariance_root
from pymc_asymptotics.fitting.doubts import doubts
from pymc_asymptotics.fitting.irregular import require_maximum
from pymc_asymptotics.fitting.sandwich import score_root
from pymc_asymptotics.inference.hypotheses.caveats import rises_to_cliff
from pymc_asymptotics.inference.hypotheses.feasible import informative
from pymc_asymptotics.inference.hypotheses.local import Local
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.numerics.chibar import NEGLIGIBLE, project
from pymc_asymptotics.numerics.linalg import pseudo_root
from pymc_asymptotics.numerics.peak import inland


@dataclass(frozen=True)
class Recipe:
    """Which statistic to compute."""

    test: str
    information: str = "auto"
    covariance: str = "model"
    clusters: Any = None

    @property
    def robust(self) -> bool:
        return self.covariance == "sandwich"


@dataclass(frozen=True)
class Statistic:
    """`edge_covariance` is that of the estimates whose null value is an edge, where it is known."""

    value: float
    details: str = ""
    edge_covariance: np.ndarray | None = None


def compute(null: Null, recipe: Recipe, rng: np.random.Generator) -> Statistic:
    if recipe.test == "lr":
        return Statistic(_likelihood_ratio(null))
    return (_wald if recipe.test == "wald" else _score)(null, recipe, rng)


def _likelihood_ratio(null: Null) -> float:
    if null.fit is None:
        return np.inf
    value, edge = 2 * (null.full.value - null.fit.peak.value), null.restriction.edge
    # Two fits on the same edge differ only by how near to it each could be computed.
    same_edge = edge.any() and (null.full.edge == edge)[edge != 0].all()
    return float(value) if value > (1e-3 if same_edge else NEGLIGIBLE) else 0.0


def _quadratic(vector: np.ndarray, root: np.ndarray) -> float:
    """v' (R R')^- v."""
    norms = np.maximum(np.linalg.norm(root, axis=1), 1e-300)
    return float(
        np.square(np.linalg.lstsq(root / norms[:, None], vector / norms, rcond=1e-9)[0]).sum()
    )


def _sandwich_words(recipe: Recipe) -> str:
    return f", {'clustered ' * (recipe.clusters is not None)}sandwich" * recipe.robust


def local_at(null: Null) -> Local:
    if null.fit is None:
        raise ModelError(
            f"The data are impossible where {null.words}, so there is no score. Use `pma.lr_test`."
        )
    if null.fit.peak.kink.any() or null.vanishing:
        raise ModelError(
            "The likelihood is not regular at the restricted fit: it has a kink, or a parameter "
            "vanishes. Use `pma.lr_test`."
        )
    tested = ~null.fit.restriction.free & ~null.fit.restriction.pinned
    if (
        null.persist
        and not null.problem.density.latents
        and rises_to_cliff(null.problem, null.fit.x, tested)
    ):
        raise ModelError(
            "The support of the data depends on what is tested, so the score does not have mean "
            "zero. Use `pma.lr_test`."
        )
    return Local(null.problem, null.fit)


def _wald(null: Null, recipe: Recipe, rng: np.random.Generator) -> Statistic:
    problem, equations = null.problem, null.restriction.equations
    if names := problem.density.owners(null.restriction.edge):
        raise HypothesisError(
            f"The null puts {listing(names)} on the edge of its range, where an estimate is not "
            "normal, so the Wald test does not apply. Use `pma.lr_test`."
        )
    peak = null.full
    require_maximum(problem, peak)
    written = informative(null.equations, null.restriction.origin)  # redundant ones included
    slopes, jacobian = written.jacobian(peak.x), equations.jacobian(peak.x)
    found = doubts(problem, peak, written.values, lambda d: d @ slopes.T)
    leaning = written.jacobian(inland(peak, problem.space))[:, peak.edge != 0] != 0
    undefined = ~np.isfinite(equations.values(peak.x) + jacobian.sum(1))
    for flags, reason in (
        (found.on_edge | leaning.any(), "its estimate is on the edge of the parameter space"),
        (found.not_identified, "it is not estimable: the likelihood is flat along it"),
        (found.on_kink, "the likelihood has a kink in it"),
        (undefined, "it is undefined at the estimate"),
        (np.bool_(null.persist and bool(null.vanishing)), "a parameter vanishes under it"),
    ):
        if flags.any():
            raise HypothesisError(
                f"{null.words} has no Wald test, because {reason}. Use `pma.lr_test`."
            )
    if recipe.information == "null":
        local = local_at(null)
        root = local.basis @ pseudo_root(local.expected(rng))
        if recipe.robust:
            root = root @ score_root(problem, local.x, root, recipe.clusters)
        spread, words = (
            equations.jacobian(local.x) @ root,
            "expected information at the restricted fit",
        )
    else:
        kind = "sandwich" if recipe.robust else recipe.information
        spread = jacobian @ covariance_root(problem, peak, kind, recipe.clusters)
        words = f"{recipe.information} information"
    return Statistic(_quadratic(equations.values(peak.x), spread), words + _sandwich_words(recipe))


def _score(null: Null, recipe: Recipe, rng: np.random.Generator) -> Statistic:
    local = local_at(null)
    kind = recipe.information
    if null.loses_parameters:  # a correlation, in which curvature beside the edge means nothing
        if kind == "observed":
            raise ModelError(
                f"The observed information is undefined where {null.words}, since a correlation "
                "vanishes. Use `information='expected'`."
            )
        kind = "expected"
    information, kind = local.information(kind, rng)
    root = pseudo_root(information)
    rank = root.shape[1] - local.fit.peak.root.shape[1]
    if null.persist and not local.on_edge.any() and local.kept.all() and rank < null.df:
        raise ModelError(
            f"The information is singular where {null.words}, so the score is zero whatever the "
            "data. Use `pma.lr_test`."
        )
    step = root @ (local.score @ root)  # one scoring step from the restricted fit
    value = float(local.score @ step)
    if recipe.robust:
        restriction = local.fit.restriction
        rows = np.vstack(
            [restriction.equations.jacobian(local.x), np.eye(len(local.x))[restriction.pinned]]
        )
        root = root @ score_root(null.problem, local.x, local.basis @ root, recipe.clusters)
        value = _quadratic(rows @ local.basis @ step, rows @ local.basis @ root)
    covariance = None
    if local.on_edge.any():  # a step out of the parameter space is no evidence
        covariance = root[local.on_edge] @ root[local.on_edge].T
        if np.linalg.eigvalsh(covariance).min() < 1e-12:
            raise ModelError(f"The information vanishes where {null.words}. Use `pma.lr_test`.")
        value -= project(step[local.on_edge], covariance)[1]
        value = value if value > NEGLIGIBLE else 0.0
    return Statistic(max(value, 0.0), f"{kind} information{_sandwich_words(recipe)}", covariance)
