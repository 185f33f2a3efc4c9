"""Every class of PyMC or PyTensor that the package recognises by name exists under that name."""

import ast
import importlib
import re
from pathlib import Path

import pymc as pm
import pytest
from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.transforms import Transform
from pytensor.graph.op import Op

import pymc_asymptotics
from pymc_asymptotics.model import families

PACKAGE = Path(pymc_asymptotics.__file__).parent
TRANSFORMS = {"ZERO_SUM", "ORDERED", "SIMPLEX", "INTERVAL", "SOFTPLUS", "POSITIVE"}
TRANSFORMS |= {"ZERO_SUM", "CHOLESKY_PACKED", "CHOLESKY_CORR"}
for module in ("pymc.dims", "pytensor.sparse", "pytensor.ifelse", "pytensor.xtensor.random"):
    importlib.import_module(module)


def descendants(base):
    found = set(base.__subclasses__())
    return found.union(*map(descendants, found))


OPS = {each.__name__ for each in descendants(Op) if "pymc_asymptotics" not in each.__module__}
OWN_OPS = {each.__name__ for each in descendants(Op)} - OPS
FAMILIES = {
    each.__name__.removesuffix("RV").lstrip("_")
    for each in descendants(Op)
    if issubclass(each, MeasurableOp)
} | ({"DimCensored"} if pm.__version__.startswith("6.4") else set())  # it came with 6.5


def strings(tree):
    constants = (node.value for node in ast.walk(tree) if isinstance(node, ast.Constant))
    return {x for x in constants if isinstance(x, str) and re.fullmatch(r"[A-Z]\w+", x)}


def trees(*folders):
    paths = (path for folder in folders for path in (PACKAGE / folder).rglob("*.py"))
    return {str(path.relative_to(PACKAGE)): ast.parse(path.read_text()) for path in paths}


@pytest.mark.parametrize("table", [name for name in vars(families) if name.isupper()])
def test_the_tables_of_families_and_transforms(table):
    names = getattr(families, table)
    transforms = {getattr(each, "name", None) for each in descendants(Transform)}
    known = transforms if table in TRANSFORMS else FAMILIES
    assert ({names} if isinstance(names, str) else set(names)) <= known


def test_names_compared_with_a_family():
    found = {
        (path, name)
        for path, tree in trees("").items()
        for node in ast.walk(tree)
        if isinstance(node, ast.Compare) and re.search(r"\bfamily\b", ast.unparse(node))
        for name in strings(node)
    }
    assert ("model/latents.py", "Flat") in found
    # A name may stand for all the families that contain it.
    assert not {pair for pair in found if not any(pair[1] in family for family in FAMILIES)}


def test_every_class_name_in_the_code_that_reads_graphs():
    """This covers the tables in `compat`, the rules and the scalar functions."""
    transforms = {each.__name__ for each in descendants(Transform)}
    known = OPS | OWN_OPS | FAMILIES | transforms | {"NUMBA", "FAST_COMPILE", "RV"}
    found = {
        (path, name)
        for path, tree in trees("graph", "model").items()
        if path != "model/bambi.py"
        for name in strings(tree)
    }
    assert ("graph/evaluate/rules/shapes.py", "ViewOp") in found
    assert not {pair for pair in found if pair[1] not in known}
