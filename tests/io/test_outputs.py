from pathlib import Path

import pytest

from bayesmix.io.outputs import output_folder


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir()}


def write(folder, text, names=("a", "b"), **options):
    with output_folder(folder, ["a", "b"], **options) as scratch:
        for name in names:
            (scratch / name).write_text(text)


def test_earlier_results_are_refused_before_the_work(tmp_path):
    write(tmp_path, "old")
    with pytest.raises(FileExistsError, match="--overwrite"), output_folder(tmp_path, ["a"]):
        pytest.fail("the work started")
    assert contents(tmp_path) == {"a": "old", "b": "old"}


def test_overwriting_removes_stale_results_and_nothing_else(tmp_path):
    write(tmp_path, "old", ["a", "b", "notes"])
    write(tmp_path, "new", ["a"], overwrite=True)
    assert contents(tmp_path) == {"a": "new", "notes": "old"}


def test_the_input_is_never_replaced(tmp_path):
    (tmp_path / "a").write_text("input")
    (tmp_path / "link").symlink_to(tmp_path / "a")
    with pytest.raises(FileExistsError, match="the input"):
        write(tmp_path, "new", inputs=[tmp_path / "link"], overwrite=True)
    assert (tmp_path / "a").read_text() == "input"


def test_a_result_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(FileExistsError), output_folder(tmp_path, ["a"]):
        write(tmp_path, "other run")
    assert contents(tmp_path) == {"a": "other run", "b": "other run"}


def test_an_interrupt_leaves_not_even_the_folder(tmp_path):
    def work():
        with output_folder(tmp_path / "x" / "y", ["a"]) as scratch:
            (scratch / "a").write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        work()
    assert contents(tmp_path) == {}


@pytest.mark.parametrize("step", range(4))
def test_an_interrupt_between_moves_restores_the_earlier_results(tmp_path, monkeypatch, step):
    write(tmp_path, "old")
    calls, replace = iter(range(99)), Path.replace

    def interrupted(source, target):
        replace(source, target)
        if next(calls) == step:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", interrupted)
    with pytest.raises(KeyboardInterrupt):
        write(tmp_path, "new", overwrite=True)
    assert contents(tmp_path) == {"a": "old", "b": "old"}
