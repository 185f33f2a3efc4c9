"""Expected (Fisher) information: by summation or quadrature over the data, else by simulation."""

from collections.abc import Iterator

import numpy as np
from scipy.special import expit, logit

from pymc_asymptotics.errors import ModelError, warn
from pymc_asymptotics.fitting.covariance.units import by_record
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.graph.derivatives import flatten
from pymc_asymptotics.model import families
from pymc_asymptotics.numerics.budget import afford
from pymc_asymptotics.numerics.linalg.low_rank import (
    Weighted,
    spanned_roots,
    spanned_squares,
    summed_squares,
)
from pymc_asymptotics.numerics.objective import Batched
from pymc_asymptotics.objectives.outputs import Outputs

type Nodes = tuple[np.ndarray, np.ndarray]  # values of the data, and the log of each one's width

MISSING_MASS = 1e-6
MANY_PARAMETERS = 32
STEP = 1e-4  # standard errors
SIMULATION_ERROR = 0.005
SIMULATION_SECONDS = 10.0  # estimated work


def exact_information(problem: Problem, x: np.ndarray, basis: np.ndarray) -> np.ndarray | None:
    """In the coordinates of `basis`; None unless every observed variable allows it."""
    if problem.density.latents or (problem := by_record(problem)).simulator.obstacle:
        return None
    size = sum(y.size for y in problem.snapshot.observations.values())
    draws = problem.simulator(x, np.random.default_rng(0), int(np.clip(2e6 / size, 16, 64)))
    information = np.zeros((basis.shape[1],) * 2)
    for name, own in zip(problem.snapshot.observed, draws, strict=True):
        with np.errstate(all="ignore"):
            part = _one_variable(problem, name, x, basis, own)
        if part is None:
            return None
        information += part
    return information


def simulated_scores(
    problem: Problem, x: np.ndarray, rng: np.random.Generator, count: int
) -> Batched:
    """The score at any point, for each of `count` data sets drawn at `x`."""
    problem = by_record(problem)
    objective = problem.swappable(tuple(problem.snapshot.observed))
    objective = objective.with_data(*problem.simulator(x, rng, count))
    return lambda point: objective.gradients(np.tile(point, (count, 1)))[1]


def expected_information(
    problem: Problem,
    x: np.ndarray,
    basis: np.ndarray,
    rng: np.random.Generator,
    score: np.ndarray | None = None,
) -> np.ndarray:
    """The columns of `basis` should be about one standard error long.

    Given a `score` along them, only its statistic's error counts, which is far sooner small.
    """
    if (exact := exact_information(problem, x, basis)) is not None:
        return exact
    size, cost = basis.shape[1], problem.objective.cost
    count, hessians = (
        afford(0.1 if score is None else 0.03, size * cost.gradient, 8, 400),
        np.zeros((0, size, size)),
    )
    each = (size + 1) * count * cost.gradient
    for done in range(1, 1 + afford(SIMULATION_SECONDS, each, 2, 100)):
        gradients = simulated_scores(problem, x, rng, count)
        here = gradients(x)
        new = np.stack([(here - gradients(x + STEP * way)) / STEP for way in basis.T], 1) @ basis
        hessians = np.concatenate([hessians, new[np.isfinite(new).all((1, 2))]])
        if not len(hessians):
            raise ModelError(
                "The expected information is undefined: the likelihood of simulated data is not "
                "smooth here. Use the observed information, or `pma.lr_test`."
            )
        mean = hessians.mean(0)
        relative = np.linalg.pinv(mean) @ (hessians - mean)
        error = np.sqrt(np.square(relative).sum(2).mean(0).max() / len(hessians))
        if score is not None and score @ (step := np.linalg.pinv(mean) @ score) > 0:
            pulls, statistic = (hessians - mean) @ step, score @ step
            bias = np.vecdot(pulls @ np.linalg.pinv(mean), pulls).mean() / len(hessians)
            error = (np.std(pulls @ step) / np.sqrt(len(hessians)) + abs(bias)) / statistic
        # Each second spent makes a larger error enough.
        if error < SIMULATION_ERROR * (1.4 + done * each * (1 if score is not None else 10)):
            break
    if error > 10 * SIMULATION_ERROR:
        warn(
            f"The expected information rests on {len(hessians)} simulated data sets, and has a "
            f"Monte Carlo error of about {error:.0%}. `pma.lr_test` needs no simulation."
        )
    return (mean + mean.T) / 2


def _last_arguments(problem: Problem, name: str) -> Outputs:
    """A distribution's last two arguments: (n, p), (mean, covariance) or (lower, upper)."""
    arguments = [a for a in problem.snapshot.arguments(name) if hasattr(a.type, "dtype")]
    return problem.outputs(dict(zip("ab", problem.density.express(arguments[-2:]), strict=True)))


def _multinomial(problem: Problem, name: str, x: np.ndarray, basis: np.ndarray) -> np.ndarray:
    arguments, shape = _last_arguments(problem, name), problem.snapshot.shapes[name]
    n, p = arguments(x).values()
    slopes = arguments.split(arguments.slopes((x,), basis.T))["b"]
    weights = np.sqrt(np.where(p > 0, n[..., None] / p, 0))
    scores = np.array([np.broadcast_to(slope * weights, shape).ravel() for slope in slopes])
    return scores @ scores.T


def _multivariate_normal(
    problem: Problem, name: str, x: np.ndarray, basis: np.ndarray
) -> np.ndarray:
    """dm' P dm + tr(P dC P dC) / 2 for each row, with P the inverse of the covariance C."""
    arguments, shape = _last_arguments(problem, name), problem.snapshot.shapes[name]
    whiten = np.linalg.inv(np.linalg.cholesky(arguments(x)["b"]))
    repeats = np.prod(shape[:-1]) / np.prod(whiten.shape[:-2])
    rows = []
    for direction in basis.T:
        mean, covariance = arguments.split(arguments.slopes((x,), direction)).values()
        shift = np.matvec(whiten, np.broadcast_to(mean, shape))
        rows.append(np.append(shift, whiten @ covariance @ whiten.mT * np.sqrt(repeats / 2)))
    return np.array(rows) @ np.array(rows).T


def _term(problem: Problem, name: str) -> Outputs:
    """The log-density of each observation, as a function of its value and the parameters."""
    graphs, theta = [problem.density.term(name)], problem.density.theta
    return problem.kept(
        ("term", name),
        graphs,
        lambda: Outputs(problem.context([name]), {name: flatten(graphs)}, theta),
        [name],
    )


def _one_variable(
    problem: Problem,
    name: str,
    x: np.ndarray,
    basis: np.ndarray,
    draws: np.ndarray,
    apart: bool = False,
) -> np.ndarray | None:
    snapshot, size = problem.snapshot, basis.shape[1]
    closed_forms = {families.MULTINOMIAL: _multinomial, families.MV_NORMAL: _multivariate_normal}
    if size and (formula := closed_forms.get(snapshot.family(name))):
        return None if apart else formula(problem, name, x, basis)
    term, discrete = _term(problem, name), snapshot.is_discrete(name)
    if term.shapes[name] != (snapshot.size(name),):
        return None
    draws = draws.reshape(len(draws), -1)

    def scores(y: np.ndarray, directions: np.ndarray) -> np.ndarray:
        return term.slopes((y.reshape(len(y), 1, *snapshot.shapes[name]), x), directions)

    def weigh(rule: Iterator[Nodes], mass: np.ndarray) -> Iterator[Weighted]:
        for y, log_width in rule:
            log_density = term.flat(y.reshape(len(y), *snapshot.shapes[name]), x)
            weights = np.nan_to_num(np.exp(log_density + log_width), posinf=0)
            mass += weights.sum(0)
            if (used := weights.max(1) > 1e-14).any():
                yield y[used], weights[used]
            if mass.min() > 1 - (1e-10 if discrete else MISSING_MASS) and (
                discrete or not used.any()
            ):
                break

    together = (spanned_squares, summed_squares)[size <= MANY_PARAMETERS :]
    for add_up in (spanned_roots,) if apart else together:
        for rule in [_counting(draws)] if discrete else _continuous_rules(problem, name, x, draws):
            mass = np.zeros(draws.shape[1])
            information = add_up(scores, weigh(rule, mass), basis.T)
            complete = np.abs(mass - 1).max() < MISSING_MASS
            if complete and information is not None and np.isfinite(information).all():
                return information
    return None


def information_roots(
    problem: Problem, x: np.ndarray, basis: np.ndarray
) -> list[np.ndarray] | None:
    """`spanned_roots` of each observed variable; None unless they all allow it."""
    if problem.density.latents or problem.simulator.obstacle:
        return None
    draws, roots = problem.simulator(x, np.random.default_rng(0), 64), []
    for name, own in zip(problem.snapshot.observed, draws, strict=True):
        with np.errstate(all="ignore"):
            if (root := _one_variable(problem, name, x, basis, own, apart=True)) is None:
                return None
        roots.append(root)
    return roots


def _counting(draws: np.ndarray) -> Iterator[Nodes]:
    """Consecutive counts; far from zero, every few of them sum just as accurately."""
    spread = draws.std(0)
    first = np.floor(draws.min(0) - 7 * spread - 3).astype(int)
    first = np.maximum(first, 0) if draws.min() >= 0 else first
    stride = np.where(first > 0, np.maximum(spread // 4, 1), 1).astype(int)
    for start in range(0, 4096, 16):
        yield first + np.arange(start, start + 16)[:, None] * stride, np.log(stride)


def _continuous_rules(
    problem: Problem, name: str, x: np.ndarray, draws: np.ndarray
) -> Iterator[Iterator[Nodes]]:
    """One for each support that the draws allow: the real line, positive numbers, proportions."""
    snapshot = problem.snapshot
    family = snapshot.family(name)
    lower, upper = np.full((2, draws.shape[1]), [[-np.inf], [np.inf]])
    if family in families.CENSORED | families.TRUNCATED:
        limits = _last_arguments(problem, name)(x).values()
        lower, upper = (np.broadcast_to(a, snapshot.shapes[name]).ravel() for a in limits)
    atoms = [
        end for end in (lower, upper) if family in families.CENSORED and np.isfinite(end).all()
    ]
    below = np.full(snapshot.shapes[name], -0.01 * np.abs(draws).mean())
    signed = draws.min() < 0 or np.isfinite(_term(problem, name).flat(below, x)).any()
    for low, high in ((-np.inf, np.inf), (0, np.inf), (0, 1))[0 if signed else 1 :]:
        if low <= draws.min() and draws.max() <= high:
            yield _quadrature(draws, np.maximum(lower, low), np.minimum(upper, high), atoms)


def _quadrature(
    draws: np.ndarray, low: np.ndarray, high: np.ndarray, atoms: list[np.ndarray]
) -> Iterator[Nodes]:
    """The trapezoid rule after a sinh substitution, which also reaches heavy tails."""
    below, above = np.isfinite(low).all(), np.isfinite(high).all()
    if below and above:
        v = logit((draws - low) / (high - low))
    else:
        v = np.log(draws - low) if below else np.log(high - draws) if above else draws
    if not np.isfinite(v).any():
        return
    centre, spread = _place(v)
    step = 0.1
    for atom in atoms:
        yield atom[None], np.zeros(1)
    for outward in np.split(np.arange(160)[:, None] + 0.5, 20):
        t = step * np.vstack([outward, -outward])
        v, log_width = centre + spread * np.sinh(t), np.log(step * spread * np.cosh(t))
        if below and above:
            slope = (high - low) * expit(v) * expit(-v)
            yield low + (high - low) * expit(v), log_width + np.log(slope)
        elif below or above:
            yield low + np.exp(v) if below else high - np.exp(v), log_width + v
        else:
            yield v, log_width


def _place(v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each column's centre and spread; those of all columns where few of its own are finite."""
    finite, levels = np.isfinite(v), np.array([0.2, 0.5, 0.8])
    ranks = (levels[:, None] * finite.sum(0)).astype(int)
    own = np.take_along_axis(np.sort(np.where(finite, v, np.inf), 0), ranks, 0)
    few = finite.sum(0) < 8
    low, centre, high = np.where(few, np.quantile(v[finite], levels)[:, None], own)
    return centre, (high - low) / 2
