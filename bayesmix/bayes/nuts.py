"""The posterior by NUTS, on the PyMC model."""

from typing import Any

import nutpie

from bayesmix.bayes.pymc_model import build_model
from bayesmix.bayes.target import Target
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.threads import thread_count

# What PyMC's graph and the integrator add to the pass in each gradient, in multiplications.
_STEP_WORK = 2e5


class Runs:
    """Runs of NUTS on one compiled model. Each tunes afresh."""

    MARGIN = 2  # Less than that of the Gibbs chains, since another run costs more.
    least_sweeps = 0

    def __init__(self, target: Target, n_chains: int, tune: int, seed: int) -> None:
        self._target, self._n_chains, self._tune, self._seed = target, n_chains, max(tune, 1), seed
        model, fitted = build_model(target), target.specification.clusters(target.start)
        start = {free.name: fitted[free.name] for free in model.free_RVs if free.name in fitted}
        self._compiled = nutpie.compile_pymc_model(model, freeze_model=True, initial_points=start)
        self.statistics: dict[str, Any] = {}  # The sampler's, for each draw of the last run.

    @property
    def draw_work(self) -> float:
        """The multiplications that a draw took in the last run."""
        target = self._target
        gradient = target.rows.work(target.model, len(target.start)) + _STEP_WORK
        return float(self.statistics["n_steps"].mean() * gradient)

    def advance(self, draws: int, thin: int, bar: Any) -> Floats:
        """(chains, draws, ...) parameters, each `thin` trajectories after the one before."""
        target, chains, before = self._target, self._n_chains, bar.n
        bar.total += chains * self._tune
        trace = nutpie.sample(
            self._compiled,
            draws=draws * thin,
            tune=self._tune,
            chains=chains,
            cores=min(chains, thread_count()),
            seed=self._seed,
            save_warmup=False,
            target_accept=0.9,
            progress_bar=False,
            progress_callback=lambda states: bar.update(
                before + sum(state.finished_draws for state in states) - bar.n
            ),
        )
        expected = chains * draws * thin * len(target.start)
        if "posterior" not in trace or trace["posterior"]["weights"].count() < expected:
            raise KeyboardInterrupt  # nutpie answers Ctrl-C by returning what it has.
        found = trace["sample_stats"]
        self.statistics = {name: found[name].to_numpy()[:, ::thin] for name in ("energy", "depth", "n_steps")}
        self.statistics["diverging"] = found["diverging"].to_numpy().reshape(chains, draws, thin).any(axis=2)
        return target.specification.pack(
            {name: trace["posterior"][name].to_numpy()[:, ::thin] for name in target.specification.dims}
        )
