"""Each way of writing a PyMC model, against SciPy's log-likelihood and against differences."""

from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from conftest import assert_derivatives
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.scan.utils import until
from pytest import approx
from scipy import sparse, special, stats

import pymc_asymptotics as pma

pytestmark = pytest.mark.usefixtures("no_compiler")

rng = np.random.default_rng(11)
N = 40
X = rng.normal(size=(N, 3))
T = np.linspace(0, 4, N)
Y = X @ [0.5, -0.3, 0.2] + 0.4 + 0.8 * rng.normal(size=N)
POSITIVE = rng.gamma(3, 0.5, N)
COUNTS = rng.negative_binomial(3, 0.5, N)
ROWS = rng.multivariate_normal([0, 0, 0], [[1, 0.5, 0.2], [0.5, 1, 0], [0.2, 0, 1]], N)
GROUP = np.arange(N) % 4
SERIES = np.convolve(rng.normal(size=N), 0.6 ** np.arange(9))[:N]
BIMODAL = np.where(GROUP < 2, -2.0, 2.0) + 0.7 * rng.normal(size=N)
WAVE = np.sin(2 * T) + 0.3 * rng.normal(size=N)
normal, joint_normal = stats.norm.logpdf, stats.multivariate_normal.logpdf

MODELS = {}


def construct(build):
    """`build` fills a model, and returns its log-likelihood as a function of natural values."""
    MODELS[build.__name__] = build
    return build


def built(name):
    # PyMC evaluates a few shapes while it builds a model.
    with pm.Model() as model, pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        found = MODELS[name]()
    return found if isinstance(found, tuple) else (model, found)


def location_and_scale():
    return pm.Normal("m", 0, 2), pm.HalfNormal("s", 2)


@construct
def simplex():
    pm.Categorical("y", pm.Dirichlet("p", [2.0, 3, 2, 4]), observed=GROUP[3:])
    return lambda p: np.log(p[GROUP[3:]])


@construct
def simplex_rows():
    counts = np.array([[5, 9, 3], [7, 2, 8]])
    pm.Multinomial("y", 17, pm.Dirichlet("p", np.full((2, 3), 2.0)), observed=counts)
    return lambda p: stats.multinomial.logpmf(counts, 17, p)


@construct
def lkj_correlation():
    pm.MvNormal("y", np.zeros(3), chol=pm.LKJCorr("c", n=3, eta=2), observed=ROWS)
    return lambda c: joint_normal(ROWS, cov=c @ c.T)


@construct
def lkj_covariance():
    chol, *_ = pm.LKJCholeskyCov("c", n=3, eta=2, sd_dist=pm.Exponential.dist(1))
    pm.MvNormal("y", pm.Normal("m", shape=3), chol=chol, observed=ROWS)

    def likelihood(c, m):
        factor = np.zeros((3, 3))
        factor[np.tril_indices(3)] = c
        return joint_normal(ROWS, m, factor @ factor.T)

    return likelihood


@construct
def wishart():
    pm.MvNormal("y", np.zeros(3), tau=pm.Wishart("w", nu=6, V=np.eye(3) / 6), observed=ROWS)
    return lambda w: joint_normal(ROWS, cov=np.linalg.inv(w))


@construct
def matrix_normal():
    m, s = location_and_scale()
    rows, columns = np.eye(N) + 0.2, np.eye(3) + 0.3
    pm.MatrixNormal("y", m * np.ones((N, 3)), rowcov=rows, colcov=s * columns, observed=ROWS)
    return lambda m, s: stats.matrix_normal.logpdf(ROWS, np.full((N, 3), m), rows, s * columns)


@construct
def ordered_cutpoints():
    ordered = pm.distributions.transforms.ordered
    c, b = pm.Normal("c", [-1, 0, 1], 2, transform=ordered), pm.Normal("b")
    pm.OrderedLogistic("y", b * Y, c, observed=GROUP)

    def likelihood(c, b):
        edges = np.r_[-np.inf, c, np.inf]
        return np.log(special.expit(edges[GROUP + 1] - b * Y) - special.expit(edges[GROUP] - b * Y))

    return likelihood


@construct
def zero_sum():
    z = pm.ZeroSumNormal("z", shape=(4, 3), n_zerosum_axes=2)
    pm.Normal("y", z[GROUP], observed=ROWS)
    return lambda z: normal(ROWS, z[GROUP])


@construct
def circular():
    pm.VonMises("y", pm.VonMises("m", 0, 0.5), pm.Gamma("k", 2, 1), observed=Y.clip(-3, 3))
    return lambda m, k: stats.vonmises.logpdf(Y.clip(-3, 3), k, m)


@construct
def dependent_bounds():
    low = pm.Uniform("low", -6, 0)
    pm.Normal("y", pt.stack([low, pm.Uniform("high", low, 6)])[GROUP // 2], observed=BIMODAL)
    return lambda low, high: normal(BIMODAL, np.where(GROUP < 2, low, high))


@construct
def no_transform():
    pm.Normal("y", 0, pm.HalfNormal("s", 2, default_transform=None), observed=Y)
    return lambda s: normal(Y, 0, s)


@construct
def truncated_normal():
    m, s = location_and_scale()
    pm.Truncated("y", pm.Normal.dist(m, s), lower=0.1, upper=9, observed=POSITIVE)
    return lambda m, s: stats.truncnorm.logpdf(POSITIVE, (0.1 - m) / s, (9 - m) / s, m, s)


@construct
def truncated_gamma():
    a, b = pm.Gamma("a", 3, 1), pm.Gamma("b", 2, 1)
    pm.Truncated("y", pm.Gamma.dist(a, b), upper=5, observed=POSITIVE)
    return lambda a, b: (
        stats.gamma.logpdf(POSITIVE, a, 0, 1 / b) - np.log(special.gammainc(a, 5 * b))
    )


@construct
def truncated_poisson():
    pm.Truncated("y", pm.Poisson.dist(pm.Gamma("m", 3, 1)), lower=1, observed=COUNTS + 1)
    return lambda m: stats.poisson.logpmf(COUNTS + 1, m) - np.log(-np.expm1(-m))


@construct
def censored():
    pm.Censored("y", pm.Normal.dist(*location_and_scale()), -0.5, 1, observed=Y.clip(-0.5, 1))
    return lambda m, s: np.select(
        [Y <= -0.5, Y >= 1],
        [stats.norm.logcdf(-0.5, m, s), stats.norm.logsf(1, m, s)],
        normal(Y, m, s),
    )


@construct
def censored_weibull():
    a, b = pm.Gamma("a", 3, 1), pm.Gamma("b", 2, 1)
    pm.Censored("y", pm.Weibull.dist(a, b), None, 2, observed=POSITIVE.clip(0, 2))
    return lambda a, b: np.where(
        POSITIVE >= 2, -((2 / b) ** a), stats.weibull_min.logpdf(POSITIVE, a, 0, b)
    )


@construct
def mixture():
    w, m = pm.Dirichlet("w", [2.0, 2]), pm.Normal("m", [-1, 1], 3)
    pm.NormalMixture("y", w, m, pm.HalfNormal("s"), observed=BIMODAL)
    return lambda w, m, s: special.logsumexp(normal(BIMODAL[:, None], m, s), 1, w)


@construct
def multivariate_mixture():
    w, m = pm.Dirichlet("w", [2.0, 2]), pm.Normal("m", [[-1, 0], [1, 0]], 3)
    rows = np.column_stack([BIMODAL, Y])
    pm.Mixture("y", w, pm.MvNormal.dist(m, np.eye(2)), observed=rows)
    return lambda w, m: special.logsumexp(normal(rows[:, None], m).sum(-1), 1, w)


@construct
def hurdle():
    y = POSITIVE * (GROUP > 0)
    pm.HurdleGamma("y", pm.Beta("p", 2, 2), pm.Gamma("a", 3, 1), 2, observed=y)
    return lambda p, a: np.where(
        y, np.log(p) + stats.gamma.logpdf(POSITIVE, a, 0, 0.5), np.log1p(-p)
    )


@construct
def custom_logp_and_random():
    pm.CustomDist(
        "y",
        pm.Gamma("r", 2, 1),
        logp=lambda y, r: pt.log(r) - r * y,
        random=lambda r, rng, size: rng.exponential(1 / r, size),
        observed=POSITIVE,
    )
    return lambda r: stats.expon.logpdf(POSITIVE, 0, 1 / r)


@construct
def custom_dist():
    def dist(m, s, size):
        return pt.exp(pm.Normal.dist(m, s, size=size)) + 1

    pm.CustomDist("y", *location_and_scale(), dist=dist, observed=POSITIVE + 1)
    return lambda m, s: stats.lognorm.logpdf(POSITIVE, s, 0, np.exp(m))


@construct
def autoregression():
    r, s = pm.Normal("r", 0, 0.5, shape=2), pm.HalfNormal("s")
    pm.AR("y", r, s, init_dist=pm.Normal.dist(), observed=SERIES)
    return lambda r, s: normal(
        SERIES, np.r_[0, 0, r[0] * SERIES[1:-1] + r[1] * SERIES[:-2]], np.r_[1, 1, [s] * (N - 2)]
    )


@construct
def garch():
    w, a = pm.Gamma("w", 2, 3), pm.Beta("a", 2, 5)
    pm.GARCH11("y", w, a, 0.3, 1.0, observed=SERIES)

    def likelihood(w, a):
        variance = [1.0]
        for y in SERIES[:-1]:
            variance.append(w + a * y**2 + 0.3 * variance[-1])
        return normal(SERIES, 0, np.sqrt(variance))

    return likelihood


@construct
def random_walk():
    pm.GaussianRandomWalk("y", *location_and_scale(), init_dist=pm.Normal.dist(), observed=SERIES)
    return lambda m, s: np.r_[normal(SERIES[0]), normal(np.diff(SERIES), m, s)]


@construct
def multivariate_random_walk():
    start, m = pm.MvNormal.dist(np.zeros(3), np.eye(3)), pm.Normal("m", shape=3)
    pm.MvGaussianRandomWalk("y", mu=m, cov=np.eye(3), init_dist=start, observed=ROWS.cumsum(0))
    return lambda m: np.r_[normal(ROWS[:1]), normal(ROWS[1:], m)]


@construct
def euler_maruyama():
    m, s = location_and_scale()
    start = pm.Normal.dist()
    pm.EulerMaruyama(
        "y", 0.25, lambda x, m, s: (m * x, s), (m, s), init_dist=start, observed=SERIES
    )
    return lambda m, s: np.r_[
        normal(SERIES[0]), normal(np.diff(SERIES), m * SERIES[:-1] / 4, s / 2)
    ]


@construct
def scan_with_taps():
    a, b = pm.Normal("a", 0, 0.3), pm.Normal("b")
    path = pytensor.scan(
        lambda before, x, older, old, a, b: a * old - 0.2 * older + b * x + 0.1 * before,
        sequences=[{"input": pt.as_tensor(X[:, 0]), "taps": [-1, 0]}],
        outputs_info=[{"initial": pt.zeros(2, "float64"), "taps": [-2, -1]}],
        non_sequences=[a, b],
        return_updates=False,
    )
    pm.Normal("y", path, observed=Y[1:])

    def likelihood(a, b):
        path = [0, 0]
        for t in range(1, N):
            path.append(a * path[-1] - 0.2 * path[-2] + b * X[t, 0] + 0.1 * X[t - 1, 0])
        return normal(Y[1:], path[2:])

    return likelihood


@construct
def scan_until():
    def newton(x, a):
        new = (x + a / x) / 2
        return new, until(abs(new - x) < 1e-13)

    a = pm.Gamma("a", 3, 1)
    roots = pytensor.scan(
        newton,
        outputs_info=[pt.ones((), "float64")],
        non_sequences=a,
        n_steps=60,
        return_updates=False,
    )
    pm.Normal("y", roots[-1], observed=POSITIVE)
    return lambda a: normal(POSITIVE, np.sqrt(a))


@construct
def scan_indexed_by_step():
    b = pm.Normal("b", shape=4)
    path = pytensor.scan(
        lambda t, state, b: pt.inc_subtensor((state / 2)[t % 2], b[t % 4]),
        sequences=pt.arange(N),
        outputs_info=pt.zeros(2, "float64"),
        non_sequences=b,
        return_updates=False,
    )
    pm.Normal("y", path, observed=ROWS[:, :2])

    def likelihood(b):
        path = [np.zeros(2)]
        for t in range(N):
            path.append(path[-1] / 2 + np.eye(2)[t % 2] * b[t % 4])
        return normal(ROWS[:, :2], path[1:])

    return likelihood


@construct
def scan_over_growing_slices():
    b = pm.Normal("b", shape=4)
    sums = pytensor.scan(
        lambda t, b: b[: t + 1].sum(), sequences=pt.arange(4), non_sequences=b, return_updates=False
    )
    pm.Normal("y", sums[GROUP], observed=Y)
    return lambda b: normal(Y, b.cumsum()[GROUP])


@construct
def scan_with_branch():
    path = pytensor.scan(
        lambda t, b: pt.switch(t > 1, pt.sqrt((t - 1) * b), 0),
        sequences=pt.as_tensor(T),
        non_sequences=pm.Gamma("b", 2, 1),
        return_updates=False,
    )
    pm.Normal("y", path, observed=POSITIVE)
    return lambda b: normal(POSITIVE, np.sqrt((T.clip(1) - 1) * b))


@construct
def conditional_autoregression():
    links, y = np.eye(5, k=1) + np.eye(5, k=-1), SERIES.reshape(8, 5)
    pm.CAR("y", np.zeros(5), links, pm.Beta("a", 2, 2), pm.Gamma("t", 2, 1), observed=y)
    degrees = links.sum(0)
    return lambda a, t: joint_normal(y, cov=np.linalg.inv(t * (np.diag(degrees) - a * links)))


@construct
def marginal_gp():
    length, s = pm.Gamma("length", 4, 4), pm.HalfNormal("s")
    pm.gp.Marginal(cov_func=pm.gp.cov.ExpQuad(1, length)).marginal_likelihood(
        "y", T[:, None], WAVE, s
    )
    return lambda length, s: joint_normal(
        WAVE, cov=np.exp(-(((T - T[:, None]) / length) ** 2) / 2) + (s**2 + 1e-6) * np.eye(N)
    )


@construct
def latent_gp():
    gp = pm.gp.Latent(cov_func=pm.gp.cov.Matern32(1, pm.Gamma("length", 8, 8)))
    pm.Normal("y", gp.prior("f", np.arange(4.0)[:, None])[GROUP], observed=Y)

    def likelihood(length, f_rotated_):
        r = 3**0.5 * abs(np.arange(4) - np.arange(4)[:, None]) / length
        factor = np.linalg.cholesky((1 + r) * np.exp(-r) + 1e-6 * np.eye(4))
        return normal(Y, (factor @ f_rotated_)[GROUP])

    return likelihood


@construct
def hilbert_space_gp():
    gp = pm.gp.HSGP(m=[6], c=1.5, cov_func=pm.gp.cov.ExpQuad(1, pm.Gamma("length", 8, 8)))
    pm.Normal("y", gp.prior("f", T[:, None]), 0.4, observed=WAVE)

    def likelihood(length, f_hsgp_coeffs):
        omega = np.pi * np.arange(1, 7) / 6
        power = np.sqrt(2 * np.pi) * length * np.exp(-((length * omega) ** 2) / 2)
        basis = np.sin(omega * (T[:, None] + 1)) / np.sqrt(3)
        return normal(WAVE, basis @ (f_hsgp_coeffs * np.sqrt(power)), 0.4)

    return likelihood


def predictor(name, symbolic, numeric, size=3):
    def build():
        pm.Normal("y", symbolic(pm.Normal("b", np.linspace(0.3, 0.9, size))), observed=Y)
        return lambda b: normal(Y, numeric(b))

    MODELS[name] = build


def both(name, function, size=3):
    predictor(name, lambda b: function(pt, b), lambda b: function(np, b), size)


def matrix(xp, b):
    return xp.diag(xp.exp(b) + np.arange(3)) + 0.2 * xp.outer(b, b)


both("einsum", lambda xp, b: xp.einsum("ni,i,j->n", X, b, xp.exp(b / 9)))
both("kron", lambda xp, b: X @ (pt.linalg if xp is pt else np).kron(np.eye(3), b[None])[0, :3])
both("solve", lambda xp, b: X @ (b + xp.linalg.solve(matrix(xp, b), b)))
both("inverse", lambda xp, b: X @ (b + xp.linalg.inv(matrix(xp, b))[0] / 9))
both("determinant", lambda xp, b: X @ b + xp.linalg.det(matrix(xp, b)) / 50)
both("log_determinant", lambda xp, b: X @ b + xp.linalg.slogdet(matrix(xp, b))[1] / 5)
both("eigenvalues", lambda xp, b: X @ (b + xp.linalg.eigh(matrix(xp, b))[0] / 9))
both("sort", lambda xp, b: X @ b + xp.sort(b + 3 * np.array([1, -1, 0]))[0] / 9)
both("interp", lambda xp, b: xp.interp(T, np.array([0.0, 1.5, 4]), b))
both(
    "interp_at_parameter",
    lambda xp, b: X @ b + xp.interp(b[0], np.array([-9.0, 9]), np.arange(2.0)),
)
both("product_and_maximum", lambda xp, b: X @ b + xp.prod(b) + xp.max(b + 9 * np.arange(3)) - 18)
both("roll_tile_and_repeat", lambda xp, b: X @ xp.roll(b, 1) + xp.tile(xp.repeat(b[:2], 2), 10))
both("cumulative_product", lambda xp, b: X @ (b + xp.cumprod(b) / 9))
both("power_of_zero", lambda xp, b: T ** xp.exp(b[0]) / 9 + X[:, :2] @ b[1:])
both(
    "branch_not_taken",
    lambda xp, b: X @ b + xp.where(T > 1, xp.sqrt(T.clip(1) * xp.exp(b[0]) - xp.exp(b[0])), 0),
)
both(
    "mask_from_parameter",
    lambda xp, b: (
        X @ b
        + b[b > -50].sum()
        + xp.where(T > 1, xp.sqrt(T.clip(1) * xp.exp(b[0]) - xp.exp(b[0])), 0)
    ),
)
both(
    "index_from_parameter",
    lambda xp, b: X @ b + (b[0] * xp.ones(30))[xp.floor(b[1] + 9).astype(int)],
)
predictor(
    "sparse_design",
    lambda b: pytensor.sparse.structured_dot(sparse.csr_matrix(X * (X > 0)), b[:, None])[:, 0],
    lambda b: (X * (X > 0)) @ b,
)
predictor(
    "sparse_times_vector",
    lambda b: pytensor.sparse.dot(pytensor.sparse.as_sparse(sparse.csc_matrix(X * (X > 0))), b),
    lambda b: (X * (X > 0)) @ b,
)
predictor("lazy_branch", lambda b: pytensor.ifelse(b[0] > -50, X @ b, X @ b**2), lambda b: X @ b)


class Sinh(Op):
    """Has a first derivative, through an Op that has none."""

    __props__ = ()

    def make_node(self, x):
        return Apply(self, [x], [x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0] = np.sinh(inputs[0])

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * cosh(inputs[0])]


@pytensor.wrap_py(itypes=[pt.dvector], otypes=[pt.dvector])
def cosh(x):
    return np.cosh(x)


predictor("one_derivative", lambda b: X @ Sinh()(b), lambda b: X @ np.sinh(b))
predictor(
    "no_derivative",
    lambda b: X @ (b + cosh(pt.cast(b, "float64")) / 9),
    lambda b: X @ (b + np.cosh(b) / 9),
)


class SinhAndSlope(Sinh):
    """Returns its derivative as a second output, which it treats as a constant."""

    def make_node(self, x):
        return Apply(self, [x], [x.type(), x.type()])

    def perform(self, node, inputs, outputs):
        outputs[0][0], outputs[1][0] = np.sinh(inputs[0]), np.cosh(inputs[0])

    def pullback(self, inputs, outputs, cotangents):
        return [cotangents[0] * outputs[1]]


predictor("derivative_as_output", lambda b: X @ SinhAndSlope()(b)[0], lambda b: X @ np.sinh(b))


@construct
def masked_data():
    y = np.ma.masked_where(GROUP == 0, Y)[:8]
    with pytest.warns(pm.exceptions.ImputationWarning):
        pm.Normal("y", pm.Normal("m"), observed=y)
    return lambda m, y_unobserved: normal(y.compressed(), m)


@construct
def data_containers():
    x, y = pm.Data("x", X[:5]), pm.Data("observations", Y[:5])
    pm.Normal("y", x @ pm.Normal("b", shape=x.shape[1]), observed=y, shape=x.shape[0])
    pm.set_data({"x": X, "observations": Y})
    return lambda b: normal(Y, X @ b)


@construct
def initial_values():
    m, s = pm.Normal("m", initval="prior"), pm.HalfNormal("s", initval=3)
    pm.Normal("y", m + pm.Normal("b", initval="support_point") * T, s, observed=Y)
    return lambda m, s, b: normal(Y, m + b * T, s)


@construct
def intervened_and_observed():
    pm.Normal("y", pm.Normal("m") + pm.Normal("b") * T, pm.HalfNormal("s"), shape=N)
    model = pm.observe(pm.do(pm.modelcontext(None), {"b": 0.25}), {"y": Y})
    return model, lambda m, s: normal(Y, m + T / 4, s)


@construct
def nested_and_frozen():
    with pm.Model("inner", coords={"column": list("abc")}) as inner:
        pm.Normal("y", pm.Data("x", X) @ pm.Normal("b", dims="column"), observed=Y)
    return freeze_dims_and_data(inner.root), lambda **values: normal(Y, X @ values["inner::b"])


@construct
def named_dimensions():
    pm.modelcontext(None).add_coords({"row": range(N), "column": list("abc")})
    x, s = pmd.Data("x", X, dims=("row", "column")), pmd.HalfNormal("s")
    b, w = (
        pmd.ZeroSumNormal("b", core_dims="column"),
        pmd.Dirichlet("w", pmd.as_xtensor(np.full(3, 9.0), dims="column"), core_dims="column"),
    )
    mean = pmd.Deterministic("mean", x.dot(b) + (x**2).dot(w) - 1)
    pmd.Normal("y", mean, s, observed=pmd.as_xtensor(Y, dims="row"))
    return lambda s, b, w: normal(Y, X @ b + X**2 @ w - 1, s)


@construct
def single_precision_data():
    x, y = X.astype("float32"), Y.astype("float32")
    pm.Normal("y", pm.Data("x", x) @ pm.Normal("b", shape=3), pm.HalfNormal("s"), observed=y)
    return lambda b, s: normal(y.astype(float), x @ b, s)


@construct
def single_precision_model():
    with pytensor.config.change_flags(floatX="float32"):
        pm.Normal("y", *location_and_scale(), observed=Y)
    return lambda m, s: normal(Y.astype("float32").astype(float), m, s)


@construct
def small_integers():
    x, y = (100 + GROUP).astype("int8"), (200 + COUNTS).astype("uint8")
    pm.Binomial("y", np.uint8(250), logit_p=pm.Normal("b") / 100 * x, observed=y)
    return lambda b: stats.binom.logpmf(200 + COUNTS, 250, special.expit(b * (1 + GROUP / 100)))


@construct
def flat_priors():
    pm.Normal("y", pm.Flat("m"), pm.HalfFlat("s"), observed=Y)
    return lambda m, s: normal(Y, m, s)


@construct
def potentials():
    m, s = location_and_scale()
    pm.Potential("likelihood", pm.logp(pm.Normal.dist(m, s), Y))
    pm.Potential("constraint", pt.switch(m > -9, 0, -np.inf))
    return lambda m, s: normal(Y, m, s)


@construct
def single_element_and_empty_data():
    one = pm.Normal("one", shape=(1, 1))
    pm.Normal("y", one[0], observed=Y)
    pm.Poisson("unseen", pt.exp(one[0, 0]), observed=COUNTS[:0])
    return lambda one: normal(Y, one[0])


@cache
def wrapped(name):
    model, likelihood = built(name)
    return pma.wrap(model, latent=[], prior_potentials=[]), likelihood


@pytest.mark.filterwarnings("error::RuntimeWarning", "error::scipy.linalg.LinAlgWarning")
@pytest.mark.parametrize("name", MODELS)
def test_likelihood_and_its_derivatives(name):
    model, likelihood = wrapped(name)
    problem = model.likelihood()
    x = problem.density.start + 0.2 * np.random.default_rng(0).normal(size=problem.density.size)
    assert problem.objective.values(x) == approx(np.sum(likelihood(**problem.naturals(x))), 1e-7)
    assert_derivatives(problem.objective, x)


@pytest.mark.parametrize(
    "name",
    [
        *("simplex", "ordered_cutpoints", "dependent_bounds", "no_transform", "truncated_gamma"),
        *("censored", "mixture", "garch", "scan_until", "marginal_gp", "sparse_times_vector"),
        *("one_derivative", "no_derivative", "named_dimensions", "lkj_covariance", "potentials"),
    ],
)
def test_the_estimate_maximises_scipys_likelihood(name):
    model, likelihood = wrapped(name)
    fit, problem = pma.find_mle(model), model.likelihood()
    estimate = {key: fit.estimate[key].values for key in fit.parameters}
    assert fit.logp == approx(np.sum(likelihood(**estimate)), abs=1e-5)
    # A tenth of a standard error costs 0.005 on average over the two sides.
    optimum = model.mle().optimum
    for step in 0.1 * optimum.root.T:
        sides = [np.sum(likelihood(**problem.naturals(optimum.x + s))) for s in (step, -step)]
        assert max(sides) < fit.logp
        assert fit.logp - np.mean(sides) == approx(0.005, 0.1)


@pytest.mark.parametrize(
    "name",
    [
        *("simplex_rows", "lkj_correlation", "truncated_normal", "truncated_poisson", "censored"),
        *("multivariate_mixture", "hurdle", "custom_logp_and_random", "custom_dist", "garch"),
        *("autoregression", "random_walk", "euler_maruyama", "conditional_autoregression"),
        *("marginal_gp", "named_dimensions", "scan_over_growing_slices"),
    ],
)
def test_simulated_data_are_likeliest_at_the_truth(name):
    problem = wrapped(name)[0].likelihood()
    x, count = problem.density.start + 0.1, 200
    data = problem.simulator(x, np.random.default_rng(0), count)
    steps = 1e-4 * np.eye(len(x))[:, None]
    objective = problem.swappable(tuple(problem.snapshot.observed)).with_data(*data)
    scores = objective.values(x + steps) - objective.values(x - steps)
    assert np.abs(scores.mean(1) / scores.std(1)).max() < 4 / np.sqrt(count)


@pytest.mark.parametrize(
    ("coords", "first"),
    [
        (pd.MultiIndex.from_product([["a", "b"], [1, 2]]), "b[('a', 1)]"),
        (pd.date_range("2020", periods=4), "b[2020-01-01]"),
        (["a", "a", "b", "b"], "b[0]"),
        ([np.nan, 1, 2, 3], "b[nan]"),
    ],
)
def test_awkward_coordinates(coords, first):
    with pm.Model(coords={"group": coords}):
        pm.Normal("y", pm.Flat("b", dims="group")[GROUP], observed=Y)
        fit = pma.find_mle()
    assert fit.summary().loc[first, "estimate"] == approx(Y[GROUP == 0].mean())
    assert fit.to_datatree().fit.mean_vector.values == approx(Y.reshape(-1, 4).mean(0))


def test_a_variable_named_like_a_dimension():
    with pm.Model():
        pm.Normal("y", X[:, :2] @ pm.Flat("b", shape=2) + X[:, 2] * pm.Flat("b_dim_0"), observed=Y)
        summary = pma.find_mle().summary()
    assert list(summary.index) == ["b[0]", "b[1]", "b_dim_0"]
    assert summary["estimate"].values == approx(np.linalg.lstsq(X, Y)[0])


def test_a_random_density_is_refused():
    with pm.Model():
        pm.Normal("y", pm.Normal("m"), observed=pm.Minibatch(Y, batch_size=5), total_size=N)
        with pytest.raises(pma.ModelError, match="'y' is random"):
            pma.find_map()
