"""Student t components, known labels and factor analysers."""

from functools import partial
from itertools import product

import numpy as np

import bayesmix as bm
from benchmarks.harness import Line, MissingPeer, benchmark, best_time, duration, gaussian_clusters, versus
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
