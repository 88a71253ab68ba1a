"""Cluster 178 Italian wines by their chemistry, and compare the clusters with the grapes.

The data are the UCI wine data (Forina and others), which ship with scikit-learn.
"""

from pathlib import Path

import pandas as pd
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.plots.style import save

OUT = Path("demo-output")

wine = load_wine(as_frame=True)
X = wine.data
fit = bm.GaussianMixture().fit(X)
print(fit.summary())

print("\nThe clusters beside the grape varieties, which the fit never saw")
print(pd.crosstab(wine.target.rename("variety"), pd.Series(fit.labels_, name="cluster")))
print(f"Adjusted Rand index: {adjusted_rand_score(wine.target, fit.labels_):.3f}")

tree = bm.ModelHierarchy("EII").fit((X - X.mean()) / X.std())
plots = {
    "criteria": bm.plots.criteria(fit, within=600),
    "classification": bm.plots.classification(fit, X),
    "pairs": bm.plots.classification(fit, X, kind="pairs"),
    "uncertainty": bm.plots.uncertainty(fit, X),
    "density": bm.plots.density(fit, X),
    "surface": bm.plots.density(fit, X, kind="surface"),
    "dendrogram": bm.plots.dendrogram(tree, fit.n_components_),
}
OUT.mkdir(exist_ok=True)
for name, plot in plots.items():
    save(plot, OUT / f"{name}.png")
print(f"\nThe plots are in {OUT}/")
