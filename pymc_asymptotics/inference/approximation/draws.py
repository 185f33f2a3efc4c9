"""From draws of the unconstrained parameters to draws of everything a user has named."""

import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import xarray as xr

from pymc_asymptotics.display.words import listing
from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.findings import Finding
from pymc_asymptotics.fitting import options
from pymc_asymptotics.fitting.missing import omitted_sampler
from pymc_asymptotics.fitting.problem import NotIntegrableError, Problem
from pymc_asymptotics.graph.evaluate.program import Program
from pymc_asymptotics.graph.rebuild import rebuild, stabilise
from pymc_asymptotics.inference.approximation.latent_draws import draw_latents
from pymc_asymptotics.model.snapshot import Snapshot

MAX_DRAWN = 500_000_000
MAX_DETERMINISTIC = 20_000_000

type Draws = tuple[dict[str, np.ndarray], list[Finding]]


def require_room(draws: int, size: int) -> None:
    """Refuse before anything is drawn, not when memory runs out."""
    if draws * size > MAX_DRAWN:
        raise ModelError(
            f"{draws:,} draws of this model are {draws * size:.2g} numbers, and the limit is "
            f"{MAX_DRAWN:.0g}. Ask for fewer with `draws=`, or store less with `var_names=`."
        )


def chosen_quantities(
    problem: Problem, var_names: Sequence[str] | None, draws: int
) -> tuple[list[str], list[str]]:
    """The names to store, and those left out for their size."""
    sizes = {name: math.prod(shape) for name, shape in problem.quantities.shapes.items()}
    free, large = problem.snapshot.free, []
    if var_names is None:
        large = [n for n in sizes if n not in free and draws * sizes[n] > MAX_DETERMINISTIC]
        names = [name for name in sizes if name not in large]
    else:
        wanted = options.names("var_names", var_names, list(sizes))
        names = [name for name in sizes if name in free or name in wanted]
    require_room(draws, sum(sizes[name] for name in names))
    return names, large


def natural_draws(
    problem: Problem,
    theta: np.ndarray,
    names: Sequence[str],
    rng: np.random.Generator,
    corrected: bool,
    advance: Callable[[], None],
    u: np.ndarray | None = None,
    tolerance: float = 0.0,
) -> dict[str, np.ndarray]:
    """`u` are the latents, if they have been drawn already."""
    density = problem.density
    outputs = problem.joint_outputs(
        {name: density.quantities[name] for name in names}, density.omitted
    )
    sampler = omitted_sampler(problem) if density.omitted else lambda *_: []
    pieces: Iterable[tuple[np.ndarray, ...]] = [(theta,)]
    if u is not None:
        pieces = [(theta, np.resize(u, (len(theta), u.shape[1])))]
    elif density.latents:
        pieces = draw_latents(problem.marginal, theta, rng, corrected, advance, tolerance)
    values: dict[str, np.ndarray] = {}
    # Draws that share their parameters should not be neighbours.
    order = rng.permutation(len(theta)) if density.latents and u is None else None
    done = 0
    for own, *latents in pieces:
        rows = slice(done, done + len(own)) if order is None else order[done : done + len(own)]
        for name, x in outputs(*sampler(own, latents, rng), own, *latents).items():
            if name not in values:
                values[name] = np.empty((len(theta), *x.shape[1:]), x.dtype)
            values[name][rows] = x[: len(theta) - done]
        done = min(done + len(own), len(theta))
    return values


def without_undefined(
    values: dict[str, np.ndarray], findings: list[Finding], latent: Sequence[str]
) -> Draws:
    undefined = tuple(name for name, x in values.items() if np.isnan(x.sum()) and np.isnan(x).any())
    if set(undefined) & set(latent):
        raise NotIntegrableError(latent, "at some draws their density has no maximum")
    if undefined:
        message = f"{listing(undefined)} is undefined at some draws, and has been left out."
        remedy = "Compute it from the draws, or constrain what it depends on."
        findings = [*findings, Finding("undefined", undefined, message, remedy)]
    return {name: x for name, x in values.items() if name not in undefined}, findings


def pointwise_log_likelihood(snapshot: Snapshot, posterior: xr.Dataset) -> xr.Dataset:
    if not snapshot.observed:
        raise ModelError(
            "`log_likelihood=True` needs an observed variable, and the model has none."
        )
    graphs = stabilise(rebuild([snapshot.log_densities[name] for name in snapshot.observed], {}))
    examples = {snapshot.values[name]: x for name, x in snapshot.start.items()}
    terms = Program(examples, graphs, snapshot.data)(
        *(posterior[n].to_numpy()[0] for n in snapshot.start)
    )
    arrays = {name: x[None] for name, x in zip(snapshot.observed, terms, strict=True)}
    return snapshot.labels.dataset(arrays, ("chain", "draw"))
