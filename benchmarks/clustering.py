"""`Clustering` on labelled tables, on simulations with a known answer, and against the clock."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from sklearn import datasets
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import bayesmix as bm
from benchmarks import populations
from benchmarks.gaussian import varied_mixture
from benchmarks.harness import (
    Line,
    benchmark,
    best_time,
    duration,
    gaussian_clusters,
    run_r,
    shared_table,
    versus,
)

TABLES = (
    *("athletes", "banknote", "cytology", "diabetes", "ecoli", "iris", "kidney"),
    *("olive", "penguins", "satellite", "seeds", "wine", "wine_colour"),
)
# The tuning used seeds under 200 of each kind of simulation.
FRESH = 1000
_PAIRED_ROWS = 2000
_MCLUST = "library(mclust); best_time(function() Mclust(X, verbose = FALSE)$z, 1)"


def labelled_table(name):
    table = shared_table(f"data/labelled/{name}.csv")
    return table.drop(columns="label"), table["label"].factorize()[0]


def scores(truth, labels, together_of):
    """The Rand index, the Brier score, the share of sure pairs, and the share of those that are wrong."""
    rows = np.random.default_rng(0).permutation(len(truth))[:_PAIRED_ROWS]
    pairs = np.triu_indices(len(rows), 1)
    chance, same = together_of(rows)[pairs], (truth[rows, None] == truth[rows])[pairs]
    sure = np.abs(chance - 0.5) > 0.45
    wrong = ((chance > 0.5) != same)[sure].sum() / max(sure.sum(), 1)
    return np.array([adjusted_rand_score(truth, labels), ((chance - same) ** 2).mean(), sure.mean(), wrong])


def clustering_scores(X, truth, n_clusters=None):
    fit = bm.Clustering(n_clusters).fit(X := pd.DataFrame(X))
    return fit, scores(truth, fit.labels_, lambda rows: fit.co_clustering(X.iloc[rows]))


def membership_scores(truth, membership):
    return scores(truth, membership.argmax(axis=1), lambda rows: membership[rows] @ membership[rows].T)


def worded(found):
    return "ARI {:.2f}, Brier {:.3f}, {:.0%} sure, {:.1%} of them wrong".format(*found)


@benchmark
def labelled_tables():
    """mclust takes no missing cells, so it gets the complete rows."""
    ours, theirs = [], []
    for name in TABLES:
        X, truth = labelled_table(name)
        fit, found = clustering_scores(X, truth)
        whole = X.notna().all(axis=1).to_numpy()
        membership = np.array(run_r(_MCLUST, X=X[whole].to_numpy(float))["value"])
        ours.append(found)
        theirs.append(membership_scores(truth[whole], membership))
        yield Line(
            f"{name}, {len(X):,} × {X.shape[1]}, {truth.max() + 1} classes",
            f"{fit.n_clusters_}: {worded(found)}",
            f"mclust {membership.shape[1]}: {worded(theirs[-1])}",
        )
    target = "ARI 0.70, Brier 0.12, 50% sure, 6% wrong"
    yield Line(
        "Mean of the tables", worded(np.mean(ours, 0)), f"mclust {worded(np.mean(theirs, 0))}", "", target
    )


@benchmark
def bundled_tables():
    for name, count in ("wine", None), ("breast_cancer", None), ("digits", None), ("digits", 10):
        X, truth = getattr(datasets, f"load_{name}")(return_X_y=True)
        fit, found = clustering_scores(X, truth, count)
        peer = KMeans(truth.max() + 1, n_init=10, random_state=0).fit_predict(X)
        yield Line(
            f"scikit-learn's {name}{', told the count' * bool(count)}",
            f"{fit.n_clusters_}: {worded(found)}",
            f"k-means, told the count: ARI {adjusted_rand_score(truth, peer):.2f}",
        )


@benchmark
def untidy_simulations():
    for name in "untidy_groups", "composite_groups", "graded_groups", "measured_groups":
        tables = [getattr(populations, name)(FRESH + seed) for seed in range(10)]
        ours = np.mean([clustering_scores(*table)[1] for table in tables], 0)
        plain = np.mean(
            [membership_scores(truth, bm.GaussianMixture().fit(X).membership_) for X, truth in tables], 0
        )
        yield Line(f"10 tables of `{name}`", worded(ours), f"BIC: {worded(plain)}")


@benchmark
def clean_mixtures():
    tables = [table for table in map(varied_mixture, range(FRESH, FRESH + 150)) if table[1] > 1][:60]
    for seed in range(FRESH, FRESH + 60):
        tables.append((gaussian_clusters(600, 2 + seed // 6 % 6, k := 2 + seed % 6, seed, 4.0)[0], k))
    ours = np.mean([bm.Clustering().fit(X).n_clusters_ == k for X, k in tables])
    plain = np.mean([bm.GaussianMixture().fit(X).n_components_ == k for X, k in tables])
    yield Line(
        "True count in 120 normal mixtures of 2 to 7",
        f"{ours:.0%}",
        f"BIC {plain:.0%}",
        "",
        "within 5 points",
    )


@benchmark
def clusters_apart():
    fits = [bm.Clustering().fit(populations.groups_apart(FRESH + seed)[0]) for seed in range(18)]
    sure = [(fit.uncertainty_ < 0.05).mean() for fit in fits]
    work = "Rows over 95% sure, in 18 mixtures that lie well apart"
    yield Line(work, f"{np.mean(sure):.1%}", target="90%", notes=f"the least is {min(sure):.1%}")
    kept = 0
    for X, truth in (populations.groups_apart(FRESH + seed, rare=True) for seed in range(18)):
        labels, rare = bm.Clustering().fit(X).labels_, truth == truth.max()
        own = labels == np.bincount(labels[rare]).argmax()
        kept += (own & rare).sum() / (own | rare).sum() > 0.8
    yield Line("A cluster of 2% is kept", f"{kept} of 18", target="all")


@benchmark
def one_population():
    for kind in "normal", "gamma", "lognormal", "Student t", "uniform", "curved":
        tables = (populations.one_population(kind, FRESH + seed) for seed in range(24))
        ones = sum(bm.Clustering().fit(X).n_clusters_ == 1 for X in tables)
        target = "" if kind in ("uniform", "curved") else "90%"
        yield Line(f"One cluster in a {kind} population of 150 to 5,000 rows", f"{ones} of 24", target=target)


@benchmark
def row_calibration():
    certainty, right = [], []
    for X, truth in (populations.skewed_groups(FRESH + seed) for seed in range(48)):
        fit = bm.Clustering().fit(X)
        table = np.eye(fit.n_clusters_)[fit.labels_].T @ np.eye(truth.max() + 1)[truth]
        matched = np.full(fit.n_clusters_, -1)
        clusters, classes = linear_sum_assignment(table, maximize=True)
        matched[clusters] = classes
        certainty.append(1 - fit.uncertainty_)
        right.append(matched[fit.labels_] == truth)
    certainty, right = np.concatenate(certainty), np.concatenate(right)
    for low, high in (0.5, 0.8), (0.8, 0.95), (0.95, 1.0):
        rows = (low < certainty) & (certainty <= high)
        yield Line(
            f"Rows called {low:.0%} to {high:.0%} sure, in 48 skewed or heavy-tailed tables",
            f"{right[rows].mean():.1%} right",
            target=f"{certainty[rows].mean():.1%}",
            notes=f"{rows.sum():,} rows",
        )


@benchmark
def other_seeds():
    same = shown = 0
    for X, _ in (populations.untidy_groups(FRESH + seed) for seed in range(30)):
        first, second = (bm.Clustering(random_state=seed).fit(X) for seed in (0, 1))
        alike = adjusted_rand_score(first.labels_, second.labels_) > 0.9
        same += alike
        shown += not alike and not any(
            fit.summary().facts["in doubt"].startswith("Little") for fit in (first, second)
        )
    notes = f"both summaries show the doubt in {shown} of the other {30 - same}"
    yield Line("Another seed gives an ARI over 0.9, in untidy tables", f"{same} of 30", notes=notes)


@benchmark
def clustering_times():
    tables = {name: labelled_table(name)[0].to_numpy(float) for name in ("diabetes", "iris", "wine")}
    tables["acidity"] = shared_table("data/acidity.csv").to_numpy(float)[:, :1]
    tables |= {
        "normal mixture": gaussian_clusters(2000, 5, 3, 0)[0],
        "one column": gaussian_clusters(3000, 1, 3, 0)[0],
    }
    for name, X in tables.items():
        seconds = best_time(lambda X=X: bm.Clustering().fit(X), 2)[0]
        work = f"Clustering, {name}, {len(X):,} × {X.shape[1]}"
        yield versus(work, seconds, "mclust", run_r(_MCLUST, X=X)["seconds"], 2 if len(X) >= 2000 else 1)


@benchmark
def clustering_large():
    X = gaussian_clusters(1_000_000, 8, 5, 0)[0]
    ours, search = (
        best_time(lambda kind=kind: kind().fit(X), 1)[0] for kind in (bm.Clustering, bm.GaussianMixture)
    )
    ratio = f"{ours / search:.1f}× as long"
    yield Line(
        "Clustering, 1,000,000 × 8", duration(ours), f"our search {duration(search)}", ratio, "at most 5×"
    )
