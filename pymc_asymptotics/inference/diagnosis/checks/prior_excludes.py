"""The prior has mass where the likelihood peaks."""

from contextlib import suppress

import numpy as np

from pymc_asymptotics.display.plots.curves import Chart, Series
from pymc_asymptotics.display.words import listing
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting.delta import delta
from pymc_asymptotics.fitting.solve import state_heights
from pymc_asymptotics.fitting.wrap import Wrapped
from pymc_asymptotics.inference.diagnosis.evidence import between, with_chart
from pymc_asymptotics.inference.diagnosis.examination import Examination
from pymc_asymptotics.model.families import UNORDERED
from pymc_asymptotics.numerics.optimize.classify import interior, maximise

ORDER = 40
CLEARLY = 4.5  # in log-likelihood: three standard errors
LIFTABLE = {"log", "logodds", "interval", "ordered", "chain", "log_exp_m1"}
FURTHER = np.unique(np.geomspace(1, 1000, 40).astype(int))


def check(exam: Examination) -> list[Finding]:
    problem, optimum, _ = exam.mle
    found = _excluded_states(exam) if exam.wrapped.states else []
    if optimum.outcome != "maximum":
        return found
    for name in problem.density.owners(optimum.boundary):
        if getattr(problem.density.transforms[name], "name", "") in LIFTABLE:
            lifted = exam.wrapped.changed(bounds={**exam.wrapped.bounds, name: (None, None)})
            found += _beyond(exam, lifted, (name,), f"the prior of {name}")
    if (constraints := problem.density.potentials.constraints) and optimum.kink.any():
        cause = f"the constraint {listing(constraints)}"
        found += _beyond(
            exam, exam.wrapped.without_constraints(), problem.density.owners(optimum.kink), cause
        )
    return found or ([] if optimum.boundary.any() or optimum.flat.size else _gaps(exam))


def _finding(names: tuple[str, ...], cause: str, where: list[str], gain: float) -> Finding:
    return Finding(
        "prior_excludes",
        names,
        f"The likelihood peaks at {listing(where)}, which {cause} rules out. The log-likelihood "
        f"is {gain:,.1f} higher there than anywhere allowed, and no amount of data can take the "
        "posterior to it.",
        f"Widen {cause}, or replace it with one that sets no such limit. If the limit is "
        "certain, the model is wrong elsewhere.",
        {"gain": gain},
    )


def _beyond(
    exam: Examination, lifted: Wrapped, names: tuple[str, ...], cause: str
) -> list[Finding]:
    (problem, optimum, _), wider = exam.mle, lifted.problem("likelihood")
    wider = wider.given(*problem.state.values()) if problem.state else wider
    start = wider.density.unconstrain(problem.naturals(interior(optimum, problem.space)))[0]
    if not np.isfinite(wider.objective.values(start)):
        return []
    top = maximise(wider.objective.warm_started(), start, wider.space)
    # Quadrature and Laplace's method differ, so the baseline is taken with the same one.
    limit = wider.density.unconstrain(problem.naturals(optimum.x))[0]
    gain = top.value - max(
        float(wider.objective.values(limit)),
        optimum.value if not problem.density.latents else -np.inf,
    )
    if top.outcome == "unbounded" or not CLEARLY < gain < np.inf:
        return []
    natural = wider.naturals.flat(top.x)
    moved = np.zeros(len(natural), bool)
    for name in names:
        moved[wider.naturals.spans[name]] = True
    if (pinned := moved & delta(problem, optimum).on_boundary).any():
        moved = pinned
    where = [
        f"{name} = {x:.4g}"
        for name, x in zip(wider.element_names[moved], natural[moved], strict=True)
    ]
    return [between(_finding(names, cause, where, gain), wider, limit, top.x, mark=True)]


def _gaps(exam: Examination) -> list[Finding]:
    """A hole inside the range, as between the components of a mixture of uniforms."""
    problem, optimum, _ = exam.mle
    names = list(problem.density.parameters)
    terms = problem.outputs({name: problem.density.term(name).sum() for name in names})(optimum.x)
    excluded = tuple(
        name for name in names if terms[name] == -np.inf and name not in exam.wrapped.bounds
    )
    if not excluded or (mode := exam.posterior.optimum).outcome != "maximum":
        return []
    allowed = exam.in_likelihood_coordinates(mode.x)
    if not (gain := optimum.value - float(problem.objective.values(allowed))) > CLEARLY:
        return []
    where = [f"{name} = {np.round(problem.naturals(optimum.x)[name], 4)}" for name in excluded]
    return [
        between(
            _finding(excluded, f"the prior of {listing(excluded)}", where, gain),
            problem,
            allowed,
            optimum.x,
        )
    ]


def _excluded_states(exam: Examination) -> list[Finding]:
    problem, states = exam.wrapped.problem("likelihood"), exam.wrapped.states
    density, names = problem.density, list(problem.state)
    states, heights = _widened(exam, states)
    prior = density.context(names).program([sum(density.term(name).sum() for name in names)])
    allowed = np.isfinite(
        prior(*states, exam.mle.optimum.x, *[density.latent_start] * bool(density.latents))[0]
    )
    if not (gain := heights.max() - heights[allowed].max(initial=-np.inf)) > CLEARLY:
        return []
    where = [f"{name} = {each[heights.argmax()]}" for name, each in zip(names, states, strict=True)]
    single = len(names) == 1 and states[0].ndim == 1
    numbers, label = (states[0], names[0]) if single else (np.arange(len(heights)), "state")
    gaps = np.abs(numbers - numbers[heights.argmax()])
    excluded = ~allowed & (gaps <= gaps[allowed].max(initial=0))
    series = {
        "allowed": Series(numbers[allowed], heights[allowed], "dots"),
        "excluded": Series(numbers[excluded], heights[excluded], "dots"),
    }
    finding = _finding(tuple(names), f"the prior of {listing(names)}", where, gain)
    return [with_chart(finding, Chart("prior_excludes", label, "log-likelihood", series))]


def _widened(exam: Examination, states: list[np.ndarray]) -> tuple[list[np.ndarray], np.ndarray]:
    """The states and their heights, continued past a range at whose end the likelihood is best."""
    problem = exam.wrapped.problem("likelihood")
    heights = state_heights(problem, states)
    best = [each[heights.argmax()] for each in states]
    for i, name in enumerate(problem.state):
        if best[i].ndim or exam.snapshot.family(name) in UNORDERED:
            continue
        side = int(best[i] == states[i].max()) - int(best[i] == states[i].min())
        if not side:
            continue
        beyond = [np.repeat(x[None], len(FURTHER), 0) for x in best]
        beyond[i] = beyond[i] + side * FURTHER
        wider = [np.concatenate(pair) for pair in zip(states, beyond, strict=True)]
        with suppress(IndexError):  # the variable picks from a table, which has no more rows
            states, heights = wider, state_heights(problem, wider)
    return states, heights
