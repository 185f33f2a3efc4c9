"""The language of hypotheses: names, labels, mistakes and hostile text."""

import random

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest

import pymc_asymptotics as pma
from pymc_asymptotics.inference.hypotheses.null import Null

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")

TERMS = ["a b", "x, y", "C(g)[T.2]", "a::b", "it's", "(0, 5]"]


@pytest.fixture(scope="module")
def odd():
    """Element number i has estimate i and standard error 1, so a statistic says which was read."""
    coords = {"term": TERMS, "day": pd.date_range("2020-01-01", periods=2), "dose": [10, 0]}
    with pm.Model(coords=coords):
        parts = [
            pm.Normal("b", dims="term"),
            pm.Normal("daily", dims="day"),
            pm.Normal("m", dims=("dose", "day")),
            *(pm.Normal(name) for name in ["1|g_sigma", "my var", "sub::x", "exp"]),
        ]
        pm.Normal("y", pt.concatenate([x.ravel() for x in parts]), 1, observed=np.arange(1.0, 17))
        return pma.wrap()


@pytest.mark.parametrize(
    ("h0", "distances"),
    [
        ("b[a b] = 0", [1]),
        ("b['x, y'] == 0", [2]),
        ("b[C(g)[T.2]] = 0", [3]),
        ("b[a::b] = 0", [4]),
        ("b[it's] = 0", [5]),
        ("b[`(0, 5]`] = 0", [6]),
        ("b[-1] = 0; b[0] = 0", [6, 1]),
        ("b[1:3] = 0", [2, 3]),
        ("daily[2020-01-02] = 0", [8]),
        ("m[0, 2020-01-01] = 0", [11]),
        ("m[:, 1] = 0", [10, 12]),
        ("`1|g_sigma` = `my var` = 0", [13, 14]),
        ("sub::x = 2^3 - -1", [6]),
        ("exp(exp) = 1", [16]),
        ("-2**2 = exp", [20]),
        ("exp = 12 / 2 / 3", [14]),
        ({"1|g_sigma": 0, "b[a b]": 3}, [13, 2]),
        ({"b": pd.Series([0, 5, 4, 3, 2, 1], TERMS[::-1])}, [0, 0, 0, 0, 0, 6]),
    ],
)
def test_what_is_read(odd, h0, distances):
    result = pma.lr_test(h0, odd)
    assert result.statistic == pytest.approx(np.square(distances).sum(), rel=1e-6)
    assert result.df == len(distances)


@pytest.mark.parametrize(
    ("h0", "message"),
    [
        ("dayly = 0", "Did you mean 'daily'"),
        ("b[a c] = 0", "Did you mean 'a b'"),
        ("b[x, y] = 0", "Quote a label"),
        ("m[1] = 0", "not a label"),
        ("b[6] = 0", "counted from 0"),
        ("1|g_sigma = 0", "backticks"),
        ("y = 0", "observed data"),
        ("exp > 0", "bounds="),
        ("exp", "Expected `=`"),
        ("b = daily", "do not match"),
        ("__import__(exp) = 0", "no function"),
        ({"exp": None}, "must be a number"),
        ({"exp": []}, "must be a number"),
        ({"exp": 10**400}, "must be a number"),
        ({3: 1}, "must be a name"),
        (["exp = 0"], "not list"),
    ],
)
def test_mistakes_are_explained(odd, h0, message):
    with pytest.raises(pma.HypothesisError, match=message):
        pma.lr_test(h0, odd)


def test_a_mistake_is_pointed_at(odd):
    with pytest.raises(pma.HypothesisError) as caught:
        pma.lr_test("exp + nothing = 0", odd)
    *_, text, caret = str(caught.value).splitlines()
    assert text[caret.index("^") :].startswith("nothing")


@pytest.mark.parametrize(
    "text",
    [
        "(" * 9000 + "exp",
        "-" * 19_000 + "exp = 1",
        "exp" + "+exp" * 4000 + " = 1",
        "1" * 19_000 + "x = exp",
        "b[" + '"' * 19_000,
        "b" + "[0]" * 6000 + " = 0",
        "x" * 10**6,
    ],
    ids=range(7),
)
def test_long_and_deep_text_is_refused(odd, text):
    with pytest.raises(pma.HypothesisError):
        pma.lr_test(text, odd)


def test_random_text_is_read_or_refused(odd):
    rng, read = random.Random(0), 0
    tokens = [*"bm[](),=+-*/^:`'\" 019.e\n\0", "b[0]", "exp(", "exp", "inf", "**"]
    for _ in range(3000):
        left, right = ("".join(rng.choices(tokens, k=rng.randint(1, 4))) for _ in range(2))
        try:
            Null.read(odd.likelihood(), f"{left}={right}")
            read += 1
        except pma.HypothesisError:
            continue
    assert 10 < read < 3000
