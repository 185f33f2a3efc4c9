"""Trust-region Newton ascent that does not depend on units."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from pymc_asymptotics.numerics.objective import Objective
from pymc_asymptotics.numerics.threads import threads_for

LOG_STEP = 4.0  # the longest step in a logarithmic coordinate; more overshoots onto plateaus
LOG_RANGE = 150.0  # a logarithmic coordinate that goes this far is not coming back
TOLERANCE = 1e-11  # on the squared Newton decrement
CLOSE = 1e-7
SLIDING = 3  # like steps towards an edge, after which an ascent jumps there
CRAWL = 10  # steps between tries at extrapolating a slow ascent


@dataclass(frozen=True)
class Style:
    """How to climb. `memory` is the share of each coordinate's scale kept between steps."""

    memory: float = 0.7
    first_radius: float = np.inf
    iterations: int = 200


PLAIN = Style()


@dataclass(frozen=True)
class Ascent:
    """Where an ascent stopped.

    `decrement` is twice the gain that Newton's method still expects, `steepest` the largest scale
    seen in each coordinate, and `approach` the way travelled since the last real gain. `forked`
    says that it chose between mirror images at a saddle, as it must from a symmetric start.
    """

    x: np.ndarray
    value: float
    gradient: np.ndarray
    hessian: np.ndarray
    converged: bool
    decrement: float
    steepest: np.ndarray
    approach: np.ndarray
    forked: bool = False


class Quadratic:
    """The local model g.s - s.A.s / 2, in coordinates divided by `scale`."""

    def __init__(self, g: np.ndarray, a: np.ndarray, scale: np.ndarray, noise: float) -> None:
        self.g, self.a, self.scale = g / scale, a / np.outer(scale, scale), scale
        self.noise = noise
        self._eigen: tuple[np.ndarray, np.ndarray] | None = None
        with threads_for(len(g) ** 3 / 6):
            factor, failed = lapack.dpotrf(self.a, lower=True)
        pivots = np.diag(factor) ** 2
        self.definite = not failed and bool(np.all(pivots > 1e-12 * np.diag(self.a)))
        if self.definite:
            self.newton, self.saddle = lapack.dpotrs(factor, self.g, lower=True)[0], False
        else:
            curvatures, vectors = self.eigen()
            self.newton = vectors @ (self.g @ vectors / np.abs(curvatures))
            self.saddle = bool(curvatures[0] < 0)
        self.decrement = float(self.g @ self.newton)

    def eigen(self) -> tuple[np.ndarray, np.ndarray]:
        if self._eigen is None:
            with threads_for(len(self.a) ** 3):
                curvatures, vectors = np.linalg.eigh(self.a)
            flat = curvatures > -self.noise
            floor = 1e-15 if self.definite else 1e-12
            self._eigen = np.where(flat, np.maximum(np.abs(curvatures), floor), curvatures), vectors
        return self._eigen

    @property
    def forks(self) -> bool:
        """Whether the function bends up along a direction in which it has no slope."""
        if not self.saddle:
            return False
        curvatures, vectors = self.eigen()
        level = np.abs(self.g @ vectors) < 1e-8 * (1 + np.linalg.norm(self.g))
        return bool(np.any(level & (curvatures < -1e-3)))

    def step(self, radius: float) -> np.ndarray:
        if not self.saddle and np.linalg.norm(self.newton) <= radius:
            return self.newton / self.scale
        curvatures, vectors = self.eigen()
        g = self.g @ vectors
        shifted = curvatures - min(curvatures[0], 0)
        shift = max(np.max(np.abs(g) / radius - shifted), 1e-14 * abs(curvatures[0]))
        for _ in range(30):  # Hebden's iteration, which rises to the root from below
            step = g / (shifted + shift)
            length = np.linalg.norm(step)
            if length < 1.02 * radius:
                break
            shift += (length / radius - 1) * length**2 / (step**2 / (shifted + shift)).sum()
        if self.saddle and length < radius:  # the gradient does not lead off the saddle
            step[0] = np.copysign(np.sqrt(radius**2 - length**2 + step[0] ** 2), step[0])
        return vectors @ step / self.scale


def _own_scale(x: np.ndarray, g: np.ndarray, a: np.ndarray, logarithmic: np.ndarray) -> np.ndarray:
    """The inverse width of each coordinate, also where it has no curvature of its own."""
    scale = np.sqrt(np.abs(np.diag(a)))
    if not (blank := scale == 0).any():
        return scale
    coupled = (np.abs(a[:, ~blank]) / scale[~blank]).max(1, initial=0)
    fallback = np.where(logarithmic, 1e-3, np.where(g, np.abs(g), 1 / np.maximum(np.abs(x), 1)))
    felt = coupled * np.maximum(np.abs(x), 1) > 1e-12  # less is the rounding of a difference
    return np.where(blank, np.where(felt, coupled, fallback), scale)


def ascend(
    objective: Objective,
    x: np.ndarray,
    logarithmic: np.ndarray,
    style: Style = PLAIN,
    near: np.ndarray | None = None,
) -> Ascent:
    """Ascend from a point of finite value. `near` is a Hessian from close by, if one is known."""
    origin = anchor = x = np.array(x, float)
    value, g = objective.gradients(x)
    if not len(x):
        return Ascent(x, float(value), g, np.zeros((0, 0)), True, 0.0, x, x)
    cost = objective.cost
    thrifty = cost.hessian > max(3 * (cost.gradient + cost.call), 0.004)
    # A costly Hessian is guessed at and updated, and is only taken in earnest at the end.
    fresh, guessed, near_enough = not thrifty, near is None, CLOSE * (100 if thrifty else 1)
    a = -(objective.hessian(x, near) if fresh else objective.guess(x) if near is None else near)
    scale = steepest = np.zeros(len(x))
    sliding = np.zeros(len(x))
    radius, decrement, stagnant = style.first_radius, np.inf, 0
    converged = forked = close = False
    earlier, expected = x, np.inf  # the point and the decrement at the last such try
    for iteration in range(style.iterations * (1 + thrifty)):
        if not (np.isfinite(g).all() and np.isfinite(a).all()):
            break
        own = _own_scale(x, g, a, logarithmic)
        steepest, scale = np.maximum(steepest, own), np.maximum(own, style.memory * scale)
        metric = np.where(logarithmic, np.maximum(scale, 1e-2), scale)
        if not np.isfinite(a / np.outer(metric, metric)).all():  # the scales have underflowed
            break
        model = Quadratic(g, a, metric, 1e-10 if objective.exact else 1e-6)
        stagnant = stagnant + 1 if 0.7 * decrement < model.decrement < 1e-5 else 0
        decrement, forked = model.decrement, forked or model.forks
        moved = None
        done = (decrement < TOLERANCE and not model.saddle) or stagnant > 2
        # The last Hessian is needed anyway, so it may as well make the last step.
        closing, close = (
            not fresh and not close and decrement < near_enough,
            close or decrement < near_enough,
        )
        if not (done or closing):
            longest = min(1 + iteration / 6, LOG_STEP) if thrifty else LOG_STEP
            trusted = fresh or guessed
            moved, radius = _advance(
                objective, x, value, g, a, model, radius, logarithmic, trusted, longest
            )
        if moved is None:
            if fresh:
                # Beside a curved ridge there is a trace of a saddle that no step can use.
                level = not model.saddle or (decrement < 1e-8 and model.eigen()[0][0] > -1e-4)
                converged = done or (decrement < 1e-3 and level)
                last = model.newton / metric
                if decrement < TOLERANCE and np.abs(last[logarithmic]).max(initial=0) < 1e-2:
                    x = x + last * model.definite
                break
            fresh = guessed or done or closing
            a, guessed = -(objective.hessian if fresh else objective.guess)(x, -a), True
            continue
        if iteration % CRAWL == 0:
            reached = moved[0]
            if iteration > CRAWL and decrement > 0.1 * expected:
                moved = _extrapolated(objective, earlier, *moved[:2], logarithmic) or moved
            earlier, expected = reached, decrement
        slides = logarithmic * np.sign(moved[0] - x) * (np.abs(moved[0] - x) > 0.2)
        sliding = np.where(slides * sliding > 0, sliding + slides, slides)
        edges = np.sign(sliding) * (np.abs(sliding) >= SLIDING)
        if edges.any() and decrement < 0.1 and not objective.exact:
            sliding[:] = 0
            if jumped := _jumped(objective, *moved, edges):
                x, value, g = jumped
                a, fresh, guessed = -objective.guess(x, -a), not thrifty, True
                continue
        step, (new_value, new_g) = moved[0] - x, moved[1:]
        if new_value - value > 1e-3:
            anchor = x
        change, bent = g - new_g, a @ step
        x, value, g = moved[0], new_value, new_g
        if np.abs(x - origin)[logarithmic].max(initial=0) > LOG_RANGE:
            break
        agreement = (step @ change) / (step @ bent)
        if thrifty and fresh and decrement < near_enough and abs(agreement - 1) < 3e-3:
            continue  # so short a step has not changed the Hessian
        fresh, guessed = not thrifty, False
        if thrifty and (updated := _updated(model, step, change)) is not None:
            a = -objective.renewed(x, -updated) if decrement > 1 else updated
        else:
            a, guessed = -(objective.hessian if fresh else objective.guess)(x, -a), True
    if not fresh:
        a = -objective.hessian(x, -a)
    return Ascent(x, float(value), g, -a, converged, decrement, steepest, x - anchor, forked)


def _updated(model: Quadratic, step: np.ndarray, change: np.ndarray) -> np.ndarray | None:
    """The BFGS update of the curvature; None if the step has shown it to be far off."""
    a, step, change = model.a, step * model.scale, change / model.scale
    if not model.definite:
        curvatures, vectors = model.eigen()
        a = (vectors * np.maximum(np.abs(curvatures), 1e-3 * model.saddle)) @ vectors.T
    if not 0.02 < (agreement := (step @ change) / (step @ a @ step)) < 50:
        return None
    a = a * np.sqrt(agreement) if model.decrement > 4 else a  # scales change all of it alike
    bent = a @ step
    a = a + np.outer(change, change) / (step @ change) - np.outer(bent, bent) / (step @ bent)
    return a * np.outer(model.scale, model.scale)


def _jumped(
    objective: Objective, x: np.ndarray, value: np.ndarray, g: np.ndarray, edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Much nearer to some edges, if that is higher; Newton's method gains one e-fold a step."""
    if np.abs(g * edges).max() > 0.2 or not np.all(g * edges >= 0):
        return None
    point = x + edges * np.clip(np.log(np.abs(g) / 1e-11 + 1) / 2, 0, 10)
    new_value, new_g = objective.gradients(point)
    level = np.isfinite(new_g).all() and np.all(new_g * edges > -1e-12)
    return (point, new_value, new_g) if level and value < new_value < value + 1 else None


def _extrapolated(
    objective: Objective,
    earlier: np.ndarray,
    x: np.ndarray,
    value: np.ndarray,
    logarithmic: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A higher point further along a ridge on which parameters grow in proportion.

    A saturation curve that fits a line has one. It is curved when only some of them are on a log
    scale, and Newton's steps along it are then short.
    """
    ratio = np.where(logarithmic | (x * earlier <= 0), 1, x / np.where(earlier, earlier, 1))
    times = np.array([[0.5], [1], [2], [4], [8], [16], [32]])
    points = np.where(np.abs(ratio) > 1, x * ratio**times, x + times * (x - earlier))
    points = points[np.abs(points - x)[:, logarithmic].max(1, initial=0) < LOG_STEP]
    if not logarithmic.any() or not len(points):
        return None
    new_value, new_g = objective.gradients(best := points[objective.values(points).argmax()])
    return (best, new_value, new_g) if new_value > value and np.isfinite(new_g).all() else None


def _advance(
    objective: Objective,
    x: np.ndarray,
    value: np.ndarray,
    g: np.ndarray,
    a: np.ndarray,
    model: Quadratic,
    radius: float,
    logarithmic: np.ndarray,
    persist: bool,
    longest: float,
) -> tuple[tuple[np.ndarray, np.ndarray, np.ndarray] | None, float]:
    """One accepted step and the next radius; no step when shrinking the region does not help."""
    rounding = 1e-12 + 1e-14 * abs(value)
    if not np.isfinite(radius):
        radius = np.linalg.norm(model.newton if model.definite else model.g) + 1
    started = radius
    for _ in range(50):
        step = model.step(radius)
        length, reach = np.linalg.norm(step * model.scale), np.abs(step[logarithmic]).max(initial=0)
        if reach > longest:
            radius = length * max(0.9 * longest / reach, 0.1)
            continue
        expected = g @ step - step @ a @ step / 2
        new_value, new_g = objective.gradients(x + step)
        gain = new_value - value if np.isfinite(new_g).all() else -np.inf
        if expected < 10 * rounding:
            if gain > -100 * rounding and model.decrement < 1e4 * rounding and not model.saddle:
                return (x + step, new_value, new_g), radius
            break
        if model.decrement < 1e-3 and not model.saddle and gain > 20 * expected:
            break  # noise, which grows without limit towards edges such as nu = inf
        if gain > 0.01 * expected:
            ratio = gain / expected
            radius = length / 3 if ratio < 0.25 else max(radius, 2.5 * length * (ratio > 0.7))
            # An exponential takes Newton one e-fold a step, so go on while that pays.
            slow = ratio > (1.2 if persist else 1.5)  # an updated Hessian is often a little off
            while slow and 2 * reach <= LOG_STEP and gain > 1e-7 and length < 1e3 * started:
                further = objective.gradients(x + 2 * step)
                if not (further[0] > new_value + 0.05 * gain and np.isfinite(further[1]).all()):
                    break
                step, reach, length, (new_value, new_g) = 2 * step, 2 * reach, 2 * length, further
            return (x + step, new_value, new_g), radius
        radius = length / 4
        if not persist:
            return None, length
    return None, started
