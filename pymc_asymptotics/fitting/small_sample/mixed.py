"""Satterthwaite's (1946) and Kenward and Roger's (1997) corrections for a normal mixed model.

Neither builds the responses' covariance V. Kenward and Roger's terms come from the sparse joint
precision K of the responses, the latents and the coefficients, of which V is a Schur complement.
"""

from copy import replace

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pymc_asymptotics.fitting.coefficients import Coefficients
from pymc_asymptotics.fitting.problem import Problem
from pymc_asymptotics.fitting.reml import covariances
from pymc_asymptotics.fitting.search import Solution
from pymc_asymptotics.fitting.small_sample.normal_theory import NormalTheory
from pymc_asymptotics.graph.context import vector
from pymc_asymptotics.graph.derivatives import gradient
from pymc_asymptotics.graph.rebuild import rebuild
from pymc_asymptotics.graph.sparsity.curvature import Curvature
from pymc_asymptotics.model.density import total
from pymc_asymptotics.numerics.linalg.dense import has_cholesky, inverse_root

STEP = 1e-3  # standard errors


def _steps(restricted: Solution) -> tuple[np.ndarray, np.ndarray]:
    """Pairs of points around the estimate, and how many standard errors each pair is apart."""
    x, ways = restricted.optimum.x, restricted.optimum.root.T
    lengths = STEP / np.abs(ways * restricted.problem.space.logarithmic).max(1, initial=1)
    return x + np.multiply.outer([1, -1], lengths[:, None] * ways), 2 * lengths


def satterthwaite(coefficients: Coefficients, restricted: Solution) -> NormalTheory:
    marginal, own = restricted.problem.marginal, coefficients.among_latents(restricted.problem)
    mode, (points, lengths) = marginal.mode(restricted.optimum.x), _steps(restricted)
    covariance = covariances(mode, own)[0][:, own]
    slopes = np.zeros((0, *covariance.shape))
    if len(lengths):
        ahead, behind = marginal.of_modes(points, lambda each: covariances(each, own)[..., own])
        slopes = (ahead - behind) / lengths[:, None, None]
    return NormalTheory(
        "satterthwaite", coefficients, mode.u[0, own], covariance, covariance, slopes
    )


class JointPrecision:
    """The log-density as a function of the responses, on their normal scale, and the latents."""

    def __init__(self, problem: Problem) -> None:
        density, snapshot = problem.density, problem.snapshot
        self.rows = sum(map(snapshot.size, snapshot.observed))
        self.logged = {
            name: snapshot.whole_family(name) == "LogNormal" for name in snapshot.observed
        }
        joint, start, jacobians = vector(self.rows + density.latent_size), 0, []
        copies = {density.u: density.u.type.filter_variable(joint[self.rows :])}
        for name, logged in self.logged.items():
            own, value = (
                joint[start : (start := start + snapshot.size(name))],
                snapshot.values[name],
            )
            y = (pt.exp(own) if logged else own).reshape(snapshot.shapes[name])
            copies[value] = value.type.filter_variable(y)
            jacobians += [own] * logged
        logp = total([*rebuild(list(density.terms(problem.target).values()), copies), *jacobians])
        examples = {density.theta: density.start, joint: np.zeros(joint.type.shape)}
        context = replace(problem.context(), examples=examples)
        self._slope = context.program([logp, gradient(logp, joint)], derivative=True)
        self._curvature = curvature = Curvature(context, logp, joint, cutting=True)
        self._product = curvature.context.program([logp, curvature.product], derivative=True)

    def responses(self, problem: Problem) -> np.ndarray:
        data = {**problem.snapshot.observations, **problem.data}
        return np.concatenate(
            [np.ravel(np.log(data[n]) if logged else data[n]) for n, logged in self.logged.items()]
        )

    def slope(self, x: np.ndarray, point: np.ndarray) -> np.ndarray:
        return self._slope(x, point)[1]

    def matrix(self, x: np.ndarray, point: np.ndarray) -> sparse.csr_array:
        curvature, gram = self._curvature, self._curvature.gram
        side = curvature.jacobian.at(x, point)
        middle = curvature.entries(self._product(x, point, curvature.probes.vectors)[1])
        values = -gram(middle, side, gram.pairs(side)) / (1 + (gram.rows == gram.columns))
        lower = sparse.csr_array((values, (gram.rows, gram.columns)), (len(point),) * 2)
        return lower + lower.T


def kenward_roger(plain: NormalTheory, restricted: Solution) -> NormalTheory | None:
    """From Satterthwaite's; None if the latents' prior is improper, so that there is no V."""
    from scipy.sparse.linalg import splu

    problem, x, (points, lengths) = restricted.problem, restricted.optimum.x, _steps(restricted)
    if not len(lengths):
        return replace(plain, method="kenward_roger")
    joint = problem.kept("joint precision", (), lambda: JointPrecision(problem))
    mode, own, rows = (
        problem.marginal.mode(x),
        plain.coefficients.among_latents(problem),
        joint.rows,
    )
    point = np.append(joint.responses(problem), mode.u[0])
    precision = joint.matrix(x, point)
    random = np.delete(np.arange(len(point)), rows + own)
    try:
        prior = splu(
            precision[random][:, random].tocsc(),
            "MMD_AT_PLUS_A",
            0,
            options={"SymmetricMode": True},
        )
    except RuntimeError:
        return None
    # For each variance, the change in the weights that give the coefficients, and in the residual.
    columns = np.vstack([np.zeros((rows, len(own))), covariances(mode, own)[0].T])
    changes = np.hstack([
        np.column_stack([
            (joint.matrix(ahead, point) - joint.matrix(behind, point)) @ columns,
            joint.slope(ahead, point) - joint.slope(behind, point),
        ]) / length
        for ahead, behind, length in zip(*points, lengths, strict=True)
    ])  # fmt: skip
    changes = changes[:rows] - precision[:rows, rows:] @ mode.factor.solve(changes[rows:].T).T
    padded = np.vstack([changes, np.zeros((len(random) - rows, changes.shape[1]))])
    products = (changes.T @ prior.solve(padded)[:rows]).reshape((len(lengths), len(own) + 1) * 2)
    # Average information is midway between the observed, here the identity, and the expected,
    # wherever V is linear in some parameters (Gilmour, Thompson and Cullis 1995).
    average = products[:, -1, :, -1] / 2
    expected = 2 * average - np.eye(len(lengths))
    usable = (each for each in (expected, average) if has_cholesky(each - average / 4))
    if (information := next(usable, None)) is None:
        return None
    root = inverse_root(information)
    excess = np.einsum("ij,iajb->ab", root @ root.T, products[:, :-1, :, :-1])
    slopes = np.einsum("ik,iab->kab", root, plain.slopes)
    return replace(
        plain, method="kenward_roger", adjusted=plain.covariance + 2 * excess, slopes=slopes
    )
