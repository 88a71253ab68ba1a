"""A posterior in a saved file, with or without its data."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from bayesmix.bayes.convergence import Mixing
from bayesmix.bayes.posterior import Posterior
from bayesmix.bayes.sampling import as_trace, posterior_group
from bayesmix.bayes.target import Target, target_of
from bayesmix.data.fingerprint import fingerprint
from bayesmix.data.table import Table
from bayesmix.estimators.summary import Summary
from bayesmix.io.saving.record import Record, checked
from bayesmix.runtime.arrays import Floats

_NO_DATA = "This posterior was saved without its data. Pass X=, or attach them with load(path, X=X)."


class _Absent:
    """Stands for rows that were not saved, and says so to whatever reads them."""

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else ValueError(_NO_DATA)


class DetachedPosterior(Posterior):
    """A posterior that was loaded without its data. Methods that need them take `X`."""

    _checksums: tuple[int, int]

    def with_data(self, X: Any, sample_weight: Any = None) -> Posterior:
        """The whole posterior again, given the rows and the weights that it was sampled on."""
        if X is None:
            raise ValueError(_NO_DATA)
        target = target_of(
            self.fit, X, self.prior, 1 if sample_weight is None else sample_weight, refit=False
        )
        values, weights = _checksums(target)
        if values != self._checksums[0]:
            raise ValueError(
                "X differs from the data that this posterior was sampled on. Give the same rows in the same "
                "order; predict_proba takes any others."
            )
        if weights != self._checksums[1]:
            raise ValueError("This posterior was sampled with other row weights. Pass them as sample_weight.")
        trace = _new_trace(target, self._draws, self.trace)
        return Posterior(target, self._draws, trace, self.mixing, self.notes)

    def _features(self, X: Any) -> Table:
        if X is None:
            raise ValueError(_NO_DATA)
        return super()._features(X)

    def predict_proba(self, X: Any = None) -> Floats:
        """The membership of the rows of `X`, (n, K)."""
        return self._mean_membership(X)

    def loo(self, X: Any = None, sample_weight: Any = None) -> Any:
        """As `Posterior.loo`, given the data that it was sampled on."""
        return self.with_data(X, sample_weight).loo()

    def summary(self, prob: float = 0.9, X: Any = None, sample_weight: Any = None) -> Summary:
        """As `Posterior.summary`, given the data that it was sampled on."""
        return self.with_data(X, sample_weight).summary(prob)


def _checksums(target: Target) -> tuple[int, int]:
    values, weights = (
        fingerprint(np.nan_to_num(part, nan=np.inf) + 0.0)
        for part in (target.rows.values, target.rows.weights)
    )
    return values, weights


def _new_trace(target: Target, draws: Floats, saved: xr.DataTree) -> xr.DataTree:
    sizes = saved["posterior"].sizes
    statistics = saved["sample_stats"].data_vars if "sample_stats" in saved else {}
    found = draws.reshape(sizes["chain"], sizes["draw"], *draws.shape[1:])
    trace = as_trace(target, found, {str(name): values.to_numpy() for name, values in statistics.items()})
    trace["posterior"].attrs.update(saved["posterior"].attrs)
    return trace


def write_posterior(posterior: Posterior, data: bool) -> dict[str, xr.Dataset]:
    """The groups beside that of the fit. The rows' log-likelihoods are computed again on loading."""
    target, record, mixing = posterior._target, Record(), posterior.mixing
    detached = isinstance(posterior, DetachedPosterior)
    if data and detached:
        raise ValueError(_NO_DATA)
    values, weights = posterior._checksums if detached else _checksums(target)
    record.facts.update(values_checksum=values, weights_checksum=weights)
    record.facts.update(rhat=mixing.rhat, rhat_at=mixing.rhat_at, ess=mixing.ess, ess_at=mixing.ess_at)
    record.put_json("notes", posterior.notes)
    record.put_prior("prior", posterior.prior, target.specification.distribution.priors)
    if target.specification.missing:
        record.facts["incomplete"] = 1
    if data:
        record.put("row feature", values=target.rows.values)
        record.put("row", row_weights=target.rows.weights)
        if target.table.index is not None:
            record.put_labels("row", "row_names", target.table.index)
    groups = {
        name: posterior.trace[name].to_dataset()
        for name in ("posterior", "sample_stats")
        if name in posterior.trace
    }
    sizes = groups["posterior"].sizes
    if sizes["chain"] * sizes["draw"] != posterior.n_draws:
        raise ValueError("The posterior's trace was changed in place. Save it with trace.to_netcdf instead.")
    # Quantities that a user has added may hold the data.
    groups["posterior"] = groups["posterior"][list(target.specification.dims)]
    return groups | {"sampling": record.dataset}


def read_posterior(groups: dict[str, xr.Dataset], fit: Any) -> Posterior:
    record, sampled = Record(groups["sampling"]), Record(groups["posterior"])
    facts = record.facts
    # The prior is whole, so any rows can stand in for the data.
    rows = fit.sample(2, 0)[0]
    rows[-1] *= np.nan if "incomplete" in facts else 1
    target = target_of(
        fit,
        Table(rows),
        record.get_prior("prior", fit.result_.specification.distribution.priors),
        1,
        refit=False,
    )
    if (
        "variances" in target.specification.dims and "variances" not in sampled
    ):  # Format 1 held whole matrices.
        matrices = sampled.get("chain draw component feature feature_bis", "covariances")
        sampled.put("chain draw component feature", variances=matrices.diagonal(0, -2, -1))
    variables = {
        name: sampled.get(" ".join(("chain", "draw", *dims)), name)
        for name, dims in target.specification.dims.items()
    }
    draws = target.specification.pack(variables)
    if draws.shape[2:] != target.start.shape:
        raise ValueError("its draws do not match its fit")
    whole = posterior_group(target, checked(draws)).assign_attrs(groups["posterior"].attrs)
    groups, draws = groups | {"posterior": whole}, draws.reshape(-1, *target.start.shape)
    trace = xr.DataTree.from_dict(
        {name: groups[name] for name in ("posterior", "sample_stats") if name in groups}
    )
    mixing = Mixing(float(facts["rhat"]), str(facts["rhat_at"]), float(facts["ess"]), str(facts["ess_at"]))
    absent: Any = _Absent()
    posterior = DetachedPosterior(
        replace(target, table=absent, rows=absent),
        checked(draws),
        trace,
        mixing,
        tuple(record.get_json("notes")),
    )
    posterior._checksums = int(facts["values_checksum"]), int(facts["weights_checksum"])
    if "values" not in record:
        return posterior
    names = record.get_labels("row", "row_names") if "row_names" in record else None
    columns = (
        None if fit.training_.columns is None else tuple(fit.training_.columns[j] for j in fit.training_.used)
    )
    table = Table(record.get("row feature", "values"), columns, names)
    return posterior.with_data(table, record.get("row", "row_weights"))
