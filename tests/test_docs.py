"""Every Python and shell block of the README and the manual runs, in order within its page."""

import os
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import bayesmix as bm

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore:More than 20 figures")
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(p.read_text())], ids=lambda p: p.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "page"}
    for language, code in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        else:
            done = subprocess.run(["bash", "-ec", code], capture_output=True, text=True)
            assert done.returncode == 0, done.stderr
    plt.close("all")


@pytest.mark.parametrize("page", [*PAGES, ROOT / "models/README.md"], ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("module", [bm, bm.plots, bm.bayes], ids=lambda module: module.__name__)
def test_every_public_name_reaches_the_reference(module):
    assert f".. automodule:: {module.__name__}\n" in (ROOT / "docs/reference.rst").read_text()
    # Sphinx silently passes over a name without a docstring.
    assert [name for name in module.__all__ if not getattr(module, name).__doc__] == []
