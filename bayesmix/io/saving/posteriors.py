"""A posterior in a saved file, with or without its data."""

from dataclasses import replace
from typing import Any

import xarray as xr

from bayesmix.bayes.convergence import Mixing
from bayesmix.bayes.draws import SAMPLE, Draws, checksums
from bayesmix.bayes.posterior import Posterior
from bayesmix.data.table import Table
from bayesmix.distributions.specification import Specification
from bayesmix.io.saving.record import Array, Record, checked
from bayesmix.runtime.arrays import Floats


def write_posterior(posterior: Posterior, data: bool) -> dict[str, Record]:
    """Return a posterior's groups, to save beside its fit's. Log-likelihoods are recomputed on loading."""
    draws, record, mixing = posterior.draws, Record(), posterior.mixing
    if draws.steps:
        raise ValueError(
            "This posterior passes rows through a pipeline, which a file cannot hold. Sample the "
            "posterior of pipeline[-1] on pipeline[:-1].transform(X), and save that."
        )
    values, weights = draws.checksums or checksums(posterior.required_data())
    record.facts.update(values_checksum=values, weights_checksum=weights)
    record.facts.update(rhat=mixing.rhat, rhat_at=mixing.rhat_at, ess=mixing.ess, ess_at=mixing.ess_at)
    record.put_json("notes", posterior.notes)
    record.put_prior("prior", posterior.prior, draws.specification.distribution.priors)
    if draws.specification.missing:
        record.facts["incomplete"] = 1
    if data:
        own = posterior.required_data()
        record.put("row feature", values=own.rows.values)
        record.put("row", row_weights=own.rows.weights)
        if own.table.index is not None:
            record.put_labels("row", "row_names", own.table.index)
    if draws.joint is not None:
        if not data:
            raise ValueError(
                "This posterior's parameters differ by row, and reveal the rows. Pass data=True."
            )
        record.put("sample component row", joint=draws.joint)
    # Not `posterior.trace`, to which a user may have added quantities that hold the data.
    groups = {"posterior": _as_record(draws.variables()), "sampling": record}
    if draws.statistics:
        groups["sample_stats"] = _as_record(draws.sample_stats())
    if draws.unlabelled is not None:
        groups["unlabelled"] = _as_record(draws.unlabelled.variables().merge(draws.unlabelled.sample_stats()))
    return groups


def _as_record(dataset: xr.Dataset) -> Record:
    record = Record(dataset.attrs)
    for name, variable in dataset.variables.items():
        record.add(str(name), Array(tuple(map(str, variable.dims)), variable.to_numpy(), variable.attrs))
    return record


def _parameters(sampled: Record, specification: Specification) -> Floats:
    if "variances" in specification.dims and "variances" not in sampled:  # Format 1 held whole matrices.
        matrices = sampled.get("chain draw component feature feature_bis", "covariances")
        sampled.put("chain draw component feature", variances=matrices.diagonal(0, -2, -1))
    variables = {
        name: sampled.get(" ".join(SAMPLE + dims), name) for name, dims in specification.dims.items()
    }
    parameters = specification.pack(variables)
    if parameters.shape[2:] != specification.model.new_parameters(variables["weights"].shape[-1]).shape:
        raise ValueError("its draws do not match its fit")
    return checked(parameters)


def read_posterior(groups: dict[str, Record], fit: Any) -> Posterior:
    record, specification = groups["sampling"], fit.result_.specification
    facts, prior = record.facts, record.get_prior("prior", specification.distribution.priors)
    specification = replace(specification, prior=prior, missing="incomplete" in facts)
    draws = Draws(
        fit,
        specification,
        _parameters(groups["posterior"], specification),
        Mixing(float(facts["rhat"]), str(facts["rhat_at"]), float(facts["ess"]), str(facts["ess_at"])),
        tuple(record.get_json("notes")),
        groups["posterior"].facts,
        {
            name: own.values
            for name, own in groups.get("sample_stats", Record()).arrays.items()
            if name not in SAMPLE
        },
        (int(facts["values_checksum"]), int(facts["weights_checksum"])),
        joint=record.get("sample component row", "joint") if "joint" in record else None,
    )
    if (every := groups.get("unlabelled")) is not None:
        roomy = replace(specification, n_components=every.sizes["component"])
        counts = {name: every.arrays[name].values for name in ("n_clusters", "n_components")}
        unlabelled = replace(
            draws, specification=roomy, parameters=_parameters(every, roomy), statistics=counts
        )
        draws = replace(draws, unlabelled=unlabelled)
    if "values" not in record:
        return Posterior(draws)
    names, training = record.get_labels("row", "row_names") if "row_names" in record else None, fit.training_
    columns = None if training.columns is None else tuple(training.columns[j] for j in training.used)
    table = Table(record.get("row feature", "values"), columns, names)
    return Posterior(draws).with_data(table, record.get("row", "row_weights"))
