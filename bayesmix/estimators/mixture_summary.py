"""A mixture's results as tables."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import softmax

from bayesmix.estimators.lazy import summed
from bayesmix.estimators.result import SELECTION_COLUMNS, FitResult, Memberships
from bayesmix.estimators.selection import HEAVY_WEIGHT
from bayesmix.estimators.summary import Summary, format_number, kinds_of_columns, missing_cells, percent
from bayesmix.runtime.arrays import Floats, Ints

if TYPE_CHECKING:
    import pandas as pd


def membership_frame(rows: Memberships, clusters: Iterable[Any], index: Any) -> "pd.DataFrame":
    """`cluster`, `uncertainty`, the probabilities `p0`, `p1`, ... and any `p_noise`."""
    import pandas as pd

    names = [*(f"p{k}" for k in clusters), "p_noise"][: rows.membership.shape[1]]
    frame = pd.DataFrame(rows.membership, index, names, copy=False)
    frame.insert(0, "cluster", rows.labels)
    frame.insert(1, "uncertainty", rows.uncertainty)
    return frame


def summarize(result: FitResult, criterion: str) -> Summary:
    """The model, its scores, its components and its nearest rivals by `criterion`."""
    import pandas as pd

    specification, variables, scores = result.specification, result.variables, result.scores
    columns = result.training.feature_names
    names = [*range(specification.n_components), *["noise"] * specification.n_noise]
    components = pd.DataFrame({"weight": variables["weights"]}, names).rename_axis("cluster")
    tables = {"Components": components} | {
        title: pd.DataFrame(values.T, index=labels).rename_axis(columns="cluster")
        for title, (labels, values) in specification.distribution.tables(variables, list(columns)).items()
    }
    if scores is None:
        return Summary(result.title, {"parameters": str(specification.n_parameters)}, tables)

    n, unsure = scores.n_rows, {}
    groups = components
    if (classes := result.classes) is not None:
        named = [*classes.names.tolist(), *["noise"] * specification.n_noise]
        components.insert(
            0, "class", [named[place] for place in classes.of_components] + named[len(classes.names) :]
        )
        groups = pd.DataFrame({"weight": classes.summed(variables["weights"])}, named).rename_axis("class")
        tables = {"Classes": groups, **tables}
    if (rows := result.memberships) is not None:  # A fit to Dask's rows is saved without them.
        places = rows.labels if classes is None else rows.membership.argmax(axis=1)
        sizes, uncertainty, doubtful = summed(partial(_counts, len(groups)), places, rows.uncertainty)
        groups["rows"] = sizes.astype(np.int64)
        groups["mean uncertainty"] = (uncertainty / np.maximum(sizes, 1)).round(4)
        unsure = {"rows under 90% sure": f"{doubtful.sum():,.0f}"}
    facts = {
        "rows": f"{n:,}"
        + (f", of total weight {scores.total_weight:,g}" if scores.total_weight != n else ""),
        "features": str(len(columns)),
        **kinds_of_columns(result.training),
        **missing_cells(scores.n_missing, n * result.training.n_columns),
        "log-likelihood": format_number(scores.log_likelihood),
        "parameters": str(result.n_parameters),
        "BIC": f"{format_number(scores.bic)} (lower is better; mclust prints its negative)",
        "ICL": format_number(scores.icl),
        "AIC": format_number(scores.aic),
        **unsure,
        **conditions(result),
    }
    if result.transform:
        changed = ", ".join(columns[j] for j in result.transform.changed) or "none was needed"
        facts["power transform"] = changed + "; the means are on that scale" * bool(result.transform.changed)
    if scores.total_weight > HEAVY_WEIGHT * n:
        facts["weights"] = "counted as copies of rows; pass a survey's through survey_weights"
    selection = pd.DataFrame(scores.candidates, columns=SELECTION_COLUMNS)
    fitted = selection[selection["status"] == "ok"]
    if len(selection) > 1:
        facts["candidates"] = f"{len(fitted)} fitted of {len(selection)}"
        if early := int((~fitted["final"]).sum()):
            facts["candidates"] += f"; {early} lost on a subset, and their scores are estimates"
        best = fitted.iloc[fitted[criterion].round(6).argsort(kind="stable")[:5]]
        best = best.set_index(["family", "n_components"])[[criterion, *["final"] * (early > 0)]]
        best.insert(1, "behind", (best[criterion] - best[criterion].min()).round(2))
        tables[f"Best by {criterion.upper()}"] = best
    return Summary(result.title, facts, tables, result.notes)


def conditions(result: FitResult) -> dict[str, str]:
    """The facts that say what a fixed model's certainty rests on, and how well other counts do."""
    k = result.specification.n_components
    facts = {
        "certainty": f"conditional on this model, with {k} component{'s' * (k > 1)}; "
        "Clustering counts the doubt about their number and shape"
    }
    least: dict[int, float] = {}
    for _, count, _, _, bic, _, _, status, _ in result.scores.candidates if result.scores else ():
        if status == "ok":
            least[count] = min(bic, least.get(count, np.inf))
    if not least.keys() - {k}:
        return facts | {"BIC weight by count": "no other count was fitted"}
    weights = dict(zip(least, softmax(-np.array(list(least.values())) / 2), strict=True))
    ranked = sorted(weights, key=least.__getitem__)
    shown = [count for place, count in enumerate(ranked) if place < 2 or count == k or weights[count] >= 0.01]
    return facts | {
        "BIC weight by count": ", ".join(f"{count}: {percent(weights[count])}" for count in shown)
    }


def _counts(n_components: int, labels: Ints, uncertainty: Floats) -> Floats:
    """For each component: its rows, the sum of their uncertainty, and how many are under 90% sure."""
    places = labels % n_components
    return np.array(
        [np.bincount(places, each, n_components) for each in (None, uncertainty, uncertainty > 0.1)]
    )
