"""The kernel cache and the calls between compiled functions, each seen from fresh processes."""

import os
import subprocess
import sys

import pytest

from bayesmix.runtime.compiler import require_hooks

HEADER = "from bayesmix.runtime.compiled import inlined, inner, kernel\n"


@pytest.fixture
def run(tmp_path):
    """Print f() of a module outside the package. Gives the output, and whether anything was compiled."""
    (tmp_path / "caller.py").write_text(HEADER + "from callee import g\n@kernel\ndef f(): return g() + 1")

    def run(callee, **variables):
        (tmp_path / "callee.py").write_text(HEADER + callee)
        command = [sys.executable, "-B", "-c", "from caller import f; print(f())"]
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")} | variables
        done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        return done.stdout.strip() or done.stderr.splitlines()[-1], "compiling" in done.stderr

    return run


@pytest.mark.parametrize("kind", ["inner", "inlined"])
def test_a_change_to_a_callee_or_its_constant_reaches_a_cached_caller(run, kind):
    found = [run(f"C = {value}\n@{kind}\ndef g(): return C") for value in (1, 1, 2, 2.5)]
    assert found == [("2", True), ("2", False), ("3", True), ("3.5", True)]


@pytest.mark.parametrize("kept", [0, 0.5])
def test_damaged_files_are_compiled_again(run, tmp_path, kept):
    run(callee := "@inner\ndef g(): return 1")
    for path in tmp_path.glob("cache/*/*.nbc"):
        path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    assert [run(callee), run(callee)] == [("2", True), ("2", False)]


def test_entries_that_cannot_be_written_are_compiled_each_time(run, tmp_path):
    run(callee := "@inner\ndef g(): return 1")
    for path in tmp_path.glob("cache/*/*.nbc"):
        path.unlink()
        path.mkdir()
    assert [run(callee), run(callee)] == [("2", True)] * 2


def test_kernels_run_without_any_folder_for_the_cache(run, tmp_path):
    assert run("@inner\ndef g(): return 1", NUMBA_CACHE_DIR=str(tmp_path / "caller.py")) == ("2", True)


def test_the_switch_for_bounds_checks_covers_a_load_whose_last_lane_is_outside(run):
    callee = (
        "from bayesmix.runtime.lanes import LANES, load, total\n"
        "from bayesmix.runtime.scratch import scratch\n"
        "@inner\ndef g(): return int(total(load(scratch((2, LANES)), 0, 1)) > 0) * 0"
    )
    assert run(callee, NUMBA_BOUNDSCHECK="0")[0] == "1"
    assert run(callee, NUMBA_BOUNDSCHECK="1")[0].startswith("IndexError")


def test_a_hook_that_numba_has_lost_fails_loudly():
    with pytest.raises(ImportError, match="post_lower"):
        require_hooks(object, "post_lower")
