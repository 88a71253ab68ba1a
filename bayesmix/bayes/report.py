"""The tables that describe a posterior, and its summary."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayesmix.bayes.estimates import estimate_names, flat_estimates
from bayesmix.bayes.optimum import better_optimum, paired
from bayesmix.data.table import Table
from bayesmix.estimators import checks
from bayesmix.estimators.mixture_summary import conditions
from bayesmix.estimators.refitting import refit_notes
from bayesmix.estimators.summary import Summary
from bayesmix.runtime.arrays import Floats

if TYPE_CHECKING:
    from bayesmix.bayes.posterior import Posterior

_DRAWS_PER_MODE = 100


def subject(posterior: "Posterior") -> str:
    """The model in words."""
    specification = posterior.draws.specification
    if posterior.prior is None:
        return f"your own {specification.distribution.name} mixture with {posterior.n_components_} components"
    if posterior.draws.unlabelled is None:
        return f"a {specification.title}"
    kind = specification.distribution.describe(specification.family)
    return f"a {kind} with an inferred number of components"


def estimates(posterior: "Posterior", prob: float) -> pd.DataFrame:
    """The table of `Posterior.estimates`."""
    specification, tails, fitted = posterior.draws.specification, checks.tails(prob), posterior.fit.result_
    own = flat_estimates(fitted.specification, fitted.parameters[None], triangles=False)
    drawn = flat_estimates(specification, posterior.draws.flat, triangles=False)
    columns = [
        np.vstack([estimate, draws.mean(axis=0), draws.std(axis=0), np.quantile(draws, tails, axis=0)])
        for estimate, draws in zip(own, drawn, strict=True)
    ]
    return pd.DataFrame(
        np.hstack(columns).T,
        estimate_names(specification, posterior.columns_, triangles=False),
        ["EM", "mean", "sd", *(f"{100 * tail:g}%" for tail in tails)],
    )


def modes(posterior: "Posterior") -> pd.DataFrame:
    """The table of `Posterior.modes`."""
    numbers, weights = posterior.mode_of_draws, posterior.required_data().rows.weights
    em, lines = posterior.fit.predict_proba(posterior.features()), []
    for mode in range(numbers.max() + 1):
        shares, members = (numbers == mode).mean(axis=1), np.flatnonzero(numbers == mode)
        own = posterior.pointwise().take(members[:: -(-len(members) // _DRAWS_PER_MODE)]).average().T
        unlike = own[:, paired(em, own, posterior.n_components_)].argmax(axis=1) != em.argmax(axis=1)
        lines.append([shares.mean(), shares.min(), shares.max(), round(weights @ unlike)])
    columns = ["share", "lowest", "highest", "rows_unlike_em"]
    return pd.DataFrame(lines, columns=columns).rename_axis("mode")


def membership_gaps(
    posterior: "Posterior",
    membership: Floats,
    table: Table,
    prob: float,
    better: Floats | None,
    rows: Any = slice(None),
) -> pd.DataFrame:
    """The table of `compare_membership`, for the `rows` of a point estimate's (n, K) `membership`.

    Its components are numbered as in the posterior. `better` holds the memberships at a better optimum than
    the point estimate's, if there is one.
    """
    as_labels = posterior.draws.specification.as_labels
    theirs, ours = membership[rows], posterior.predict_proba(table)[rows]
    cluster, each = theirs.argmax(axis=1), np.arange(len(theirs))
    index = (pd.RangeIndex(len(membership)) if table.index is None else table.index)[rows]
    lower, upper = posterior.membership_interval(prob, replace(table, values=table.values[rows], index=index))
    best = (theirs if better is None else better[rows])[each, cluster]
    columns = {
        "em_cluster": as_labels(cluster.copy()),
        "em_certainty": theirs[each, cluster],
        "posterior_cluster": as_labels(ours.argmax(axis=1)),
        "posterior_certainty": ours[each, cluster],
        "lower": lower[each, cluster],
        "upper": upper[each, cluster],
        "overstatement": best - ours[each, cluster],
        "missed_optimum": theirs[each, cluster] - best,
        "disagree": cluster != ours.argmax(axis=1),
    }
    return pd.DataFrame(columns, index)


def summary(posterior: "Posterior", prob: float) -> Summary:
    """The result of `Posterior.summary`."""
    table, (chains, draws) = (
        posterior.features(),
        (posterior.draws.unlabelled or posterior.draws).parameters.shape[:2],
    )
    em = posterior.fit.predict_proba(table)
    optimum = better_optimum(posterior.fit.result_, posterior.required_data(), posterior.membership)
    better = optimum and optimum.result.classify(table, "membership").membership
    overstatement = ((em if better is None else better) - posterior.membership)[
        np.arange(len(em)), em.argmax(axis=1)
    ]
    most = membership_gaps(posterior, em, table, prob, better, np.argsort(-overstatement)[:10])
    most = most.drop(columns=["disagree", *["missed_optimum"] * (optimum is None)])
    thin = int(posterior.draws.attributes["thin"])
    n_moved = np.count_nonzero(posterior.membership.argmax(axis=1) != em.argmax(axis=1))
    facts = {
        "draws": f"{chains} chains of {draws:,}, by "
        + {"nuts": "NUTS", "gibbs": "Gibbs"}.get(sampler := posterior.draws.attributes["sampler"], sampler)
        + f", {thin} steps apart" * (thin > 1),
        "largest R-hat": f"{posterior.mixing.rhat:.3f}",
        "least effective draws": f"{posterior.mixing.ess:,.0f}",
        "rows under 90% sure": f"{np.count_nonzero(posterior.uncertainty > 0.1):,} "
        f"(EM: {np.count_nonzero(em.max(axis=1) < 0.9):,})",
        "rows in another cluster than EM's": f"{n_moved:,}",
        **(
            conditions(posterior.fit.result_)
            if posterior.draws.unlabelled is None and posterior.prior is not None
            else {}
        ),
    }
    tables = {"Rows whose certainty EM overstates most": most.round(3) + 0} | {
        name.capitalize().replace("_", " "): part.droplevel(0)
        for name, part in estimates(posterior, prob).groupby(level=0, sort=False)
    }
    if len(posterior.modes) > 1:
        facts["modes"] = ", ".join(f"{share:.1%}" for share in posterior.modes["share"]) + " of the draws"
        tables = {"Modes": posterior.modes.round(3)} | tables
    if (counts := posterior.n_clusters_probability) is not None:
        facts["clusters"] = (
            f"{posterior.n_components_}, with probability {counts.max():.2f}; the rest assumes so"
        )
        tables = {"Number of clusters": counts[counts > 0].round(3).to_frame()} | tables
    tables["Weights"] = tables["Weights"].droplevel(1)
    fitted = posterior.fit.result_
    shown = fitted.specification.distribution.tables(fitted.variables, list(posterior.columns_))
    if "Probabilities of levels" in shown and "Means" in tables:  # A mean of categories' codes says nothing.
        means = tables["Means"]
        tables["Means"] = means[means.index.isin(shown.get("Means", [()])[0], level="feature")]
        tables = {title: table for title, table in tables.items() if len(table)}
    return Summary(
        f"Posterior of {subject(posterior)}",
        facts,
        tables,
        refit_notes(posterior.fit) + (() if optimum is None else (optimum.note,)) + posterior.notes,
    )
