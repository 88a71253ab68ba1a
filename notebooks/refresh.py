"""Run notebooks and save them with fresh outputs: all of them, or those given as arguments."""

import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient

# These lines describe the machine and its cache, not the analysis.
INCIDENTAL = re.compile(r"^(bayesmix: compiling.*|.* took \d+ s\.)$\n?", re.MULTILINE)


def executed(notebook, folder):
    """Run a notebook in `folder`, and keep only the outputs that any machine would give."""
    for cell in notebook.cells:
        cell.metadata = {}
    variables = {name: value for name, value in os.environ.items() if name != "MPLBACKEND"}
    client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
    client.execute(cwd=folder, env=variables | {"IPYTHONDIR": str(folder)})
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if not is_incidental(output)]
    return notebook


def is_incidental(output):
    text = output.get("text") or output.get("data", {}).get("text/plain", "")
    return bool(text) and not INCIDENTAL.sub("", text)


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb"))):
        print(path.name, flush=True)
        with TemporaryDirectory() as folder:
            notebook = executed(nbformat.read(path, 4), folder)
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        if complaints := [output.text for output in outputs if output.get("name") == "stderr"]:
            sys.exit(f"{path.name} was not saved, because it wrote to stderr:\n{''.join(complaints)}")
        nbformat.write(notebook, path)
