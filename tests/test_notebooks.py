"""The notebooks run in a Jupyter kernel, and are saved small and clean."""

import re
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest

from notebooks.refresh import executed, is_incidental

FOLDER = Path(__file__).parents[1] / "notebooks"
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def text(notebook, stream):
    return "".join(output.text for output in outputs(notebook) if output.get("name") == stream)


def count_pictures(notebook):
    return sum(kind.startswith("image/") for output in outputs(notebook) for kind in output.get("data", ()))


@each_notebook
def test_a_notebook_runs_quietly_and_draws_its_pictures(path, tmp_path):
    saved, fresh = nbformat.read(path, 4), executed(nbformat.read(path, 4), tmp_path)
    assert text(fresh, "stderr") == ""
    assert count_pictures(fresh) == count_pictures(saved) > 0


@each_notebook
def test_a_notebook_is_saved_small_and_clean(path):
    notebook = nbformat.read(path, 4)
    counts = [cell.execution_count for cell in notebook.cells if cell.cell_type == "code"]
    assert counts == list(range(1, len(counts) + 1))
    assert path.stat().st_size < 420_000
    assert text(notebook, "stderr") == ""
    assert not any(cell.metadata for cell in notebook.cells)
    assert not any(map(is_incidental, outputs(notebook)))
    assert not re.search(r"/(tmp|home|work|Users)/\w+/", path.read_text(encoding="utf-8"))
    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert [link for link in re.findall(r"]\((.*?)\)", prose) if not (FOLDER / link).exists()] == []


def test_one_line_points_the_methylation_notebook_at_another_file(tmp_path):
    random = np.random.default_rng(0)
    means = random.uniform(0.2, 0.8, (60, 2)).repeat(12, axis=1)
    betas = pd.DataFrame(random.beta(30 * means, 30 * (1 - means)), [f"cg{j:08}" for j in range(60)])
    betas.add_prefix("patient").to_csv(tmp_path / "mine.tsv.gz", sep="\t")
    notebook = nbformat.read(FOLDER / "4-methylation.ipynb", 4)
    next(
        cell for cell in notebook.cells if cell.cell_type == "code"
    ).source = 'BETAS, SHEET = "mine.tsv.gz", None'
    assert "24 samples, 60 probes" in text(executed(notebook, tmp_path), "stdout")
