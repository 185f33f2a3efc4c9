"""The one search for a function's local maxima."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from scipy.special import softmax

from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.objective import Objective, Space
from pymc_asymptotics.numerics.optimize.classify import Optimum, maximise
from pymc_asymptotics.numerics.optimize.newton import Style, ascend
from pymc_asymptotics.numerics.optimize.scans import (
    NEGLIGIBLE,
    VISIBLE,
    past_inflection,
    rounding_noise,
)
from pymc_asymptotics.numerics.optimize.screening import Search, basin, rough_ascents
from pymc_asymptotics.numerics.optimize.starts import NONLINEAR, scattered

MATERIAL = 0.02  # the share of the mass from which a mode counts
SECONDS = 0.05  # estimated work that any search may take; a costly fit's takes two Hessians' time
ROUGH = 1e-8  # the decrement to which a rough ascent solves for any latents
STARTS, MOST_MODES = 48, 8
WIDEST = 2.0  # in prior sds, the width that counts towards a mass
COLLAPSED = 5.0  # the factor by which a coordinate is narrower on a near spike
RETRIES, SCATTERED = (Style(0.0, 1.0, 500), Style(1.0, 1.0, 500)), Style(0.7, 3.0, 300)


@dataclass(frozen=True)
class Modes:
    """The distinct `optima` in the order found, and whether others were `searched` for.

    `width` is the prior's. Without it, a far and almost flat maximum would hold all the mass.
    """

    optima: tuple[Optimum, ...]
    width: Callable[[], np.ndarray]
    searched: bool = False
    guided: bool = False

    @cached_property
    def shares(self) -> np.ndarray:
        """Of the mass, by Laplace's method; an irregular optimum is as wide as the widest."""
        if len(values := np.array([each.value for each in self.optima])) == 1:
            return np.ones(1)
        spreads = [np.linalg.svdvals(o.root / self.width()[:, None]) for o in self.optima]
        volumes = [
            np.log(np.minimum(spread, WIDEST)).sum() if each.regular else -np.inf
            for each, spread in zip(self.optima, spreads, strict=True)
        ]
        widest = np.nan_to_num(max(volumes), neginf=0)
        return softmax(np.nan_to_num(values + np.nan_to_num(volumes, neginf=widest)))

    @cached_property
    def best(self) -> Optimum:
        """The highest, unless that is a near spike: a scale has collapsed, and it holds no mass."""
        best = self.optima[0]
        for other, share in zip(self.optima, self.shares, strict=True):
            spike = (
                share < MATERIAL
                and np.any((other.scale > COLLAPSED * best.scale) & best.root.any(1))
                and other.regular
            )
            if other.value > best.value + VISIBLE and not (spike or self.guided):
                best = other
        return best

    def by_mass(self, least: float) -> list[Optimum]:
        """Those that hold more than the `least` share, the heaviest first."""
        order = np.argsort(-self.shares.round(6), kind="stable")
        return [self.optima[i] for i in order if self.shares[i] > least]

    def including(self, new: Optimum) -> Modes:
        """With one more, unless it is among them already."""
        known = self.near(new.x, 0.1) or any(
            not (each.regular and new.regular) and abs(each.value - new.value) < VISIBLE
            for each in self.optima
        )
        return self if known else replace(self, optima=(*self.optima, new))

    def near(self, x: np.ndarray, sds: float) -> bool:
        return any(o.regular and -(x - o.x) @ o.hessian @ (x - o.x) < sds**2 for o in self.optima)


@np.errstate(all="ignore")
def find_modes(
    objective: Objective,
    start: np.ndarray,
    space: Space,
    search: Search,
    near: np.ndarray | None = None,
) -> Modes:
    """The maximum that `start` leads to, and any others. `near` is a Hessian from close by."""
    first = _first(objective, start, space, search, near)
    wanted = search.kinds.any() and search.starts != 1 and not first.failed
    modes = Modes((first,), search.width, wanted or not search.kinds.any(), search.guided)
    for _ in range(3 * wanted):  # again around a better one, whose neighbours may be better still
        centre, modes = modes.best, _others(objective, modes, space, search)
        if modes.best is centre:
            break
    if modes.best is not first and _is_inflection(objective, first):
        return replace(modes, optima=modes.optima[1:])
    return modes


def _first(
    objective: Objective, start: np.ndarray, space: Space, search: Search, near: np.ndarray | None
) -> Optimum:
    """One verified maximum, with other styles and starts while the first ascent is in doubt."""
    best, cheap = maximise(objective, start, space, near=near), objective.cost.hessian < 0.005
    doubted = best.doubtful and cheap  # a costly one is left to the search that follows
    if best.isolated and not doubted:
        return best
    styles = RETRIES if cheap or best.outcome == "stalled" else ()
    neutral = [space.neutral] * (not np.array_equal(start, space.neutral))
    others = chain(neutral, scattered(objective, start, space, search.width()))
    confirmations = 0
    for x, style in chain(((start, style) for style in styles), ((x, SCATTERED) for x in others)):
        if not np.isfinite(objective.values(x)):
            continue
        found = maximise(objective, x, space, style)
        same = found.outcome == best.outcome and abs(found.value - best.value) < 1e-4
        confirmations += same and x is not start
        if _preferred(found, best) and (found.regular or not best.isolated):
            best, confirmations = found, 0
        if (best.isolated and not doubted) or confirmations >= (3 if cheap else 1):
            break
    return best


def _preferred(new: Optimum, old: Optimum) -> bool:
    """An interior maximum beats a spike of any height; otherwise the higher point wins."""
    if "unbounded" in (new.outcome, old.outcome):
        other = old if new.outcome == "unbounded" else new
        return other.isolated == (other is new) and new.outcome != old.outcome
    if old.outcome == "stalled" and new.outcome != "stalled":
        return new.value > old.value - VISIBLE
    return new.value > old.value + (VISIBLE if new.outcome == "stalled" else NEGLIGIBLE)


def _others(objective: Objective, modes: Modes, space: Space, search: Search) -> Modes:
    """Rough ascents on a subsample, and then the promising ones polished on all the data."""
    best, cost, size = modes.best, objective.cost, objective.size
    seconds, screen, share = max(SECONDS, 2 * cost.hessian), objective, 1.0
    count = search.starts - 1 if search.starts else STARTS * (search.kinds.max() >= NONLINEAR)
    if count:
        screen, share = search.subsample(20 * count * cost.gradient)
    screen = screen.with_tolerance(ROUGH)
    ends = space.beside(best.x, rough_ascents(screen, share, best, space, search, count, seconds))
    if not len(ends):
        return modes
    values, slopes = objective.gradients(ends)
    # A subsample's maximum falls short of the whole's by about a chi-square over twice its share.
    floor = best.value - (15 + size) * best.regular - (1 / share - 1) * (size + 8)
    if best.regular and (
        20 * (cost.hessian + cost.call) > seconds or search.kinds.max() < NONLINEAR
    ):
        # Those that have levelled off too low to matter would be polished only to be listed.
        level = np.linalg.norm(slopes @ best.root, axis=1) < 1
        values = np.where(level & (values < best.value + 1.5 * np.log(MATERIAL)), -np.inf, values)
    attempts = afford(seconds, 5 * (cost.hessian + cost.call), 2, 2 * MOST_MODES)
    seen = np.where(best.root.any(1) & ~space.logarithmic, best.scale, 0)
    for index in np.argsort(-values)[: (values > floor).sum()]:
        higher = values[index] > modes.best.value + VISIBLE
        if not higher and (attempts <= 0 or modes.near(ends[index], basin(search) / share**0.5)):
            continue
        if not (higher or _is_cut_off(objective, ends[index], best)):
            continue
        attempts -= 1
        top = ascend(objective, ends[index], space.logarithmic, Style(iterations=30))
        higher = top.value > modes.best.value + VISIBLE
        if not (higher or (top.converged and len(modes.optima) < MOST_MODES)):
            continue
        found = maximise(objective, space.beside(best.x, top.x), space, seen=seen)
        credible = (
            found.kink.any() or rounding_noise(objective, found.x, space.logarithmic) < VISIBLE / 10
        )
        if credible and ((higher and not found.failed) or _stands_out(objective, found, best)):
            modes = modes.including(found)
    return modes


def _is_cut_off(objective: Objective, x: np.ndarray, best: Optimum) -> bool:
    """Whether the straight way to the best goes down anywhere. If not, `x` is on its slope."""
    path = objective.values(x + np.outer(np.linspace(0, 1, 8), best.x - x))
    return not best.regular or bool(np.any(np.maximum.accumulate(path) - path > VISIBLE))


def _stands_out(objective: Objective, found: Optimum, best: Optimum) -> bool:
    """Whether it is an isolated maximum, with lower ground on the way to the best."""
    shares = np.linspace(0, 1, 7)[1:-1, None]
    path = found.x + shares * (best.x - found.x)
    # A boundary is infinitely far off, so the way from it is straight on the natural scale.
    path = np.where(found.boundary, best.x - found.boundary * np.log(shares), path)
    path = np.where(best.boundary, found.x - best.boundary * np.log1p(-shares), path)
    dips = found.value - objective.values(path).min() > VISIBLE
    return found.isolated and dips and not _is_inflection(objective, found)


def _is_inflection(objective: Objective, found: Optimum) -> bool:
    """On a curved ridge, Newton's method can take one for a very wide maximum."""
    if not found.regular:
        return False
    curvatures, vectors = np.linalg.eigh(-found.hessian / np.outer(found.scale, found.scale))
    ways = vectors / found.scale[:, None]
    across = ways[:, 1:] / np.sqrt(curvatures[1:])
    return (
        curvatures[0] < 0.02
        and past_inflection(objective, found.x, ways[:, :1], across) is not None
    )
