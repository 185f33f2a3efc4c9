"""The Python blocks of the README and the manual, each page as one script; and the docstrings.

The notebooks are run by the documentation build.
"""

import doctest
import inspect
import pkgutil
import re
from pathlib import Path
from typing import get_args

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import pytest

import pymc_asymptotics as pma
from pymc_asymptotics.findings import Kind

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def blocks(page):
    """Each block, padded so that a traceback gives its lines in the page."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, each.start(1)) + each[1] for each in BLOCK.finditer(text)]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    namespace = {"__name__": "__main__"}
    try:
        for block in blocks(page):
            exec(compile(block, page, "exec"), namespace)
    finally:
        plt.close("all")


def test_every_page_is_in_the_contents():
    index = (ROOT / "docs" / "index.md").read_text(encoding="utf-8").split()
    assert {page.stem for page in PAGES[1:]} - {"index"} <= set(index)


@pytest.mark.parametrize("name", [n for n in pma.__all__ if inspect.isfunction(getattr(pma, n))])
def test_docstring_example(name):
    text, names = getattr(pma, name).__doc__, {"np": np, "pm": pm, "pma": pma}
    example = doctest.DocTestParser().get_doctest(text, names, name, None, 0)
    failed, attempted = doctest.DocTestRunner(verbose=False).run(example)
    assert attempted and not failed


def test_thresholds_are_those_of_the_source():
    text = (ROOT / "docs" / "methods.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([a-z_.]+)\.([A-Z_]+)` \| (\S+) \|", text, re.MULTILINE)
    stated = {f"{module}:{name}": float(x.replace(",", "")) for module, name, x in rows}
    assert stated
    assert stated == {name: pkgutil.resolve_name(f"pymc_asymptotics.{name}") for name in stated}


def test_every_kind_of_finding_is_explained():
    text = (ROOT / "docs" / "diagnosis.md").read_text(encoding="utf-8")
    assert [kind for kind in get_args(Kind.__value__) if f"| `{kind}` |" not in text] == []
