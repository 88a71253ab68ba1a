"""k-means, dissimilarities and image segmentation."""

import json
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import sklearn.cluster
import sklearn.datasets
from PIL import Image
from scipy.spatial.distance import pdist
from skimage import data

import bayesmix as bm
from benchmarks.harness import Line, benchmark, best_time, duration, fresh_process, gaussian_clusters, versus


def _peer_time(call):
    """The best of three warm calls, or the first alone if it is too long for warming to matter."""
    start = time.perf_counter()
    call()
    first = time.perf_counter() - start
    return first if first > 1.5 else best_time(call)[0]


def _faiss(X, start, steps):
    import faiss

    rows, centres = X.astype(np.float32), start.astype(np.float32)
    fit = faiss.Kmeans(X.shape[1], len(start), niter=steps, max_points_per_centroid=len(X))
    return lambda: fit.train(rows, init_centroids=centres)


def _same_start(work, X, k, max_iter, target):
    """Against the fastest of scikit-learn's two algorithms and faiss, which works in float32."""
    start = X[np.random.default_rng(0).choice(len(X), k, replace=False)]
    options = {"init": start, "n_init": 1, "max_iter": max_iter, "tol": 0}
    seconds, ours = best_time(lambda: bm.KMeans(k, **options).fit(X))
    theirs, elkan = (sklearn.cluster.KMeans(k, algorithm=name, **options) for name in ("lloyd", "elkan"))
    peers = {"scikit-learn Lloyd": _peer_time(lambda: theirs.fit(X))}
    peers["scikit-learn Elkan"] = _peer_time(lambda: elkan.fit(X))
    peers["faiss"] = _peer_time(_faiss(X, start, theirs.n_iter_))
    fastest = min(peers, key=peers.get)
    notes = f"{ours.n_iter_} steps, {np.count_nonzero(ours.labels_ != theirs.labels_)} labels differ; "
    notes += ", ".join(f"{name} {duration(peers[name])}" for name in peers if name != fastest)
    work = f"{work}, {len(X):,} × {X.shape[1]}, k = {k}"
    return versus(work, seconds, fastest, peers[fastest], target, notes)


@benchmark
def kmeans_narrow():
    X = gaussian_clusters(900_000, 4, 16, seed=1)[0]
    yield _same_start("k-means, 20 steps", X, 16, 20, 4)
    yield _same_start("k-means to convergence", X, 16, 1000, 4)


@benchmark
def kmeans_wide():
    yield _same_start("k-means to convergence", gaussian_clusters(150_000, 28, 64, seed=2)[0], 64, 1000, 2)


@benchmark
def kmeans_starts():
    """Whole fits from k-means++, against as many starts and against scikit-learn's default of one."""
    cases = [
        ("iris", sklearn.datasets.load_iris().data, 3),
        ("digits", sklearn.datasets.load_digits().data, 10),
    ]
    cases += [
        (f"{n:,} × {d}", gaussian_clusters(n, d, k, seed=n)[0], k)
        for n, d, k in [(20_000, 10, 8), (5000, 500, 10), (500_000, 6, 20)]
    ]
    for name, X, k in cases:
        seconds, ours = best_time(partial(bm.KMeans(k).fit, X))
        ten, one = (sklearn.cluster.KMeans(k, n_init=n, random_state=0) for n in (10, 1))
        slow, quick = _peer_time(partial(ten.fit, X)), _peer_time(partial(one.fit, X))
        notes = f"inertia {ours.inertia_ / ten.inertia_:.4f} of theirs; their single start takes "
        notes += f"{duration(quick)}, and ours is {ours.inertia_ / one.inertia_:.4f} of its inertia"
        yield versus(f"k-means, 10 starts, {name}, k = {k}", seconds, "scikit-learn", slow, 2, notes)


@benchmark
def dissimilarities():
    X = gaussian_clusters(10_000, 20, 3, seed=3)[0]
    ours, theirs = best_time(lambda: bm.dissimilarity(X))[0], best_time(lambda: pdist(X, "sqeuclidean"))[0]
    yield versus("Dissimilarities, 10,000 × 20", ours, "SciPy", theirs, 1, "SciPy's distances, on threads")


def photograph():
    """A bundled photograph enlarged to 12 megapixels, with a sensor's noise so that it has specks."""
    large = np.asarray(Image.fromarray(data.coffee()).resize((4000, 3000), Image.Resampling.BICUBIC))
    noise = np.random.default_rng(0).standard_normal(large.shape, np.float32)
    return np.clip(large + 4 * noise, 0, 255).astype(np.uint8)


# The peak that the system reports for a process can be its parent's; Linux's VmHWM is its own.
_SEGMENT = """
import json, re, time, numpy as np, bayesmix as bm
image = np.load({path!r})
bm.segment(image[:400, :400], 8, {features!r})
start = time.perf_counter()
regions = bm.segment(image, 8, {features!r}, 500)
seconds = time.perf_counter() - start
peak = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(json.dumps([seconds, int(peak) * 1024, int(regions.max())]))
"""


@benchmark
def segmentation():
    image = photograph()
    pixels = image.reshape(-1, 3).astype(float)
    peer = sklearn.cluster.KMeans(8, random_state=0)
    theirs, steps = _peer_time(lambda: peer.fit(pixels)), peer.n_iter_
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := str(Path(folder, "image.npy")), image)
        for features in ["color"], ["color", "texture", "position"]:
            seconds, peak, count = json.loads(fresh_process(_SEGMENT.format(path=path, features=features))[1])
            work = f"Segmenting 12 megapixels by {', '.join(features)}, k = 8"
            notes = f"peak {peak / 1e9:.2f} GB (target 2), {count:,} regions"
            yield versus(work, seconds, f"scikit-learn's KMeans on RGB ({steps} steps)", theirs, 1, notes)
        Image.fromarray(image).save(photo := str(Path(folder, "photo.jpg")), quality=92)
        arguments = ["segment", photo, "--clusters", "8", "--min-size", "500", "--out", f"{folder}/out"]
        seconds = fresh_process(f"from bayesmix.cli import main; raise SystemExit(main({arguments!r}))")[0]
        yield Line("bayesmix segment on that photograph as a JPEG, start to end", duration(seconds))
