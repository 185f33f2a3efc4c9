"""Missing responses, which are left out of the density and drawn afterwards."""

from collections.abc import Callable, Sequence

import numpy as np

from pymc_asymptotics.fitting.problem import NotIntegrableError, Problem
from pymc_asymptotics.graph.evaluate.draws import stream
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.model.snapshot import typed_like
from pymc_asymptotics.numerics.budget import afford

DRAWS = 30, 1000  # for a prediction: the fewest, and the most while memory allows
ELEMENTS = 2e7  # drawn at once; a symbolic family draws its observed rows too


def omitted_sampler(problem: Problem) -> Callable[..., list[np.ndarray]]:
    """Draws the missing responses that were left out of the density, given everything else."""
    density, snapshot = problem.density, problem.snapshot
    known = density.quantities | {name: snapshot.values[name] for name in snapshot.observed}
    held = {
        rv: typed_like(known[n], rv) for n, rv in snapshot.rvs.items() if n not in density.omitted
    }
    graphs = rebuild([snapshot.free[name] for name in density.omitted], held)
    context = density.context(density.discrete)
    program = snapshot.sampler(context.examples, graphs)

    def draw(
        theta: np.ndarray, latents: Sequence[np.ndarray], rng: np.random.Generator
    ) -> list[np.ndarray]:
        try:
            return program(*problem.state.values(), theta, *latents, stream(rng, len(theta)))
        except NotImplementedError as error:
            raise NotIntegrableError(density.omitted, "they have no random generator") from error

    return draw


def predicted_moments(problem: Problem, x: np.ndarray) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """The mean and variance, at the parameters `x`, of what has been left out."""
    density = problem.density
    if not density.omitted:
        return {}
    latents = [problem.marginal.mode(x).u[0]] if density.latents else []
    names = {*density.omitted, *(name.removesuffix("_unobserved") for name in density.omitted)}
    graphs = {name: graph for name, graph in density.quantities.items() if name in names}
    sampler, rng = omitted_sampler(problem), np.random.default_rng(0)
    count = afford(ELEMENTS, sum(map(problem.snapshot.size, problem.snapshot.rvs)), *DRAWS)
    try:
        drawn = sampler(np.tile(x, (count, 1)), latents, rng)
    except NotIntegrableError:  # the fit needs no draws, so only the predictions are lost
        return dict.fromkeys(graphs, (np.array(np.nan), np.array(np.nan)))
    values = problem.joint_outputs(graphs, density.omitted)(*drawn, x, *latents)
    return {name: (y.mean(0).ravel(), y.var(0).ravel()) for name, y in values.items()}
