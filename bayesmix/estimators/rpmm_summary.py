"""A fitted `RPMM` in words: its summary, and its tree as text."""

from typing import TYPE_CHECKING

import numpy as np

from bayesmix.estimators.summary import Summary, missing_cells
from bayesmix.fitting.splitting import ROOT, SPLIT, children_of

if TYPE_CHECKING:
    from bayesmix.estimators.rpmm import RPMM


def summarise(tree: "RPMM") -> Summary:
    """See `RPMM.summary`."""
    n, nodes = len(tree.labels_), tree.nodes_
    certainty, columns, notes = tree._certainty()
    facts = {
        "rows": f"{n:,}",
        "features": f"{len(tree.columns_):,}",
        **missing_cells(tree.n_missing_, n * tree.n_features_in_),
        "criterion": tree.criterion,
        "depth": str(nodes["depth"].max()),
        "rows under 90% sure": f"{np.count_nonzero(tree.uncertainty_ > 0.1):,}",
        **certainty,
    }
    sizes = np.bincount(tree.labels_, minlength=tree.n_components_)
    leaves = nodes.loc[tree.leaves_, ["weight", "status"]].assign(rows=sizes, **columns)
    leaves = leaves.reset_index(names="leaf").rename_axis("cluster")
    count = "1 leaf" if tree.n_components_ == 1 else f"{tree.n_components_} leaves"
    kind = "Gaussian" if tree._distribution is None else tree._distribution.name.replace("_", "-")
    title = f"RPMM of {kind} components with {count}"
    table = leaves[["leaf", "weight", "rows", *columns, "status"]]
    return Summary(title, facts, {"Leaves": table}, tree._notes + notes)


def outline(tree: "RPMM") -> str:
    """A line for each node, indented under its parent, with its weight and why it was or was not split."""
    indents, heads, tails = {ROOT: ("", "")}, [], []
    for node in tree._nodes:
        own, inherited = indents[node.name]
        left, right = children_of(node.name)
        indents[left] = f"{inherited}├─ ", f"{inherited}│  "
        indents[right] = f"{inherited}└─ ", f"{inherited}   "
        heads.append(own + node.name)
        outcome = f"split, gaining {node.bic_one - node.bic_two:,.1f}"
        if node.status == SPLIT and tree._tested:
            outcome = f"split: {node.evidence}"
        elif node.status != SPLIT:
            outcome = f"cluster {tree.leaves_.index(node.name)}: {node.status}"
        tails.append(f"{node.weight:8,.1f}  {outcome}")
    width = max(map(len, heads))
    return "\n".join(f"{head:<{width}}{tail}" for head, tail in zip(heads, tails, strict=True))
