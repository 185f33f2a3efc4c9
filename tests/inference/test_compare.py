import dataclasses
import pickle

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from pytest import approx
from scipy import signal

from pymc_asymptotics.errors import AsymptoticsWarning, OptionError
from pymc_asymptotics.inference.compare.marginals import summarise
from pymc_asymptotics.inference.compare.run import compare

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
QUIET = {"random_seed": 1, "progressbar": False}
ONE_CHAIN, FOUR_CHAINS = (1, 4000), (4, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def tree(coords=None, dims=None, **variables):
    return az.from_dict({"posterior": variables}, coords=coords, dims=dims)


def both_sides(draw):
    """Compare two independent samples of one distribution."""
    return compare(tree(x=draw(ONE_CHAIN)), tree(x=draw(FOUR_CHAINS)))


def autocorrelated(rng, shape, rho):
    """Standard normal AR(1) chains along the second axis."""
    noise = rng.normal(size=shape)
    noise[:, 1:] *= np.sqrt(1 - rho**2)
    return signal.lfilter([1], [1, -rho], noise, axis=1)


def verdict(comparison):
    return comparison.verdict["approximation"]


class TestErrors:
    @pytest.mark.parametrize("unit", [1, 1e-200, 1e200])
    def test_errors_are_in_reference_sds(self, rng, unit):
        found = tree(x=unit * rng.normal(-0.5, 2, (1, 40_000)))
        row = compare(found, tree(x=unit * rng.normal(size=(4, 10_000)))).table.iloc[0]
        assert row["mean_error"] == approx(-0.5, abs=0.03)
        assert row["sd_ratio"] == approx(2, abs=0.03)
        assert row["tail_error"] == approx(0.5 + 1.96, abs=0.1)

    def test_each_tolerance_decides_alone(self, rng):
        x = rng.normal(size=(1, 200_000))
        skewed = rng.gamma(8, size=x.shape)
        methods = {
            "close": 0.05 + 1.05 * x,
            "shifted": x + 0.15,
            "wide": 1.12 * x,
            "skewed": (skewed - 8) / 8**0.5,
        }
        reference = tree(x=rng.normal(size=(4, 50_000)))
        result = compare({name: tree(x=values) for name, values in methods.items()}, reference)
        assert list(result.verdict.items()) == [
            ("close", "agrees"),
            ("shifted", "disagrees"),
            ("wide", "disagrees"),
            ("skewed", "disagrees"),
        ]

    @pytest.mark.parametrize("rho", [-0.3, 0, 0.8])
    def test_monte_carlo_errors_are_those_of_arviz(self, rng, rho):
        x = np.exp(0.3 * autocorrelated(rng, (4, 1001, 20), rho))
        ours = summarise([np.moveaxis(x, -1, 0)], z=1)

        def mcse(**options):
            return az.mcse(tree(x=x), **options)["x"].values

        assert (ours["sd"] / ours["ess"] ** 0.5).values == approx(mcse(method="mean"), rel=0.05)
        assert ours["sd_error"].values == approx(mcse(method="sd"), rel=0.05)
        tail = (ours["upper_to"] - ours["upper_from"]).values / 2
        assert np.median(tail / mcse(method="quantile", prob=0.975)) == approx(1, abs=0.1)

    def test_one_bad_element_in_thousands_is_the_only_one_flagged(self, rng):
        found = rng.normal(size=(1, 2000, 3000))
        found[..., 1234] += 0.5
        result = compare(tree(x=found), tree(x=autocorrelated(rng, (4, 1000, 3000), 0.2)))
        assert verdict(result) == "disagrees"
        assert list(result.table.query("not agrees").index) == [("approximation", "x[1234]")]
        assert "disagrees on x[1234]" in str(result) and len(str(result).splitlines()) < 30

    @pytest.mark.parametrize(
        "draw",
        [
            lambda rng, shape: rng.standard_t(4, shape),
            lambda rng, shape: rng.lognormal(size=shape),
            lambda rng, shape: rng.poisson(np.linspace(0.1, 9, shape[-1]), shape),
            lambda rng, shape: rng.random(shape) < 0.025,
            lambda rng, shape: rng.random(shape) < 0.0005,
            lambda rng, shape: 0.3 * (rng.random(shape) < 0.5),
        ],
        ids=["heavy", "skewed", "counts", "quantile on a jump", "rare state", "two floats"],
    )
    def test_equal_distributions_do_not_disagree(self, rng, draw):
        result = both_sides(lambda shape: draw(rng, (*shape, 300)))
        assert verdict(result) == "agrees"
        assert np.isfinite(result.table.to_numpy(float)).all()

    def test_different_discrete_distributions_disagree(self, rng):
        found, expected = rng.binomial(1, 0.4, ONE_CHAIN), rng.binomial(1, 0.2, FOUR_CHAINS)
        assert verdict(compare(tree(x=found), tree(x=expected))) == "disagrees"

    @pytest.mark.parametrize("dtype", [np.float32, np.float64])
    def test_constants_agree_whatever_their_round_off(self, rng, dtype):
        x = rng.normal(size=(*FOUR_CHAINS, 3)).astype(dtype)
        one = np.sin(x[..., 0]) ** 2 + np.cos(x[..., 0]) ** 2
        zero = (x - x.mean(axis=-1, keepdims=True)).sum(axis=-1)
        found = tree(one=np.ones(ONE_CHAIN), zero=np.zeros(ONE_CHAIN))
        result = compare(found, tree(one=one, zero=zero))
        assert verdict(result) == "agrees"
        errors = result.table[["mean_error", "sd_ratio", "tail_error"]]
        assert errors.values.tolist() == [[0, 1, 0]] * 2

    def test_a_constant_disagrees_with_anything_else(self, rng):
        ones, varied = tree(x=np.ones(FOUR_CHAINS)), tree(x=rng.normal(1, 1, FOUR_CHAINS))
        for pair in [(ones, varied), (varied, ones), (ones, tree(x=np.zeros(FOUR_CHAINS)))]:
            assert verdict(compare(*pair)) == "disagrees"

    def test_draws_that_are_not_finite(self, rng):
        clean, broken = rng.normal(size=(2, *FOUR_CHAINS, 2))
        broken[0, 0, 1] = np.nan
        assert list(compare(tree(x=broken), tree(x=clean)).table["agrees"]) == [True, False]
        with pytest.warns(AsymptoticsWarning, match=r"x\[1\]"):
            assert len(compare(tree(x=clean), tree(x=broken)).table) == 1
        with pytest.raises(OptionError, match="nothing to compare"):
            compare(tree(x=clean[..., 1]), tree(x=broken[..., 1]))


class TestInconclusive:
    def test_few_draws(self, rng):
        result = compare(tree(x=rng.normal(size=(1, 40))), tree(x=rng.normal(size=FOUR_CHAINS)))
        assert result.reference_ok and verdict(result) == "inconclusive"
        assert "Monte Carlo error is" in str(result)

    def test_few_effective_draws(self, rng):
        found = tree(x=rng.normal(size=ONE_CHAIN))
        found["fit"] = xr.Dataset(attrs={"effective_draws": 50})
        assert verdict(compare(found, tree(x=rng.normal(size=FOUR_CHAINS)))) == "inconclusive"

    def test_a_far_too_wide_approximation_is_not_merely_noisy(self, rng):
        found = tree(x=rng.normal(0, 50, ONE_CHAIN))
        assert verdict(compare(found, tree(x=rng.normal(size=FOUR_CHAINS)))) == "disagrees"

    def test_divergences(self, rng):
        reference = tree(x=rng.normal(size=FOUR_CHAINS))
        diverging = np.arange(4000).reshape(FOUR_CHAINS) < 3
        reference["sample_stats"] = xr.Dataset({"diverging": (("chain", "draw"), diverging)})
        result = compare(tree(x=rng.normal(size=ONE_CHAIN)), reference)
        assert verdict(result) == "inconclusive" and "3 of its transitions" in str(result)

    @pytest.mark.parametrize("fault", ["none", "location", "scale", "slow", "stuck"])
    def test_reference_ok_is_the_verdict_of_arviz_on_every_variable(self, rng, fault):
        x, other = rng.normal(size=FOUR_CHAINS), rng.normal(size=(*FOUR_CHAINS, 200))
        other[..., 77] = {
            "none": x,
            "location": x + np.array([[0.4], [0], [0], [0]]),
            "scale": x * np.array([[1.6], [1], [1], [1]]),
            "slow": autocorrelated(rng, FOUR_CHAINS, 0.9),
            "stuck": np.arange(4.0)[:, None],
        }[fault]
        result = compare(tree(x=rng.normal(size=ONE_CHAIN)), tree(x=x, other=other))
        with np.errstate(all="ignore"):
            failed = az.diagnose(tree(x=other[..., 77]), show_diagnostics=False)
        assert result.reference_ok == (not failed) == (fault == "none")
        assert ("other[77]" in str(result)) == failed


class TestMatching:
    @staticmethod
    def labelled(rng, labels, means):
        draws = rng.normal(means, 1, (*FOUR_CHAINS, len(labels)))
        return tree({"arm": labels}, {"x": ["arm"]}, x=draws)

    def test_coords_are_matched_by_label(self, rng):
        found = self.labelled(rng, ["b", "c", "a"], [5, 9, 0])
        result = compare(found, self.labelled(rng, ["a", "b", "c"], [0, 5, 9]))
        assert verdict(result) == "agrees"
        assert list(result.table.loc["approximation"].index) == ["x[a]", "x[b]", "x[c]"]

    def test_dims_are_matched_by_name(self, rng):
        x = rng.normal([[0, 3], [6, 9]], 1, (*FOUR_CHAINS, 2, 2))
        reference = tree(dims={"x": ["i", "j"]}, x=x)
        found = tree(dims={"x": ["j", "i"]}, x=x.swapaxes(2, 3))
        assert compare(found, reference).table["mean_error"].values == approx(0)

    def test_unnamed_dims_are_matched_by_position(self, rng):
        found = tree(x=rng.normal([0, 5], 1, (*ONE_CHAIN, 2)))
        assert verdict(compare(found, self.labelled(rng, ["a", "b"], [0, 5]))) == "agrees"

    def test_variables_are_those_shared_or_named(self, rng):
        x = rng.normal(size=FOUR_CHAINS)
        found, reference = tree(a=x, bc=x, a_log__=x), tree(a=x, bc=x, large=x)
        assert list(compare(found, reference).table.index.unique("variable")) == ["a", "bc"]
        assert list(compare(found, reference, var_names="bc").table.index) == [
            ("approximation", "bc")
        ]

    def test_another_model_is_refused(self, rng):
        x = rng.normal(size=FOUR_CHAINS)
        with pytest.raises(OptionError, match=r"different models.*\[b\].*\[c\]"):
            compare(tree(a=x, b=x), tree(a=x, c=x))
        with pytest.raises(OptionError, match=r"x has shape \(\).*\(2,\)"):
            compare(tree(x=x), self.labelled(rng, ["a", "b"], 0))
        with pytest.raises(OptionError, match=r"coords of x.*a and z.*a and b"):
            compare(self.labelled(rng, ["a", "z"], 0), self.labelled(rng, ["a", "b"], 0))

    def test_other_data_are_pointed_out(self, rng):
        found, reference = (tree(x=rng.normal(size=FOUR_CHAINS)) for _ in range(2))
        found["observed_data"] = xr.Dataset({"y": ("row", [1, 2])})
        reference["observed_data"] = xr.Dataset({"y": ("row", [1, 3])})
        with pytest.warns(AsymptoticsWarning, match="different observations of y"):
            compare(found, reference)

    @pytest.mark.parametrize(
        ("change", "message"),
        [
            ({"var_names": ["xx"]}, "xx.*It has x"),
            ({"var_names": []}, "var_names"),
            ({"var_names": 3}, "var_names"),
            ({"approx": {}}, "at least one"),
            ({"approx": np.zeros(3)}, "must be a DataTree"),
            ({"approx": {"reference": None}}, "rename"),
            ({"approx": tree(x=np.zeros((1, 1)))}, "at least 8 draws"),
            ({"reference": xr.DataTree()}, "no posterior"),
            ({"chains": 2}, "chains would have no effect"),
        ],
    )
    def test_bad_arguments(self, rng, change, message):
        good = tree(x=rng.normal(size=FOUR_CHAINS))
        with pytest.raises(OptionError, match=message):
            compare(**{"approx": good, "reference": good} | change)


class TestResult:
    @pytest.fixture
    def result(self, rng):
        def draws(shape, shift):
            variables = {
                r"$\cost$": rng.normal(shift, 1, shape),
                "k": rng.poisson(2, shape),
                "one": np.ones(shape),
                "z": rng.normal(size=(*shape, 20)),
            }
            return tree(**variables)

        plt.switch_backend("agg")
        methods = {"good": draws(ONE_CHAIN, 0), r"_$\bad$": draws(ONE_CHAIN, 1)}
        yield compare(methods, draws(FOUR_CHAINS, 0))
        plt.close("all")

    def test_is_immutable_and_picklable(self, result):
        before = str(result)
        result.verdict.clear()
        table = result.table
        table.iloc[:, 0] = 99.0
        with pytest.raises(dataclasses.FrozenInstanceError):
            result.reference_problems = ("none",)
        assert str(result) == str(pickle.loads(pickle.dumps(result))) == before

    def test_plot_shows_the_worst_elements_and_keeps_names_as_text(self, result, tmp_path):
        grid = result.plot(max_panels=4)
        grid.savefig(tmp_path / "comparison.png")
        figure = grid.get_viz("figure")
        assert isinstance(grid, az.PlotCollection) and grid.viz.sizes["panel"] == 4
        assert figure.axes[0].get_title() == r"$\cost$"
        legend = [text.get_text() for text in figure.legends[0].get_texts()]
        assert legend == ["reference", "good", r"_$\bad$"]

    def test_plot_draws_densities_and_probabilities(self, result):
        grid = result.plot(["k", "one", "z[3]"])
        counts, constant, normal = (grid.get_viz("plot", panel=i).lines[0] for i in range(3))
        assert counts.get_ydata()[0] == approx(np.exp(-2), abs=0.02)
        assert constant.get_xydata().tolist() == [[1, 1]]
        assert np.interp(0, *normal.get_data()) == approx(0.4, abs=0.04)
        with pytest.raises(OptionError, match="nope"):
            result.plot("nope")

    @pytest.mark.parametrize(("kind", "panels"), [("pairs", 6), ("quantiles", 4)])
    def test_other_plots_take_counts_constants_and_odd_names(self, result, kind, panels, tmp_path):
        grid = result.plot([r"$\cost$", "k", "one", "z[0]"], kind=kind)
        grid.savefig(tmp_path / "comparison.png", dpi=30)
        assert isinstance(grid, az.PlotCollection) and grid.viz.sizes["panel"] == panels

    def test_pairs_stay_within_max_panels(self, result):
        assert result.plot(kind="pairs", max_panels=5).viz.sizes["panel"] == 3
        with pytest.raises(OptionError, match="two elements"):
            result.plot("k", kind="pairs")
        with pytest.raises(OptionError, match="quantiles"):
            result.plot(kind="pair")

    def test_contours_hold_their_mass(self, rng):
        covariance = np.array([[4, -1.6], [-1.6, 1]])
        found = tree(x=rng.multivariate_normal([3, 0], covariance, (1, 40_000)))
        grid = compare(found, tree(x=rng.normal(size=(*FOUR_CHAINS, 2)))).plot(kind="pairs")
        points = grid.get_viz("plot", panel=0).lines[-1].get_xydata() - [3, 0]
        squares = (points @ np.linalg.inv(covariance) * points).sum(1)
        masses = 1 - np.exp(-np.array([np.nanmin(squares), np.nanmax(squares)]) / 2)
        assert masses == approx([0.5, 0.95], abs=0.02)

    def test_quantiles_expose_a_heavy_tail(self, rng):
        result = compare(tree(x=rng.normal(size=ONE_CHAIN)), tree(x=rng.standard_t(3, FOUR_CHAINS)))
        line = result.plot(kind="quantiles").get_viz("plot", panel=0).lines[-1]
        assert line.get_xydata()[-1] == approx([7.45, 2.81], rel=0.2)  # at 99.75%


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        p = pm.Beta("p", 1, 1)
        pm.Deterministic("failure", 1 - p)
        pm.Binomial("y", 8, p, observed=0)
    return model


@pytest.fixture(scope="module")
def result(model):
    with model:
        return compare(cores=1, **QUIET)


class TestWithModel:
    def test_the_correction_repairs_a_skewed_posterior(self, result):
        assert result.verdict == {"normal": "disagrees", "corrected": "agrees"}
        assert list(result.seconds) == ["normal", "corrected", "NUTS"]
        assert result.reference["posterior"]["failure"].shape == FOUR_CHAINS

    def test_a_seed_repeats_the_approximations(self, model, result):
        again = compare(reference=result.reference, model=model, **QUIET)
        assert again.table.equals(result.table)

    def test_exact_draws_agree_with_nuts(self, model, rng):
        exact = tree(p=rng.beta(1, 9, ONE_CHAIN))
        seed = np.random.default_rng(2)
        result = compare(exact, model=model, chains=2, cores=1, random_seed=seed, progressbar=False)
        assert verdict(result) == "agrees"
        assert result.reference["posterior"].sizes["chain"] == 2
        assert "failure" not in result.reference["posterior"]

    def test_bambi_s_intercept_is_uncentred_on_both_sides(self, rng):
        x = rng.normal(10, 1, 100)
        data = pd.DataFrame({"x": x, "y": 2 * x + rng.normal(size=100)})
        model = pytest.importorskip("bambi").Model("y ~ x", data)
        result = compare(model=model, var_names="Intercept", chains=2, cores=1, **QUIET)
        assert result.table["mean_error"].abs().max() < 0.2

    def test_draws_of_another_model_are_refused(self, model, rng):
        with pytest.raises(OptionError, match="different models"):
            compare(tree(x=rng.normal(size=ONE_CHAIN)), model=model)
