"""Judge `find_mle` on seeded models: against SciPy, and against itself on an equivalent model.

    python tests/metamorphic.py 0:2000 --jobs 2

prints a line for each seed that is not right, and then the counts.
"""

import argparse
import signal
import time
import warnings
from collections import Counter
from dataclasses import dataclass, field, replace

import joblib
import numpy as np
from metamorphic_models import LIMITS, Case, draw_case
from scipy.optimize import minimize
from threadpoolctl import threadpool_limits

import pymc_asymptotics as pma

VERDICTS = RIGHT, SILENT, FOREIGN, REFUSED, SLOW = (
    "right", "wrong in silence", "foreign exception", "refused or warned", "too slow"
)  # fmt: skip
EXACT = 2e-3  # in log-likelihood: well above either optimiser's tolerance
QUADRATURE = 0.02  # the same between two rules for the integral
LAPLACE = 0.2  # what shifts of 0.25 se, which Laplace's method is allowed, can cost together


# The reference maximises in a box, in coordinates where each simpler limit is at 0.
COORDINATES = {
    "a": (lambda t: t, lambda v: v, (-25, 25)),
    "b": (lambda t: t, lambda v: v, (-25, 25)),
    "tau": (np.sqrt, np.square, (0, 9)),
    "psi": (lambda t: 1 - t, lambda v: 1 - v, (0, 0.95)),
    "nu": (np.reciprocal, np.reciprocal, (0, 1.5)),
    "alpha": (np.reciprocal, np.reciprocal, (0, 20)),
    "kappa": (np.reciprocal, np.reciprocal, (0, 20)),
    "cut": (
        lambda t: np.concatenate([t[..., :1], np.exp(t[..., 1:])], -1).cumsum(-1),
        lambda v: np.r_[v[0], np.log(np.diff(v))],
        (-25, 25),
    ),
}
POSITIVE = np.exp, np.log, (-5, 5)


@dataclass(frozen=True)
class Reference:
    """`expected` are the kinds of finding that are true; None if there is no regular answer."""

    logp: float
    expected: set | None
    on_boundary: bool


def reference(case, rng):
    """The best of several bounded quasi-Newton ascents, the first from the truth."""
    rules = {name: COORDINATES.get(name, POSITIVE) for name in case.truth}
    parts = [np.atleast_1d(rules[name][1](value)) for name, value in case.truth.items()]
    owners = np.repeat(list(rules), [len(part) for part in parts])
    low, high = np.transpose([rules[name][2] for name in owners])
    limited, truth = np.isin(owners, list(LIMITS)), np.concatenate(parts)

    def loss(t):
        points = (t + 1e-6 * np.eye(len(t) + 1, len(t), -1))[:, None]
        p = {name: rule[0](points[..., owners == name]) for name, rule in rules.items()}
        values = -np.nan_to_num(case.log_likelihood(p), nan=-1e10).clip(-1e10)
        return values[0], (values[1:] - values[0]) / 1e-6

    def ascent(start):
        start, options = start.clip(low, high), {"ftol": 1e-11, "maxfun": 300, "maxcor": 20}
        return minimize(loss, start, jac=True, bounds=np.c_[low, high], options=options)

    spread = np.where(limited, 0.3, np.where(np.isin(owners, ["rate", "half"]), 2, 0.4))
    noise = rng.normal(size=(1 if "tau" in rules else 5, len(truth)))
    ends = sorted(map(ascent, [truth, *truth + spread * noise]), key=lambda end: end.fun)
    best = ends[0]
    held = limited & (best.x < 1e-6)
    steps = 1e-3 * np.eye(len(truth))[~held]
    hessian = np.array([loss(best.x + step)[1] - best.jac for step in steps])[:, ~held] / 1e-3
    inside = ((best.x > low) & (best.x < high))[~held].all()
    if case.limit == "empty cell" or not inside or np.linalg.eigvalsh(hessian + hessian.T)[0] < 0.2:
        return Reference(-best.fun, None, False)
    expected = {"boundary"} if (limited & (best.x < 1e-3)).any() else set()
    if any(0.01 < end.fun - best.fun < 6 for end in ends):
        expected.add("multimodal")
    return Reference(-best.fun, expected, bool((best.jac[held] > 0.1).any()))


@dataclass(frozen=True)
class Variant:
    """A case with the data `copies` times over. Estimates times `units` are the original's."""

    case: Case
    copies: int = 1
    units: dict = field(default_factory=dict)


def repeated(variant, rng):
    """Groups are repeated as new groups."""
    case = variant.case
    grouped, size = "tau" in case.truth, len(case.y)
    copies = int(rng.choice([2, 4] if grouped else [2, 10, 100]))
    copy, case = np.arange(copies * size) // size, case.rows(np.tile(np.arange(size), copies))
    group = case.group + grouped * copy * (case.group.max() + 1)
    return replace(variant, case=replace(case, group=group), copies=copies)


def shuffled(variant, rng):
    return replace(variant, case=variant.case.rows(rng.permutation(len(variant.case.y))))


def masked(variant, rng):
    size = len(variant.case.y)
    index = np.r_[:size, rng.integers(size, size=rng.choice([1, 12]))]
    case = replace(variant.case.rows(index), missing=np.arange(len(index)) >= size)
    return replace(variant, case=case.rows(np.argsort(index, kind="stable")))


def shifted(variant, rng):
    """The levels absorb a shift, or for a decay the slope does; NaN marks them as changed."""
    case = variant.case
    line = case.curve == "line"
    shift = rng.choice([-5, 50, 2000] if line else [-2, 3]) * case.x.max() / 3
    units = variant.units | dict.fromkeys(["a", "cut"] if line else ["b"], np.nan)
    return replace(variant, case=replace(case, x=case.x + shift), units=units)


def rescaled(variant, rng):
    case = variant.case
    factor = rng.choice([1e-4, 0.02, 50, 1e4] if case.curve == "line" else [0.02, 0.2, 10, 100])
    name, power = {"line": ("b", 1), "decay": ("rate", 1), "saturation": ("half", -1)}[case.curve]
    units = variant.units | {name: factor**power}
    return replace(variant, case=replace(case, x=case.x * factor), units=units)


def _respelled(option):
    return lambda variant, rng: replace(variant, case=replace(variant.case, **{option: True}))


TRANSFORMATIONS = {each.__name__: each for each in (repeated, shuffled, masked, shifted, rescaled)}
TRANSFORMATIONS |= {name: _respelled(name) for name in ("reordered", "deterministic", "centred")}


def transformed(case, rng):
    unsuited = {"shifted": case.curve == "saturation", "centred": "tau" not in case.truth}
    suited = [name for name in TRANSFORMATIONS if not unsuited.get(name)]
    names, variant = rng.choice(suited, rng.integers(1, 3), replace=False), Variant(case)
    for name in names:
        variant = TRANSFORMATIONS[name](variant, rng)
    return variant, " and ".join(names)


class NotRight(BaseException):
    """A verdict and its reason. It must pass through the package's own `except Exception`."""


def is_rough(fit):
    return fit.integration == "Laplace's method"


def errors_of(fit, variant, best):
    """How a fit departs from the formula at its estimate, and from the formula's maximum."""
    case, copies = variant.case.rows(~variant.case.missing), variant.copies
    if ("u" in fit.latent) != ("tau" in case.truth) or not set(case.truth) <= set(fit.parameters):
        yield f"the latents are {fit.latent}"
        return
    p = {name: fit.estimate[name].values.reshape(1, 1, -1) for name in case.truth}
    [exact], tolerance = case.log_likelihood(p), QUADRATURE if "tau" in p else EXACT
    stated = case.by_laplace(p) if "tau" in p and is_rough(fit) else exact
    # On a ridge or at infinity the formula has no one point at which to be evaluated.
    if np.isnan(stated) and best.expected is None:
        stated = exact = fit.logp
    if not abs(fit.logp - stated) < tolerance * copies:
        yield f"logp is {fit.logp:.4f}, but the formula gives {stated:.4f} at the estimate"
    if not exact / copies > best.logp - (LAPLACE if is_rough(fit) else tolerance):
        yield f"the estimate reaches {exact / copies:.4f}, and SciPy {best.logp:.4f}"


def judged(variant, best):
    """The fit if it is right, or None if there is rightly no maximum."""
    model = variant.case.model()
    try:
        with np.errstate(all="warn", under="ignore"), warnings.catch_warnings(record=True) as seen:
            warnings.simplefilter("always")
            fit = pma.find_mle(model)
    except pma.AsymptoticsError as error:
        kinds = {finding.kind for finding in getattr(error, "findings", ())}
        if best.expected is not None or "separation" not in kinds:
            raise NotRight(REFUSED, f"{type(error).__name__}: {error}") from error
        if limit := getattr(error, "fit", None):
            gap = limit.logp / variant.copies - best.logp
            # Laplace's error is in the value itself; SciPy's box holds a curve short of its limit.
            tolerance = 1 if is_rough(limit) else QUADRATURE
            if not -tolerance < gap < (tolerance if variant.case.curve == "line" else np.inf):
                raise NotRight(SILENT, f"the limit's logp is {gap:+.4f} from SciPy's") from error
        return None
    except Exception as error:
        raise NotRight(FOREIGN, f"{type(error).__name__}: {error}") from error
    if leaked := [each for each in seen if each.category is RuntimeWarning]:
        raise NotRight(FOREIGN, f"RuntimeWarning: {leaked[0].message}")

    kinds = {finding.kind for finding in fit.findings}
    errors = list(errors_of(fit, variant, best))
    # Laplace's method may move an estimate on or off a boundary that is within its error.
    allowed = (best.expected or set()) | ({"boundary"} if is_rough(fit) else set())
    if best.on_boundary and "boundary" not in kinds and not is_rough(fit):
        errors.append("the maximum is on a boundary, and the fit does not say so")
    if variant.case.limit == "empty cell" and "separation" not in kinds:
        errors.append("a cell is empty, and the fit does not say so")
    unexpected = kinds - allowed
    if errors and not unexpected - {"boundary"}:
        raise NotRight(SILENT, errors[0])
    if unexpected and (errors or best.expected is not None):
        raise NotRight(REFUSED, "; ".join([f"warns of {', '.join(sorted(unexpected))}", *errors]))
    return fit


def compare_fits(first, second, variant):
    """More rows can tip the choice of integral, and then only its allowed error is asked."""
    alike = is_rough(first) == is_rough(second)
    if alike and not abs(second.logp / variant.copies - first.logp) < QUADRATURE:
        raise NotRight(SILENT, f"logp {first.logp:.4f} became {second.logp / variant.copies:.4f}")
    for name in variant.case.truth:
        if np.isnan(unit := variant.units.get(name, 1)):
            continue
        old, new = first.estimate[name].values, second.estimate[name].values * unit
        old_se, new_se = first.se[name].values, second.se[name].values * unit * variant.copies**0.5
        close = (old == new) | (np.abs(new - old) < (0.02 if alike else 0.4) * old_se)
        if not close.all() and (alike or np.isfinite(old_se + new_se).all()):
            raise NotRight(SILENT, f"{name} = {old} became {new}")
        if alike and not np.allclose(new_se, old_se, rtol=0.02, atol=0, equal_nan=True):
            raise NotRight(SILENT, f"the se of {name}, {old_se}, became {new_se}")


def judge(seed):
    """The verdict on one seed, and a line that describes it."""
    rng, stage = np.random.default_rng(seed), "as drawn"
    with np.errstate(all="ignore"), warnings.catch_warnings(), threadpool_limits(1):
        warnings.simplefilter("ignore")  # PyMC announces that it imputes masked rows
        case = draw_case(rng)
        variant, changes = transformed(case, rng)
        try:
            best = reference(case, rng)
            first, stage = judged(Variant(case), best), changes
            second = judged(variant, best)
            if best.expected is not None:
                compare_fits(first, second, variant)
        except NotRight as failure:
            verdict, reason = failure.args
            return verdict, f"{seed}: {verdict} ({case}; {stage}): {' '.join(reason.split())[:200]}"
    return RIGHT, f"{seed}: {RIGHT} ({case}; {changes})"


def judge_within(seconds, seed):
    """With a limit on CPU time, so that one seed cannot hold up a long run."""

    def stop(*_):
        raise NotRight(SLOW, f"stopped after {seconds:g} s of CPU")

    start, previous = time.process_time(), signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        verdict, line = judge(seed)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)
    return verdict, f"{line} [{time.process_time() - start:.1f} s]"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("seeds", help="a range such as 0:2000, or a list such as 3,17")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=15, help="of CPU for each seed")
    parser.add_argument("--all", action="store_true", help="print the seeds that are right too")
    options, counts = parser.parse_args(), Counter()
    text = options.seeds
    seeds = range(*map(int, text.split(":"))) if ":" in text else map(int, text.split(","))
    parallel = joblib.Parallel(options.jobs, return_as="generator")
    for verdict, line in parallel(joblib.delayed(judge_within)(options.seconds, s) for s in seeds):
        counts[verdict] += 1
        if options.all or verdict != RIGHT:
            print(line, flush=True)
    print(", ".join(f"{verdict}: {counts[verdict]}" for verdict in VERDICTS))
    return int(counts[RIGHT] < counts.total())


if __name__ == "__main__":
    raise SystemExit(main())
