import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from bayesmix.runtime import lanes
from bayesmix.runtime.compiled import inner, kernel
from bayesmix.runtime.products import cross_products
from bayesmix.runtime.threads import check_cancelled, parallel_map, thread_count


def test_vector_exp_and_log_agree_with_numpy():
    import numba

    @numba.njit
    def apply(x, out):
        for at in range(0, x.shape[1], lanes.LANES):
            lanes.store(lanes.exp(lanes.load(x, 0, at)), out, 0, at)
            lanes.store(lanes.log(lanes.load(x, 1, at)), out, 1, at)

    random = np.random.default_rng(0)
    x = np.stack([random.uniform(-299, 700, 4096), np.exp(random.uniform(-700, 700, 4096))])
    x[:, :3] = [[0, -301, -np.inf], [1, 2, 1 + 1e-12]]
    apply(x, out := np.empty_like(x))
    assert out[0, :3].tolist() == [1, 0, 0]
    np.testing.assert_allclose(out[0, 3:], np.exp(x[0, 3:]), rtol=1e-13)
    np.testing.assert_allclose(out[1], np.log(x[1]), rtol=1e-15)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_scratch_memory_is_freed_on_every_way_out():
    import numba

    from bayesmix.runtime.scratch import scratch

    @inner
    def touch(size, early):
        for turn in range(2):
            memory = scratch((size,))
            for at in range(0, size, 512):
                memory[at] = at
            if early:
                return memory[512 * turn]
        return memory[size // 1024 * 512]

    def pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    call = numba.njit(lambda size, early: touch(size, early))
    call(1024, True)
    before = pages()
    for turn in range(200):
        call(2**18, turn % 2 == 0)
    assert pages() - before < 5000  # A leak would take 100,000.


def test_a_fit_loads_no_heavy_library():
    code = (
        "import sys, numpy as np, bayesmix as bm;"
        "bm.GaussianMixture(2).fit(np.random.default_rng(0).random((50, 2)));"
        "print([m for m in ('pymc', 'arviz', 'matplotlib', 'dask', 'pandas') if m in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_an_interrupt_stops_the_other_threads(monkeypatch):
    monkeypatch.setattr("bayesmix.runtime.threads.thread_count", lambda: 2)
    started, finished = threading.Event(), []

    def task(_):
        if threading.current_thread() is threading.main_thread():
            started.wait(10)
            raise KeyboardInterrupt
        started.set()
        for _ in range(1000):
            check_cancelled()
            time.sleep(0.01)
        finished.append(True)

    with pytest.raises(KeyboardInterrupt):
        parallel_map(task, range(4))
    assert started.is_set()
    assert not finished


def test_threadpoolctl_limits_the_threads():
    def threads():
        return set(parallel_map(lambda _: time.sleep(0.01) or threading.get_ident(), range(8)))

    thread_count()
    with threadpool_limits(1):
        assert threads() == {threading.get_ident()}
    assert len(threads()) == min(thread_count(), 8)


@kernel
def _products(left, right, centres, size, out):
    cross_products(left, right, centres, size, out)


@pytest.mark.parametrize("size", [1, 37, 96])
def test_cross_products_agree_with_numpy_in_blocks_of_every_shape(size):
    random = np.random.default_rng(size)
    for height, width in np.ndindex(9, 7):
        left, right = random.normal(size=(height + 1, 96)), random.normal(1e6, 1, (width + 1, 96))
        left[:, size:] = 0.0
        centres, out = right.mean(axis=1), np.full((height + 2, width + 2), np.nan)
        _products(left, right, centres, size, out)
        np.testing.assert_allclose(out[:-1, :-1], left @ (right.T - centres), atol=1e-12)
        assert np.isnan(out[-1]).all()
        assert np.isnan(out[:, -1]).all()
