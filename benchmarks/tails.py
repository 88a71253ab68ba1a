"""Student t components, known labels and factor analysers."""

import time
import tracemalloc
from functools import partial
from itertools import product

import numpy as np
from scipy.optimize import linear_sum_assignment
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.metrics.cluster import adjusted_rand_score, contingency_matrix

import bayesmix as bm
from benchmarks.harness import (
    Line,
    MissingPeer,
    benchmark,
    best_time,
    duration,
    gaussian_clusters,
    run_r,
    shared_table,
    versus,
)
from benchmarks.missing import pass_time


def _student_clusters(n, d, k, separation=6, dof=4):
    random = np.random.default_rng(d)
    X, labels = gaussian_clusters(n, d, k, seed=d, separation=separation)
    centres = np.array([X[labels == component].mean(axis=0) for component in range(k)])[labels]
    return centres + (X - centres) / np.sqrt(random.chisquare(dof, (n, 1)) / dof), labels


@benchmark
def student_pass():
    for n, d, k, family in (
        (200_000, 8, 8, "VVV"),
        (50_000, 32, 8, "VVV"),
        (1_000_000, 2, 4, "VVV"),
        (200_000, 8, 8, "VVI"),
    ):
        X, labels = _student_clusters(n, d, k)
        ours, gaussian = (
            pass_time(bm.Mixture(distribution=name, family=family, init=labels, tol=0, max_iter=3).fit(X), X)
            for name in ("student", "gaussian")
        )
        work, ratio = f"Student pass, {n:,} × {d}, {family} {k}", f"{ours / gaussian:.2f}× as long"
        yield Line(work, duration(ours), f"Gaussian {duration(gaussian)}", ratio, "at most 1.5×")


@benchmark
def student_fit():
    try:
        from studenttmixture import EMStudentMixture
    except ImportError as error:
        raise MissingPeer("studenttmixture is not installed") from error

    for (n, d, k), separation in product([(2000, 5, 4), (20_000, 8, 5), (20_000, 30, 5)], (2, 6)):
        X = _student_clusters(n, d, k, separation)[0]

        def fit(searching, X=X, k=k):
            """The peer makes one start, from k-means, and has this tolerance."""
            start = {} if searching else {"init": bm.KMeans(k, n_init=1).fit(X).labels_, "tol": 1e-5}
            return bm.Mixture(k, distribution="student", family="VVV", **start).fit(X)

        # It holds ν at the truth by default, or else estimates one for each component.
        held, free = EMStudentMixture(k, df=4.0), EMStudentMixture(k, fixed_df=False)
        theirs, slower = (best_time(partial(peer.fit, X))[0] for peer in (held, free))
        for searching, starts in (False, "one start"), (True, "default starts"):
            seconds, ours = best_time(partial(fit, searching))
            notes = f"log-likelihood {ours.log_likelihood_:.1f} against {n * held.score(X):.1f}; "
            notes += f"with a ν for each component, {n * free.score(X):.1f} in {duration(slower)}"
            work = f"Student fit, {n:,} × {d}, VVV {k}, separation {separation}, {starts}"
            yield versus(work, seconds, "studenttmixture", theirs, 10, notes)


_TABLES = "iris diabetes banknote wine athletes olive penguins seeds ecoli cytology satellite kidney"


def _labelled_tables():
    """Each table's name, its complete rows, and their classes as numbers."""
    for name in _TABLES.split():
        table = shared_table(f"data/labelled/{name}.csv").dropna()
        labels = np.unique(table.pop("label"), return_inverse=True)[1]
        yield name, table.to_numpy(float), labels


def _some_of_each(labels, share, seed):
    """A random share of each class's rows, and at least two."""
    random, chosen = np.random.default_rng(seed), np.zeros(len(labels), bool)
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        chosen[random.permutation(rows)[: max(2, round(share * len(rows)))]] = True
    return chosen


def _matched_accuracy(labels, clusters):
    table = contingency_matrix(labels, clusters)
    return table[linear_sum_assignment(table, maximize=True)].sum() / len(labels)


@benchmark
def few_labels():
    found = []
    for name, X, labels in _labelled_tables():
        n_classes, lines = labels.max() + 1, []
        unsupervised = [bm.GaussianMixture(k).fit(X).labels_ for k in (None, n_classes)]
        for seed in range(3):
            given = _some_of_each(labels, 0.1, seed)
            guesses = [
                bm.GaussianMixture().fit(X, known=np.where(given, labels, -1)).labels_[~given],
                bm.GaussianMixture().fit(X[given], known=labels[given]).predict(X[~given]),
                LinearDiscriminantAnalysis().fit(X[given], labels[given]).predict(X[~given]),
            ]
            lines.append([(guess == labels[~given]).mean() for guess in guesses])
            lines[-1] += [_matched_accuracy(labels[~given], each[~given]) for each in unsupervised]
        found.append((name, np.mean(lines, axis=0)))
    for name, (ours, alone, linear, free, told) in (
        *found,
        ("mean", np.mean([line for _, line in found], axis=0)),
    ):
        peers = f"labelled rows alone {alone:.3f}, LDA {linear:.3f}; no labels {free:.3f}, told K {told:.3f}"
        yield Line(f"Accuracy with 10% of labels, {name}", f"{ours:.3f}", peers)


@benchmark
def all_labels():
    found = []
    for name, X, labels in _labelled_tables():
        given = _some_of_each(labels, 0.5, 0)
        theirs = run_r(
            """library(mclust); fit <- MclustDA(X, y[, 1], modelType = "EDDA", verbose = FALSE)
            as.numeric(as.character(predict(fit, new)$classification))""",
            X=X[given],
            y=labels[given, None],
            new=X[~given],
        )
        fits = (bm.GaussianMixture(k).fit(X[given], known=labels[given]) for k in (None, labels.max() + 1))
        guesses = [*(fit.predict(X[~given]) for fit in fits), np.array(theirs)]
        found.append((name, [(guess == labels[~given]).mean() for guess in guesses]))
    for name, (ours, single, edda) in *found, ("mean", np.mean([line for _, line in found], axis=0)):
        notes = f"{single:.3f} with one component for each class"
        yield Line(f"Accuracy on the other half, {name}", f"{ours:.3f}", f"EDDA {edda:.3f}", notes=notes)


def factor_groups(n, d, seed=0, distance=7.0):
    """Three groups `distance` noise deviations apart, under three common factors of variance about d each."""
    random = np.random.default_rng(seed)
    labels, X = np.arange(n) % 3, random.standard_normal((n, d))
    centres = random.standard_normal((3, d)) * distance / np.sqrt(2 * d)
    loadings = random.standard_normal((3, d))
    for row, label, factors in zip(X, labels, random.standard_normal((n, 3)), strict=True):
        row += centres[label] + factors @ loadings
    return X, labels


@benchmark
def factor_search():
    bm.Mixture(distribution="factor").fit(factor_groups(60, 20)[0])
    for n, d, distance in (300, 400, 7.0), (500, 20_000, 40.0):
        X, labels = factor_groups(n, d, distance=distance)
        tracemalloc.start()
        start = time.perf_counter()
        fit = bm.Mixture(distribution="factor").fit(X)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        notes = f"{fit.family_} {fit.n_components_}, ARI {adjusted_rand_score(labels, fit.labels_):.2f}"
        memory = f"{1 + peak / X.nbytes:.1f} times the data, itself included"
        yield Line(f"Factor search, {n:,} × {d:,}", duration(seconds), "", memory, "under 5 when wide", notes)
