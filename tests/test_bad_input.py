"""Input that cannot be used gets one of the package's errors, whose message names the cause."""

import subprocess
import sys
import textwrap
from functools import partial

import numpy as np
import pymc as pm
import pytest

import pymc_asymptotics as pma

# Any other warning fails a test; PyMC gives these while it builds the models.
pytestmark = pytest.mark.filterwarnings(
    "error", "ignore:.*RandomVariable", "ignore:Data in y contains missing values"
)
X, NOISE = np.random.default_rng(0).standard_normal((2, 40))
Y = 1 + X + NOISE
QUIET = {"random_seed": 0, "progressbar": False}

POSTERIOR = {
    "find_map": pma.find_map,
    "laplace": partial(pma.laplace, **QUIET),
    "compare": lambda model: pma.compare(model=model, **QUIET),
}
LIKELIHOOD = {
    "find_mle": pma.find_mle,
    "lr_test": partial(pma.lr_test, "a = 0"),
    "wald_test": partial(pma.wald_test, "a = 0"),
    "score_test": partial(pma.score_test, "a = 0"),
    "hypothesis": partial(pma.hypothesis, "a = 0"),
    "profile": partial(pma.profile, "a"),
}
PATH = {"normality_path": partial(pma.normality_path, **QUIET)}


def regression(x=X, y=Y, extra=lambda: 0, shared=False):
    x = x[:, None] if x.ndim == 1 else x
    with pm.Model() as model:
        slopes = pm.Normal("b", 0, 5, shape=x.shape[1])
        mean = pm.Normal("a", 0, 5) + (pm.Data("x", x) if shared else x) @ slopes + extra()
        sigma = pm.HalfNormal("sigma", 2)
        if y is not None:
            pm.Normal("y", mean, sigma, observed=y)
    return model


def spoilt(x, value):
    return np.where(np.arange(len(x)) == 3, value, x)


def with_new_predictor(x):
    model = regression(shared=True)
    pm.set_data({"x": x[:, None]}, model=model)
    return model


def only(make):
    with pm.Model() as model:
        make()
    return model


def minibatch():
    batch = pm.Minibatch(Y, batch_size=5)
    pm.Normal("y", pm.Normal("a"), observed=batch, total_size=len(Y))


def simulator():
    pm.Simulator("y", lambda rng, a, size: rng.normal(a, 1, size), pm.Normal("a"), observed=Y)


UNREADABLE = {
    "no model": (lambda: None, "No model was given"),
    "a formula": (lambda: "y ~ x", "Expected a PyMC or Bambi model, not str"),
    "a variable": (lambda: regression()["a"], "not TensorVariable"),
    "an empty model": (pm.Model, "no free variables"),
    "only data": (lambda: only(lambda: pm.Normal("y", observed=Y)), "no free variables"),
    "minibatch": (lambda: only(minibatch), "'y' is random"),
}
UNUSABLE = {
    "simulator": (lambda: only(simulator), "'y' is random"),
    "infinite response": (lambda: regression(y=spoilt(Y, np.inf)), r"first inf at \[3\]"),
    "outside the support": (
        lambda: only(lambda: pm.Poisson("y", pm.math.exp(pm.Normal("a")), observed=[1, -2, 3])),
        r"first -2 at \[1\].*support",
    ),
    "NaN predictor": (lambda: regression(spoilt(X, np.nan)), r"an array .* has nan at \[3"),
    "infinite predictor": (lambda: regression(spoilt(X, np.inf)), r"an array .* has inf at \[3"),
    "NaN in pm.Data": (lambda: with_new_predictor(spoilt(X, np.nan)), "'x', which has nan"),
    "too few rows": (lambda: with_new_predictor(X[:7]), "'y' cannot be evaluated.*shapes"),
    "index out of range": (
        lambda: regression(extra=lambda: pm.Normal("g", shape=3)[np.arange(40) % 5]),
        "'y' cannot be evaluated: index 3",
    ),
}


def all_raise(functions, model, error, words):
    for function in functions.values():
        with pytest.raises(error, match=words):
            function(model)


@pytest.mark.parametrize(("build", "words"), UNREADABLE.values(), ids=UNREADABLE)
def test_what_cannot_be_read_as_a_model(build, words):
    others = {"wrap": pma.wrap, "diagnose": pma.diagnose}
    all_raise(POSTERIOR | LIKELIHOOD | PATH | others, build(), pma.ModelError, words)


@pytest.mark.parametrize(("build", "words"), UNUSABLE.values(), ids=UNUSABLE)
def test_a_density_that_cannot_be_evaluated(build, words):
    model = pma.wrap(build())
    all_raise(POSTERIOR | LIKELIHOOD | PATH, model, pma.ModelError, words)
    assert not pma.diagnose(model, **QUIET).ok


def test_an_invalid_prior_is_not_blamed_on_the_data():
    model = regression(extra=lambda: pm.Normal("g", 0, -1))
    all_raise(POSTERIOR, model, pma.ModelError, "arguments of the prior on 'g'")


@pytest.mark.parametrize(
    ("x", "y"), [(X, None), (X[:0], Y[:0]), (X, np.nan * Y)], ids=["none", "empty", "all missing"]
)
def test_without_data_there_is_only_the_prior(x, y):
    model = pma.wrap(regression(x, y))
    all_raise(LIKELIHOOD | PATH, model, pma.ModelError, "no observed data")
    assert pma.laplace(model, **QUIET).posterior["a"].std() == pytest.approx(5, rel=0.1)


@pytest.mark.parametrize("shape", [(1, 1), (4, 7)])
def test_more_coefficients_than_rows(shape):
    model = pma.wrap(regression(X[: np.prod(shape)].reshape(shape), Y[: shape[0]]))
    words = f"sigma goes to 0.*{shape[1] + 2} parameters and only {shape[0]} observed"
    for function in (pma.find_map, pma.find_mle):
        with pytest.raises(pma.NoMaximumError, match=words):
            function(model)


@pytest.mark.parametrize(
    "empty",
    [
        partial(pm.Normal, "e", shape=0),
        partial(pm.HalfNormal, "e", shape=(2, 0)),
        partial(pm.Bernoulli, "e", 0.5, shape=0),
    ],
    ids=["real", "positive", "discrete"],
)
def test_a_variable_without_elements_changes_nothing(empty):
    model = pma.wrap(regression(extra=lambda: empty().sum()))
    assert pma.find_mle(model).estimate["b"].item() == pytest.approx(np.polyfit(X, Y, 1)[0])
    assert pma.laplace(model, draws=50, **QUIET).posterior["e"].size == 0


SANDWICH = partial(pma.find_mle, covariance="sandwich")
BAD_OPTIONS = [
    (pma.find_map, {"initvals": [1.0]}, "must be a dict"),
    (pma.find_map, {"initvals": {"c": 1}}, "'c', which is not a free variable"),
    (pma.find_map, {"initvals": {"y": Y}}, "'y', which is not a free variable"),
    (pma.find_mle, {"initvals": {"b": [1, 2]}}, r"shape \(1,\)"),
    (pma.find_mle, {"initvals": {"a": "one"}}, "must be numbers"),
    (pma.find_mle, {"initvals": {"a": np.nan}}, "for a must"),
    (pma.laplace, {"initvals": {"sigma": -1}}, "for sigma must lie strictly inside"),
    (pma.wrap, {"initvals": {"c": 1}}, "'c', which is not a free variable"),
    (pma.wrap, {"initvals": 3}, "must be a dict"),
    (pma.wrap, {"latent": ["c"]}, "`latent` names"),
    (pma.wrap, {"latent": 3}, "`latent` must be a list"),
    (pma.wrap, {"backend": "jax"}, "`backend`"),
    (pma.wrap, {"bounds": (0, 1)}, "`bounds` must be a dict"),
    (pma.wrap, {"bounds": np.array([0, 1])}, "`bounds` must be a dict"),
    (pma.wrap, {"bounds": {"a": (1, 0)}}, "lower < upper"),
    (pma.wrap, {"bounds": {"c": (0, 1)}}, "`bounds` names 'c'"),
    (pma.wrap, {"prior_potentials": ["p"]}, "`prior_potentials` names"),
    (pma.find_map, {"jacobian": "no"}, "`jacobian`"),
    (pma.find_mle, {"covariance": "robust"}, "`covariance`"),
    (pma.find_mle, {"clusters": np.arange(40)}, "only applies"),
    (SANDWICH, {"clusters": np.arange(39)}, r"shape \(40,\)"),
    (SANDWICH, {"clusters": "site"}, "a label for each observation"),
    (SANDWICH, {"clusters": spoilt(np.arange(40), np.nan)}, "missing label, first at position 3"),
    (SANDWICH, {"clusters": [None, *range(39)]}, "missing label"),
    (SANDWICH, {"clusters": {"z": np.arange(40)}}, "no labels for 'y'"),
    (SANDWICH, {"clusters": [{"site": i} for i in range(40)]}, "numbers or strings"),
    (pma.laplace, {"draws": 0}, "`draws`"),
    (pma.laplace, {"draws": 10.5}, "`draws`"),
    (pma.laplace, {"draws": np.inf}, "`draws`"),
    (pma.laplace, {"correction": True}, "`correction`"),
    (pma.laplace, {"scale": "log"}, "`scale`"),
    (pma.laplace, {"var_names": ["c"]}, "`var_names` names"),
    (pma.laplace, {"var_names": [np.arange(3)]}, "`var_names`"),
    (pma.laplace, {"log_likelihood": "y"}, "`log_likelihood`"),
    (pma.laplace, {"random_seed": -1}, "`random_seed`"),
    (pma.diagnose, {"random_seed": "seed"}, "`random_seed`"),
    (pma.normality_path, {"sizes": [-1]}, "`sizes`"),
    (LIKELIHOOD["lr_test"], {"calibration": "exact"}, "`calibration`"),
    (LIKELIHOOD["lr_test"], {"n_boot": 0}, "`n_boot`"),
    (LIKELIHOOD["hypothesis"], {"n_jobs": 0}, "`n_jobs`"),
    (LIKELIHOOD["wald_test"], {"information": "fisher"}, "`information`"),
    (LIKELIHOOD["score_test"], {"covariance": "sandwich", "clusters": [1, 2]}, "`clusters`"),
    (LIKELIHOOD["profile"], {"ci_prob": 95}, "`ci_prob`"),
]


@pytest.fixture(scope="module")
def wrapped():
    return pma.wrap(regression())


@pytest.mark.parametrize(("function", "options", "words"), BAD_OPTIONS)
def test_bad_options(wrapped, function, options, words):
    with pytest.raises(pma.OptionError, match=words):
        function(wrapped, **options)


def test_too_few_clusters(wrapped):
    with pytest.raises(pma.ModelError, match="gives 2 for 3"):
        SANDWICH(wrapped, clusters=X > 0)


@pytest.mark.parametrize("correction", ["auto", None])
@pytest.mark.parametrize("draws", [1, 2, 3])
def test_very_few_draws(wrapped, draws, correction):
    sigma = pma.laplace(wrapped, draws=draws, correction=correction, **QUIET).posterior["sigma"]
    assert sigma.shape == (1, draws)
    assert (sigma > 0).all()


def test_a_discrete_start_must_be_whole():
    model = regression(extra=lambda: pm.DiscreteUniform("k", 0, 3) * X**2)
    with pytest.raises(pma.OptionError, match="whole numbers"):
        pma.find_map(model, initvals={"k": 0.5})


LIMITS = """
    import resource
    import numpy as np, pymc as pm, pymc_asymptotics as pma

    def refusal(function, prior, **options):
        with pm.Model():
            pm.Normal("y", prior().sum(), observed=np.arange(5.0))
            try:
                function(**options)
            except pma.ModelError as error:
                print(error)

    def per_row():
        a = pm.Normal("a")
        pm.Deterministic("rows", a * np.arange(1e5))
        return a

    refusal(pma.find_map, lambda: pm.Normal("a"))  # so that BLAS has its buffers
    with open("/proc/self/statm") as status:
        cap = int(status.read().split()[0]) * resource.getpagesize() + 2**29
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    refusal(pma.find_map, lambda: pm.Normal("a", shape=10**6))
    refusal(pma.laplace, lambda: pm.Bernoulli("k", 0.5, shape=10**5))
    refusal(pma.laplace, lambda: pm.DiscreteUniform("k", 0, 10**12))
    refusal(pma.laplace, lambda: pm.Poisson("k", 3))
    refusal(pma.laplace, lambda: pm.Normal("a"), draws=10**10)
    refusal(pma.laplace, per_row, draws=10**5, var_names=["rows"])
    refusal(pma.laplace, lambda: pm.Normal("a", shape=4000), draws=10**6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="other systems do not enforce RLIMIT_AS")
def test_limits_are_refused_within_half_a_gigabyte():
    command = [sys.executable, "-c", textwrap.dedent(LIMITS)]
    run = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert run.returncode == 0, run.stderr
    causes = ["1,000,000 parameters", *["joint states"] * 2, "finite range", *["`draws=`"] * 3]
    for cause, line in zip(causes, run.stdout.splitlines(), strict=True):
        assert cause in line
