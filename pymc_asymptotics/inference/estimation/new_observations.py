"""Limits for a new observation: by a t distribution for normal data, and else by simulation."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size

from pymc_asymptotics.errors import ModelError
from pymc_asymptotics.fitting.integration import is_exact
from pymc_asymptotics.graph.evaluate.draws import stream
from pymc_asymptotics.graph.rebuild import no_compiler
from pymc_asymptotics.inference.estimation.estimands import Estimands
from pymc_asymptotics.inference.estimation.intervals import Intervals, t_quantile
from pymc_asymptotics.inference.estimation.pivots import Pivot
from pymc_asymptotics.model.snapshot import family_of
from pymc_asymptotics.numerics.budget import afford

ELEMENTS, AT_ONCE = 2e7, 2e6  # that are simulated
DRAWS = 400, 40_000  # of each, at the 95% level


def predictive_limits(
    intervals: Intervals, estimands: Estimands, name: str, ci_prob: float, rng: np.random.Generator
) -> np.ndarray:
    """The prediction's standard error, and its lower and upper limits.

    No new group is exactly typical, so its effects vary unless they are the fitted ones.
    """
    family, seen = family_of(estimands.response(name)), estimands.latent == "fitted"
    if family in ("Normal", "LogNormal") and (seen or is_exact(estimands.problem)):
        return _normal(intervals, estimands, name, ci_prob, family == "LogNormal")
    return _simulated(estimands if seen else estimands.having("drawn"), name, ci_prob, rng)


def _normal(
    intervals: Intervals, estimands: Estimands, name: str, ci_prob: float, logged: bool
) -> np.ndarray:
    """The two variances are added, and their errors too, which is exact for a linear model."""
    new = estimands.latent != "fitted"
    middle, whole = (estimands.having(how) if new else estimands for how in ("typical", "averaged"))
    centre = middle.by_row(name, middle.response(name).owner.inputs[-2])
    location, scale = (whole.by_row(name, x) for x in whole.response(name).owner.inputs[-2:])

    def pivot(own: Estimands, graph: Any) -> Pivot:
        outputs = own.outputs({name: graph.ravel()})
        return intervals.pivot(outputs, *intervals.source.estimated(outputs))

    mean = pivot(middle, centre)
    noise = pivot(whole, scale**2 + (location - centre) ** 2 if new else scale**2)
    inflation = intervals.pivots.inflation
    variance = mean.scale**2 + inflation * noise.centre
    error = mean.scale**2 / np.sqrt(mean.df) + inflation * np.nan_to_num(noise.scale) / np.sqrt(2)
    df = np.maximum((variance / error) ** 2, 1)
    limits = mean.centre + np.outer([-1, 1], t_quantile(df, 0.5 + ci_prob / 2) * np.sqrt(variance))
    se = np.sqrt(np.expm1(variance) * np.exp(2 * mean.centre + variance) if logged else variance)
    return np.vstack([se, np.exp(limits) if logged else limits]).reshape(3, *middle.shape(centre))


def _simulated(
    estimands: Estimands, name: str, ci_prob: float, rng: np.random.Generator
) -> np.ndarray:
    """Parameters and fitted latents come from their normal approximation, and the rest is drawn.

    A count is inside its limits if its mid-p value is, so that they cover `ci_prob` on average.
    """
    problem, source, rows = estimands.problem, estimands.source, estimands.rows
    with no_compiler():
        rv, shape = estimands.response(name), rows.shapes[name]
        rv = change_dist_size(rv, shape[: len(shape) - rv.owner.op.ndim_supp])
    [graph] = problem.density.express(
        [pt.as_tensor(rv if rows.kept is None else rv[: rows.kept])], kept=False
    )
    snapshot, context = estimands.snapshot, problem.context()
    snapshot.data = {**context.fixed, **rows.data}
    program = snapshot.sampler(context.examples, [graph])
    x, root, shape = (
        source.solution.optimum.x,
        source.covariance.root,
        program.schedule.outputs[0].shape,
    )
    size, tail, latents = int(np.prod(shape)), (1 - ci_prob) / 2, problem.density.latent_size
    count = int(afford(ELEMENTS, size + latents, *DRAWS) * max(0.025 / tail, 1) ** 0.5)
    depth, step = int(tail * (count + 1)) + 1, max(int(AT_ONCE / (size + latents)), 1)
    if latents:
        mode = problem.marginal.mode(x)
        moves = problem.marginal.conditional.sensitivity(mode)
    ends, sums, counted = (
        np.zeros((2, size, 0)),
        np.zeros((2, size)),
        not rv.type.dtype.startswith("float"),
    )
    for done in range(0, count, step):
        steps = rng.standard_normal((batch := min(step, count - done), root.shape[1])) @ root.T
        u = (
            [mode.u + steps @ moves + mode.factor.unwhiten(rng.standard_normal((batch, latents)))]
            if latents
            else []
        )
        try:
            y = program(x + steps, *u, stream(rng, batch))[0].reshape(batch, size).T.astype(float)
        except (NotImplementedError, ValueError) as error:
            raise ModelError(
                f"New values of {name!r} cannot be drawn ({error}). Use `interval='confidence'`."
            ) from error
        sums += y.sum(1), np.square(y).sum(1)
        y += rng.uniform(-0.5, 0.5, y.shape) if counted else 0
        # Only the tails are kept, so that memory does not grow with the draws.
        ends = np.concatenate([ends, [y, -y]], -1)
        if ends.shape[-1] > 2 * depth:
            ends = np.partition(ends, depth, -1)[..., : depth + 1]
    ends, share = np.sort(ends, -1), tail * (count + 1) % 1
    limits = (1 - share) * ends[..., max(depth - 2, 0)] + share * ends[..., depth - 1]
    lower, upper = (np.ceil(limits) if counted else limits) * [[1], [-1]] + 0.0
    se = np.sqrt(np.maximum(sums[1] / count - (sums[0] / count) ** 2, 0))
    return np.array([se, lower, upper]).reshape(3, *shape)
