"""Find the groups among 178 Italian wines, then fit one mixture and ask how sure EM ought to be.

The data are the UCI wine data (Forina and others), which ship with scikit-learn.
"""

import textwrap
import warnings
from pathlib import Path

import pandas as pd
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from bayesmix.plots.style import save

OUT = Path("demo-output")

wine = load_wine(as_frame=True)
X = wine.data
groups = bm.Clustering().fit(X)
print(groups.summary())

print("\nThe clusters beside the grape varieties, which the fit never saw")
print(pd.crosstab(wine.target.rename("variety"), pd.Series(groups.labels_, name="cluster")))
print(f"Adjusted Rand index: {adjusted_rand_score(wine.target, groups.labels_):.3f}")

OUT.mkdir(exist_ok=True)
save(bm.plots.cluster_counts(groups), OUT / "cluster_counts.png")
save(bm.plots.uncertainty(groups, X), OUT / "clusters.png")

print(f"\nThe best single model by BIC\n\n{bm.GaussianMixture().fit(X).summary()}")

# With 13 features a small cluster has more parameters than rows, and a prior steadies it.
fit = bm.GaussianMixture(prior="auto").fit(X)
print(f"\nWith a weak prior the search chooses {fit.family_} with {fit.n_components_} components.")
print(f"Its adjusted Rand index: {adjusted_rand_score(wine.target, fit.labels_):.3f}")

tree = bm.ModelHierarchy("EII").fit((X - X.mean()) / X.std())
save(bm.plots.criteria(fit), OUT / "criteria.png")
save(bm.plots.classification(fit, X), OUT / "classification.png")
save(bm.plots.classification(fit, X, kind="pairs"), OUT / "pairs.png")
save(bm.plots.uncertainty(fit, X), OUT / "uncertainty.png")
save(bm.plots.density(fit, X), OUT / "density.png")
save(bm.plots.dendrogram(tree, fit.n_components_), OUT / "dendrogram.png")

print("\nSampling the posterior of the same model")
with warnings.catch_warnings(action="ignore", category=UserWarning):
    posterior = bm.sample_posterior(fit, X)
print(f"Largest R-hat {posterior.mixing.rhat:.3f}; least effective draws {posterior.mixing.ess:,.0f}")
for note in posterior.notes:
    print(textwrap.fill(f"Note: {note}", 100))
for name in "certainty", "membership_intervals", "ellipses", "co_clustering", "predictive_check":
    save(getattr(bm.plots, name)(posterior), OUT / f"{name}.png")
print(f"The plots are in {OUT}/")

wines = bm.compare_membership(fit, posterior, X)
print("\nEM against the posterior: the wines whose cluster EM overstates most")
print(wines.nlargest(8, "overstatement").drop(columns="disagree").round(3).to_string())
print(
    f"\nEM is under 90% sure of {(wines.em_certainty < 0.9).sum()} wines. The posterior is under 90% sure "
    f"of EM's cluster for {(wines.posterior_certainty < 0.9).sum()}, and moves {wines.disagree.sum()}."
)
