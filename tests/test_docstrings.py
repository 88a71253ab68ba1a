"""Every example in a docstring runs, and every public name is documented in numpydoc's form."""

import doctest
import importlib
import inspect
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpydoc.validate import validate

import bayesmix as bm

PACKAGE = Path(bm.__file__).parent
PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (bm, bm.plots, bm.bayes)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
# The codes are those of numpydoc.validate.ERROR_MSGS.
SECTIONS = {"GL06", "GL07", "GL08", "SS01", "SS06"}
PARAMETERS = {"PR01", "PR02", "PR03", "PR04", "PR07", "PR10"}
RETURNS = {"RT01", "RT03"}
EXAMPLES = {"EX01"}
# The other methods of a Distribution are hooks for the built-in ones, and need only a summary.
WRITTEN_BY_USERS = {"log_density", "statistics", "maximize", "sample", "in_support"}
WRITTEN_BY_USERS |= {"default_prior", "log_prior", "draw", "declare", "cell_distribution"}


def examples():
    """All see `np` and `bm`. Those of internal names, which no user will paste, see their module too."""
    homes = {f"{found.__module__}.{found.__name__}" for found in PUBLIC.values()}
    for path in sorted(PACKAGE.rglob("*.py")):
        if ">>>" in path.read_text(encoding="utf-8"):
            name = ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")
            for test in doctest.DocTestFinder().find(importlib.import_module(name)):
                is_public = homes & {test.name, test.name.rpartition(".")[0]}
                test.globs = ({"__name__": "example"} if is_public else test.globs) | {"np": np, "bm": bm}
                if test.examples:
                    yield test


@pytest.mark.parametrize("example", list(examples()), ids=lambda example: example.name)
def test_an_example_gives_what_it_shows(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.NORMALIZE_WHITESPACE)
    failed = runner.run(example).failed  # It prints the differences.
    plt.close("all")
    assert not failed


def faults(name, checks):
    return [f"{name}: {message}" for code, message in validate(name)["errors"] if code in checks]


def methods(cls):
    """The public methods that the package wrote, and not scikit-learn."""
    return [
        name
        for name, method in inspect.getmembers(cls, inspect.isroutine)
        if not name.startswith("_") and (getattr(method, "__module__", None) or "").startswith("bayesmix")
    ]


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_documents_its_parameters_and_result_with_an_example(name):
    found = faults(name, SECTIONS | PARAMETERS | RETURNS | EXAMPLES)
    for method in methods(PUBLIC[name]):
        is_hook = PUBLIC[name] is bm.Distribution and method not in WRITTEN_BY_USERS
        found += faults(f"{name}.{method}", SECTIONS if is_hook else SECTIONS | PARAMETERS | RETURNS)
    assert not found, "\n".join(found)
