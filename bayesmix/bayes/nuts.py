"""The posterior by NUTS, on the PyMC model."""

from typing import Any

import nutpie

from bayesmix.bayes.pymc_model import build_model
from bayesmix.bayes.target import Target
from bayesmix.runtime.arrays import Floats
from bayesmix.runtime.progress import progress
from bayesmix.runtime.threads import thread_count


def sample_nuts(
    target: Target, chains: int, draws: int, tune: int, thin: int, seed: int
) -> tuple[Floats, dict[str, Any]]:
    """(chains, draws, ...) parameters, and the sampler's statistics for each draw."""
    tune = max(tune, 1)
    with progress("Sampling", chains * (tune + draws * thin), "draws") as bar:
        compiled = nutpie.compile_pymc_model(build_model(target), freeze_model=True)
        trace = nutpie.sample(
            compiled,
            draws=draws * thin,
            tune=tune,
            chains=chains,
            cores=min(chains, thread_count()),
            seed=seed,
            save_warmup=False,
            target_accept=0.9,
            progress_bar=False,
            progress_callback=lambda states: bar.update(
                sum(state.finished_draws for state in states) - bar.n
            ),
        )
    if "posterior" not in trace or trace["posterior"]["weights"].count() < chains * draws * thin * len(
        target.start
    ):
        raise KeyboardInterrupt  # nutpie answers Ctrl-C by returning what it has.
    variables = {name: trace["posterior"][name].to_numpy()[:, ::thin] for name in target.dims}
    statistics = {
        name: trace["sample_stats"][name].to_numpy()[:, ::thin] for name in ("energy", "depth", "n_steps")
    }
    statistics["diverging"] = (
        trace["sample_stats"]["diverging"].to_numpy().reshape(chains, draws, thin).any(axis=2)
    )
    return target.parameters(variables), statistics
