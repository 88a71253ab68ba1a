"""Fits on a real cluster of worker processes, against the same rows in memory."""

import gc
import os
import signal

import dask
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from sklearn.base import clone

import bayesmix as bm
from bayesmix.cli import main
from tests.estimators.test_dask import LABELS, X, as_frame, assert_same_fit, in_blocks, with_gaps

WEIGHTS = np.random.default_rng(0).integers(0, 4, len(X)) * 0.75
START = {"init": LABELS, "tol": 0, "max_iter": 8}


@pytest.fixture(scope="module")
def client():
    # Without a dashboard the scheduler still serves its health over HTTP, so that is on localhost too.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=scheduler,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def tasks_done(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


@pytest.mark.parametrize("options", [{"family": ["VVV", "EEI"]}, {"family": "VEV", "noise": True}])
@pytest.mark.parametrize("wrap", [in_blocks, lambda values: as_frame(pd.DataFrame(values))])
def test_a_gaussian_fit_equals_that_in_memory(client, wrap, options):
    values, before = with_gaps(X), tasks_done(client)
    theirs = bm.GaussianMixture(**options, **START).fit(wrap(values).compute(), sample_weight=WEIGHTS)
    ours = bm.GaussianMixture(**options, **START).fit(
        wrap(values), sample_weight=in_blocks(WEIGHTS, (5, 1895))
    )
    assert_same_fit(ours, theirs, ["weights_", "means_", "covariances_", "log_likelihood_", "membership_"])
    np.testing.assert_allclose(ours.impute(wrap(values)).compute(), theirs.impute(values), atol=1e-9)
    assert str(ours.summary()) == str(theirs.summary())
    assert sum(tasks_done(client).values()) > sum(before.values())


def test_a_beta_fit_and_k_means_equal_those_in_memory(client):
    values = with_gaps(1 / (1 + np.exp(-X / 3)))
    theirs, ours = (
        bm.BetaMixture(**START).fit(v, sample_weight=WEIGHTS) for v in (values, in_blocks(values))
    )
    assert_same_fit(ours, theirs, ["alpha_", "beta_", "log_likelihood_", "loo_membership_"])
    theirs, ours = (bm.KMeans(3, init=X[:3]).fit(v, sample_weight=WEIGHTS) for v in (X, in_blocks(X)))
    assert_same_fit(ours, theirs, ["cluster_centers_", "cluster_sizes_", "inertia_"])


def test_lazy_results_keep_persisted_rows_and_a_model_is_saved_beside_a_client(client, tmp_path):
    fit = bm.GaussianMixture(3, family="VVV").fit((in_blocks(X) + 1).persist())
    gc.collect()
    bm.save(fit, tmp_path / "model.nc")
    np.testing.assert_array_equal(fit.labels_, bm.load(tmp_path / "model.nc").predict(X + 1))


def test_the_command_works_on_the_scheduler_that_it_is_given(client, tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    (folder := tmp_path / "in").mkdir()
    frame[:500].to_parquet(folder / "0.parquet")
    frame[500:].to_parquet(folder / "1.parquet")
    theirs, before = bm.GaussianMixture(3, family="VVV").fit(frame), tasks_done(client)
    arguments = ["--scheduler", client.scheduler.address, "-k", "3", "--family", "VVV", "--no-plots"]
    # The command must make its own client: under this setting the fixture's would do nothing.
    with dask.config.set(scheduler="synchronous"):
        assert main(["fit", str(folder), "--out", str(tmp_path / "out"), *arguments]) == 0
    assert sum(tasks_done(client).values()) > sum(before.values())
    written = pd.read_parquet(tmp_path / "out" / "membership.parquet")
    np.testing.assert_allclose(written[["p0", "p1", "p2"]], theirs.membership_, atol=1e-9)


def test_a_worker_killed_during_the_fit_changes_nothing(client, tmp_path):
    def fatal(block):
        """The worker that makes the tenth reading of the largest block dies in it."""
        if len(block) == 950:
            with open(tmp_path / "readings", "ab", buffering=0) as log:
                log.write(b".")
                if log.tell() == 10:
                    os.kill(os.getpid(), signal.SIGKILL)
        return block

    held, model = (
        in_blocks(with_gaps(X)).persist(),
        bm.GaussianMixture(family="VVV", **START | {"max_iter": 14}),
    )
    calm, before = clone(model).fit(held, sample_weight=WEIGHTS), set(client.run(os.getpid).values())
    shaken = model.fit(held.map_blocks(fatal, meta=X[:0]), sample_weight=WEIGHTS)
    assert (tmp_path / "readings").stat().st_size > 14
    assert len(before - set(client.run(os.getpid).values())) == 1
    for name in "weights_", "means_", "covariances_", "log_likelihood_", "membership_":
        np.testing.assert_array_equal(getattr(shaken, name), getattr(calm, name))
