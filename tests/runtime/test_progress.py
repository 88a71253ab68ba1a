"""Progress shows where somebody is watching, and leaves no bar behind."""

import io
import re
import sys

import nbformat
import pytest
from nbclient import NotebookClient

from bayesmix.runtime.progress import progress

WORK = """
import threading
from bayesmix.runtime.progress import progress

print("before")
with progress("Quick", 4) as bar:
    bar.update()
with progress("Working", 4) as bar:
    bar.start_t = bar.last_print_t = bar.start_t - 3
    worker = threading.Thread(target=bar.update)
    worker.start()
    worker.join()
"""


@pytest.mark.parametrize("terminal", [True, False])
def test_a_terminal_gets_a_bar_and_a_log_gets_nothing(monkeypatch, terminal):
    stream = io.StringIO()
    stream.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setattr("tqdm.std.time", iter(range(0, 300, 3)).__next__)
    with progress("Working", 4) as bar:
        bar.update()
    assert "1/4" in stream.getvalue() if terminal else stream.getvalue() == ""


def test_a_notebook_shows_a_bar_and_saves_one_line_in_its_place():
    shown = []

    class Watching(NotebookClient):
        def process_message(self, msg, cell, cell_index):
            if "display_data" in msg["msg_type"]:
                shown.append(msg["content"]["data"]["text/plain"])
            return super().process_message(msg, cell, cell_index)

    cell = nbformat.v4.new_code_cell(WORK)
    Watching(nbformat.v4.new_notebook(cells=[cell])).execute()
    assert [("Working" in text, "1/4" in text) for text in shown] == [(True, True), (True, False)]
    before, finished = (output.get("text") or output.data["text/plain"] for output in cell.outputs)
    assert before == "before\n"
    assert re.fullmatch(r"Working took \d+ s\.", finished)
