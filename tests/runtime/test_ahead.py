"""Child processes that compile beside their parent, seen from scripts without a ``__main__`` guard."""

import os
import subprocess
import sys

import psutil
import pytest

from bayesmix import rehearsals
from bayesmix.cli import main
from bayesmix.runtime import cache

KERNELS = """
from bayesmix.runtime.compiled import kernel
@kernel
def first(): return 1
@kernel
def second(): return 2
"""
SCRIPT = """
import sys
from bayesmix.runtime import ahead
from kernels import first, second
ahead.thread_count = lambda: 2
print("ran", file=open("runs.txt", "a"), flush=True)
with ahead.compiling_ahead(lambda: [{job}]):
    first()
"""


@pytest.fixture
def start(tmp_path):
    def start(job, then):
        (tmp_path / "kernels.py").write_text(KERNELS)
        (tmp_path / "script.py").write_text(SCRIPT.format(job=job) + then)
        variables = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        return subprocess.Popen([sys.executable, "script.py"], cwd=tmp_path, env=variables, **pipes)

    return start


def test_a_child_fills_the_cache_and_a_warm_run_starts_none(start, tmp_path):
    for statuses in "[0]", "[]":
        with start("('kernels:second',)", "print([child.wait() for child in ahead._children])") as parent:
            assert parent.communicate()[0].strip() == statuses
        assert list(tmp_path.glob("cache/*/kernels.second-*.nbc"))
    assert (tmp_path / "runs.txt").read_text().split() == ["ran"] * 2


@pytest.mark.parametrize("killed", [False, True])
def test_no_child_outlives_its_parent(start, killed):
    with start("('time:sleep', 600)", "print(ahead._children[0].pid, flush=True); input()") as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill() if killed else parent.communicate("\n")
    for _ in range(600):
        if psutil.wait_procs([child], 0.1)[0] or child.status() == psutil.STATUS_ZOMBIE:
            return
    pytest.fail("The child is still running.")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_rehearsed_draw_is_the_one_that_the_sampler_calls():
    from numba import typeof

    import bayesmix as bm
    from bayesmix.bayes.gibbs import draw_parameters

    rehearsals.starts()
    rehearsals.mixture("gaussian", 3, False)
    before = set(draw_parameters._compiled)
    rehearsals.draws(typeof(bm.GaussianMixture(1).fit(rehearsals._rows()).result_.specification.model))
    assert set(draw_parameters._compiled) == before


@pytest.mark.slow
def test_the_command_compiles_what_a_fresh_process_needs(capsys):
    assert main(["compile"]) == 0
    assert str(cache.writable_folder()) in capsys.readouterr().out
    code = (
        "import bayesmix as bm; from sklearn.datasets import load_iris; X = load_iris().data; "
        "bm.Clustering().fit(X); X[::7, 0] = None; fit = bm.GaussianMixture(2, noise=True).fit(X); "
        "bm.sample_posterior(fit, X).summary()"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "compiling" not in done.stderr
