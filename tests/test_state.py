"""What a call leaves behind: global settings, the model, memory, and results that repeat."""

import copy
import dataclasses
import gc
import itertools
import pickle
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from inspect import CO_GENERATOR
from pathlib import Path

import numpy as np
import pymc as pm
import pytensor
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import pymc_asymptotics as pma

pytestmark = pytest.mark.filterwarnings("ignore::pymc_asymptotics.AsymptoticsWarning")
PACKAGE = str(Path(pma.__file__).parent)
SEEDED = {"random_seed": 1, "progressbar": False}


def counts(grouped):
    rng = np.random.default_rng(0)
    x, group = rng.standard_normal(48), np.arange(48) % 8
    y = rng.poisson(np.exp(1.5 + 0.2 * x + rng.normal(0, 0.6, 8)[group]))
    with pm.Model() as model:
        eta = pm.Normal("a", 0, 2) + pm.Normal("b", 0, 2) * pm.Data("x", x)
        if grouped:
            eta += pm.Normal("z", 0, pm.HalfNormal("tau"), shape=8)[group]
        pm.Poisson("y", pm.math.exp(eta), observed=y)
    return model


# Each call, reduced to numbers.
CALLS = {
    "find_map": lambda m: pma.find_map(m).summary().to_numpy(),
    "find_mle": lambda m: pma.find_mle(m).summary().to_numpy(),
    "laplace": lambda m: pma.laplace(m, draws=100, **SEEDED).posterior["b"].values,
    "hypothesis": lambda m: pma.hypothesis("b = 0", m, **SEEDED).table["statistic"].to_numpy(float),
    "profile": lambda m: np.array(pma.profile("b", m, **SEEDED).interval),
}


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "latent"])
def case(request):
    """A model, and each call's answer when nothing ran before it."""
    model = counts(request.param)
    return model, {name: call(model) for name, call in CALLS.items()}


def settings(model):
    config = pytensor.config
    return (
        np.geterr(),
        np.random.get_state()[1].tolist(),  # noqa: NPY002
        [(pool["filepath"], pool["num_threads"]) for pool in threadpool_info()],
        (config.cxx, config.mode, config.linker, config.floatX, config.on_opt_error),
        list(warnings.filters),
        sys.getrecursionlimit(),
        gc.get_threshold(),
        pm.Model.get_context(error_if_none=False),
        list(model.named_vars),
        pytensor.dprint(model.basic_RVs, file="str"),
        model["x"].get_value().tolist(),
    )


def package_calls(action, interrupt_at=None):
    """Run `action`, counting entries into the package's functions; interrupt it at one of them."""
    entered = itertools.count()

    def trace(frame, event, argument):
        # A generator is also entered to run its clean-up, which no code can protect.
        own = (
            frame.f_code.co_filename.startswith(PACKAGE)
            and not frame.f_code.co_flags & CO_GENERATOR
        )
        if own and "threads" not in frame.f_code.co_filename and next(entered) == interrupt_at:
            raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(before)
    return next(entered)


@pytest.mark.parametrize("name", ["laplace", "hypothesis"])
def test_an_interrupt_leaves_everything_as_it_was(case, name):
    (model, answers), call = case, CALLS[name]
    fresh, wrapped = pma.wrap(model), pma.wrap(model)
    total = package_calls(lambda: call(fresh))
    with threadpool_limits(2), np.errstate(all="raise"):
        before = settings(model)
        # What a call has finished is kept, so each interrupt comes further on than the last.
        for share in (0.01, 0.1, 0.2, 0.3):
            with pytest.raises(KeyboardInterrupt):
                package_calls(lambda: call(wrapped), int(share * total))
            assert settings(model) == before
        np.testing.assert_array_equal(call(wrapped), answers[name])


def test_an_error_leaves_everything_as_it_was(case):
    model, answers = case
    wrapped, before = pma.wrap(model), settings(model)
    with pytest.raises(pma.OptionError):
        pma.find_mle(wrapped, initvals={"a": [1, 2]})
    with pytest.raises(pma.HypothesisError):
        pma.lr_test("exp(b) = -1", wrapped)
    assert settings(model) == before
    np.testing.assert_array_equal(CALLS["find_mle"](wrapped), answers["find_mle"])


def test_answers_do_not_depend_on_what_ran_before(case):
    model, answers = case
    wrapped = pma.wrap(model)
    pma.find_mle(wrapped, initvals={"a": 3.0})
    for name in [*reversed(CALLS), "laplace"]:
        np.testing.assert_array_equal(CALLS[name](wrapped), answers[name], name)


def test_threads_can_share_a_wrapped_model(case):
    model, answers = case
    wrapped, before, interval = pma.wrap(model), settings(model), sys.getswitchinterval()
    names = [name for name in CALLS for _ in range(2)]
    sys.setswitchinterval(1e-4)
    try:
        with ThreadPoolExecutor(2) as pool:
            found = list(pool.map(lambda name: CALLS[name](wrapped), names))
    finally:
        sys.setswitchinterval(interval)
    for name, numbers in zip(names, found, strict=True):
        np.testing.assert_array_equal(numbers, answers[name], name)
    assert settings(model) == before


@pytest.mark.parametrize("prepare", [lambda model: model, pma.wrap], ids=["bare", "wrapped"])
@pytest.mark.slow
def test_calls_do_not_grow_memory(prepare):
    model = prepare(counts(False))

    def objects_after(calls):
        for i in calls:
            pma.lr_test(f"b = {i / 100}", model)
            pma.laplace(model, draws=10 + i, correction=None, **SEEDED)
        gc.collect()
        return len(gc.get_objects())

    settled = objects_after(range(3))
    assert objects_after(range(3, 15)) < settled + 100


def test_results_are_immutable_and_picklable(case):
    model, answers = case
    wrapped = pma.wrap(model)
    fit = pma.find_mle(wrapped)
    for result in (
        fit,
        pma.lr_test("b = 0", wrapped),
        pma.hypothesis("b = 0", wrapped),
        pma.profile("b", wrapped, **SEEDED),
    ):
        assert str(pickle.loads(pickle.dumps(result))) == str(result)
        with pytest.raises(AttributeError):
            setattr(result, dataclasses.fields(result)[0].name, None)
    with pytest.raises(ValueError, match="read-only"):
        fit.estimate["b"].values[...] = 0
    for group in pma.laplace(wrapped, draws=100, **SEEDED).children.values():
        for array in group.data_vars.values():
            if array.values.flags.writeable:
                array.values[...] = 0
    for name in ("find_mle", "laplace"):
        np.testing.assert_array_equal(CALLS[name](wrapped), answers[name])
    np.testing.assert_array_equal(CALLS["find_mle"](copy.deepcopy(wrapped)), answers["find_mle"])
