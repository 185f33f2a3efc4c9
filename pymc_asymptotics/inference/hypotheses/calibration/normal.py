"""F tests of the coefficients of a normal linear or mixed model."""

import numpy as np

from pymc_asymptotics.errors import HypothesisError, ModelError
from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.fitting.small_sample.linear import LinearModel
from pymc_asymptotics.fitting.small_sample.normal import NormalModel
from pymc_asymptotics.inference.hypotheses.calibration.frame import Frame
from pymc_asymptotics.inference.hypotheses.null import Null
from pymc_asymptotics.numerics.null_distributions import ScaledF

SAME = 1e-5  # the relative difference between slopes that differences alone can cause


def _contrasts(null: Null, coefficients: Coefficients, x: np.ndarray) -> np.ndarray | None:
    """The equations' slopes in the coefficients; None if they read anything else."""
    own, width = coefficients.coordinates, null.problem.prior_width
    jacobian = null.restriction.equations.jacobian(x) * width
    if (
        not np.isfinite(jacobian).all()
        or np.abs(jacobian[:, ~own]).sum() > 1e-10 * abs(jacobian).sum()
    ):
        return None
    steps = np.diag(width)[own]
    return np.linalg.solve(coefficients.slopes(x, steps), jacobian[:, own].T).T


def linear_contrasts(null: Null, model: NormalModel, as_written: bool) -> np.ndarray | None:
    """Rows that are constant on the null, if it is flat: `exp(b) = 2` is, but not as written."""
    fit = null.fit
    assert fit is not None
    coefficients, optimum = model.coefficients, fit.optimum
    step = optimum.root @ np.cos(np.arange(optimum.root.shape[1]))
    step /= np.abs(step[null.problem.space.logarithmic[fit.restriction.free]]).max(initial=1)
    other = fit.restriction.on(null.problem.objective).lift(optimum.x + step)
    points = [fit.x, other, *[model.optimum.x] * as_written]
    if fit.everywhere(optimum.boundary)[coefficients.coordinates].any():
        return None
    first, *others = (_contrasts(null, coefficients, x) for x in points)
    if first is None:
        return None
    sizes = np.linalg.norm(first, axis=0) + 1e-9 * np.linalg.norm(first)
    for rows in others:
        if rows is None:
            return None
        here, there = first / sizes, rows / sizes
        match = here if as_written else np.linalg.lstsq(here.T, there.T)[0].T @ here
        if np.linalg.norm(there - match) > SAME * np.linalg.norm(there):
            return None
    return first


def _exact(linear: LinearModel, df: int) -> ScaledF:
    source = "which is exact for a normal linear model"
    return ScaledF(df, linear.residual_df, linear.residual_df / linear.rows, source)


def exact_test(null: Null, linear: LinearModel) -> tuple[float, ScaledF]:
    """Wald's statistic and its law. The other two statistics are increasing functions of it."""
    assert null.fit is not None
    ratio = max(2 * (linear.optimum.value - null.fit.optimum.value), 0)
    return linear.rows * float(np.expm1(ratio / linear.rows)), _exact(linear, null.df)


def default_test(
    frame: Frame, model: NormalModel, as_written: bool
) -> tuple[float, ScaledF] | None:
    null = frame.null
    if (rows := linear_contrasts(null, model, as_written)) is None or not model.default:
        return None
    assert null.fit is not None
    rows, gap = frame.estimable @ rows, model.default.estimate - model.coefficients.at(null.fit.x)
    return model.default.test(rows, rows @ gap)


def named_test(null: Null, model: NormalModel, name: str, wald: float) -> tuple[float, ScaledF]:
    """For equations that are not linear, by the delta method; `wald` is the usual statistic."""
    if not (model.linear or model.satterthwaite):
        raise ModelError(
            f"`calibration={name!r}` is for normal models whose mean is linear in its coefficients "
            "and latents, and this is not one. The default, `'auto'`, serves any model."
        )
    x = model.optimum.x
    if (rows := _contrasts(null, model.coefficients, x)) is None:
        raise HypothesisError(
            f"`calibration={name!r}` tests coefficients, and {null.words} involves a variance or a "
            "correlation. Use `pma.lr_test`."
        )
    if model.linear:
        return wald, _exact(model.linear, null.df)
    if (theory := getattr(model, name)) is None:
        raise ModelError(
            "Kenward and Roger's method needs the covariance of observed normal variables, and "
            "could not find it. Use `calibration='satterthwaite'`."
        )
    values = null.restriction.equations.values(x) + rows @ (
        theory.estimate - model.coefficients.at(x)
    )
    estimable = Frame.of(null).estimable
    return theory.test(estimable @ rows, estimable @ values)
