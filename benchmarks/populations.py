"""Simulated tables with the faults of real ones, on which `Clustering`'s constants were chosen."""

import numpy as np


def _rotation(random, d):
    return np.linalg.qr(random.standard_normal((d, d)))[0]


def _scatter(random, n, d, skew, dof):
    """Independent columns of variance near 1, with gamma skew and a scale that varies by row."""
    rows = random.standard_normal((n, d))
    if skew:
        shapes = random.uniform(1.5, 10, d)
        rows = (random.gamma(shapes, size=(n, d)) - shapes) / np.sqrt(shapes)
    return rows / np.sqrt(random.chisquare(dof, (n, 1)) / (dof - 1)) if dof else rows


def _centres(random, k, d, gap):
    """Centres whose nearest neighbours are typically `gap` away, and none under two thirds of that."""
    while True:
        centres = random.standard_normal((k, d)) * 0.75 ** np.arange(d)
        nearest = (np.linalg.norm(centres[:, None] - centres, axis=2) + 1e9 * np.eye(k)).min(axis=1)
        if nearest.min() > np.median(nearest) * 2 / 3:
            return centres * gap / np.median(nearest)


def untidy_groups(seed):
    """Rows and labels of 2 to 7 groups in 2 to 30 columns, with a random choice of complications."""
    random = np.random.default_rng([1, seed])

    def chance(probability):
        return random.random() < probability

    k = random.choice([2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 7])
    d = random.choice([2, 3, 4, 4, 5, 6, 7, 8, 9, 11, 13, 18, 30])
    n = max(int(150 * 12 ** random.random() ** 1.5), 45 * k, 10 * d)
    labels = random.choice(k, n, p=0.8 * random.dirichlet(np.full(k, 3.0)) + 0.2 / k)
    centres = _centres(random, k, d, random.uniform(3.3, 7)) @ _rotation(random, d)
    skew, dof = chance(0.5), random.choice([0, 0, 4, 6, 10])
    unlike, nested, curved, ill = random.uniform(0.05, 0.35), chance(0.45), chance(0.3), chance(0.25)
    X, shared = np.empty((n, d)), _rotation(random, d)
    for group in range(k):
        size = np.count_nonzero(labels == group)
        rows = _scatter(random, size, d, skew, dof)
        if nested:  # Subgroups, such as the sexes of a species, which lie closer than the groups do.
            parts = random.integers(1, 4)
            offsets = random.standard_normal((parts, d)) * random.uniform(1.5, 3.5) / np.sqrt(2 * d)
            rows = 0.85 * (rows + (offsets - offsets.mean(axis=0))[random.integers(parts, size=size)])
        if curved:
            rows[:, -1] = 0.7 * rows[:, -1] + 0.35 * (rows[:, 0].clip(-3, 3) ** 2 - 1)
        turn = _rotation(random, d)
        shape = turn * np.exp(unlike * random.standard_normal(d)) @ turn.T
        rows = rows @ shared @ shape * np.exp(unlike * random.standard_normal())
        if ill:  # One compact healthy group, and others that spread out with the severity of an illness.
            severity = random.gamma(4, 1 / 4, (size, 1)) - 1
            rows = 1.2 * rows + 0.5 * severity * (centres[group] - centres[0]) if group else 0.6 * rows
        X[labels == group] = rows + centres[group]
    return _as_recorded(X, random), labels


def composite_groups(seed):
    """Rows and labels of 2 to 5 groups, each made of several normal parts, as a region is of its farms."""
    random = np.random.default_rng([5, seed])
    k, d = random.choice([2, 2, 2, 3, 3, 4, 5]), random.choice([3, 4, 5, 6, 8, 9, 11, 14, 20, 30])
    n = max(int(200 * 10 ** random.random()), 80 * k, 12 * d)
    labels = random.choice(k, n, p=0.8 * random.dirichlet(np.full(k, 3.0)) + 0.2 / k)
    X, within = np.empty((n, d)), random.uniform(0.25, 0.75)
    for group, centre in enumerate(_centres(random, k, d, random.uniform(3.8, 7)) @ _rotation(random, d)):
        rows = np.flatnonzero(labels == group)
        count = random.integers(2, 7)
        parts = random.choice(count, len(rows), p=random.dirichlet(np.full(count, 2.0)))
        for part in range(count):
            own = rows[parts == part]
            shape = np.exp(0.4 * random.standard_normal(d) + 0.25 * random.standard_normal())[:, None]
            spread = _scatter(random, len(own), d, seed % 2, 8) @ (shape * _rotation(random, d))
            offset = random.standard_normal(d) * np.sqrt((1 - within) * min(1, 6 / d))
            X[own] = centre + offset + 0.8 * np.sqrt(within) * spread
    return _as_recorded(X, random), labels


def graded_groups(seed):
    """Rows and labels of 2 or 3 groups scored on short scales, the first mostly at the lowest mark."""
    random = np.random.default_rng([6, seed])
    k, d, n = random.choice([2, 2, 3]), random.integers(5, 15), random.integers(250, 1000)
    labels = random.choice(k, n, p=random.dirichlet(np.full(k, 8.0)))
    centres = np.vstack([np.zeros(d), random.uniform(1, 4, (k - 1, d)) * (random.random((k - 1, d)) < 0.8)])
    common = random.standard_normal((n, 1)) * random.uniform(0.3, 0.7, d)
    latent = (
        centres[labels] + (common + _scatter(random, n, d, True, 8)) * np.where(labels, 1.3, 0.8)[:, None]
    )
    top = random.choice([4, 6, 9])
    return np.round((latent + random.uniform(-0.7, 0.7, d)) * top / 5).clip(0, top), labels


def measured_groups(seed):
    """Rows and labels of 2 to 4 groups, in measurements of bodies that vary in size, and perhaps by sex."""
    random = np.random.default_rng([8, seed])
    k, d = random.choice([2, 2, 2, 3, 3, 4]), random.choice([4, 5, 6, 7, 9, 12, 16])
    n = max(int(150 * 4 ** random.random()), 50 * k, 12 * d)
    labels = random.choice(k, n, p=random.dirichlet(np.full(k, 10.0)))
    size = [
        random.uniform(-1.7, 1.7, n),
        0.6 * random.standard_normal(n) + random.choice([-0.8, 0.8], n),
        random.gamma(5, size=n) / 2.2,
    ][seed % 3]
    loadings = random.uniform(0.3, 1.5, d) * np.exp(0.2 * random.standard_normal((k, d)))
    centres = _centres(random, k, d, random.uniform(3.5, 6.5)) @ _rotation(random, d)
    centres += random.standard_normal((k, 1)) * loadings.mean(axis=0)
    X = centres[labels] + size[:, None] * loadings[labels]
    X += 0.85 * _scatter(random, n, d, False, random.choice([0, 8]))
    if random.random() < 0.4:  # One group has a second source, with a slightly different make.
        X[(labels == 0) & (random.random(n) < 0.2)] += random.standard_normal(d) * 4 / np.sqrt(d)
    X = np.exp(X / X.std(axis=0) * random.uniform(0.03, 0.2))
    for _ in range(random.choice([0, 0, 1, 2, 3])):
        first, second = X[:, random.choice(d, 2, replace=False)].T
        derived = first * second ** random.choice([-2, -1, 1])
        X = np.column_stack(
            [X, derived + random.uniform(0.01, 0.1) * derived.std() * random.standard_normal(n)]
        )
    return np.round(X / X.std(axis=0) * random.uniform(4, 40, X.shape[1])), labels


def _as_recorded(X, random):
    """The columns as a study might record them: correlated, warped, rounded, and with a few errors."""
    n, d = X.shape

    def chance(probability):
        return random.random() < probability

    if chance(0.7):  # Common factors, such as overall size, correlate the columns.
        axes = _rotation(random, d)[: 1 + d // 6]
        if chance(0.5):
            X += random.standard_normal((n, len(axes))) @ axes * random.uniform(0.5, 0.8 * np.sqrt(d))
        else:
            X += X @ axes.T @ axes * random.uniform(0.5, np.sqrt(d))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    if d > 3 and chance(0.25):  # A column worked out from two others, such as the body mass index.
        X[:, -1] = (6 + X[:, 0]) / (7 + X[:, 1].clip(-4)) ** 2
        X[:, -1] = (X[:, -1] - X[:, -1].mean()) / X[:, -1].std() + 0.05 * random.standard_normal(n)
    if chance(0.35):
        X = np.column_stack([X, _scatter(random, n, 1 + d // 4, chance(0.5), 0)])[:, :30]
    warped, rounded, floored = random.choice([0, 0.4, 0.9]), chance(0.35), chance(0.2)
    for column in X.T:
        if chance(warped):
            bend = random.uniform(0.2, 0.9) * random.choice([1, 1, 1, -1])
            column[:] = np.exp(bend * column.clip(-5, 5)) / bend
        if floored and chance(0.3):
            column[:] = np.maximum(column - np.quantile(column, random.uniform(0.05, 0.45)), 0)
        if rounded and chance(0.7):
            column[:] = np.round(column / column.std() / random.uniform(0.05, 0.5))
    if chance(0.25):
        cells = random.integers(X.shape, size=(1 + n // 100, 2)).T
        X[*cells] += X.std(axis=0)[cells[1]] * random.uniform(3, 8, cells.shape[1])
    return X * np.exp(2 * random.standard_normal(X.shape[1]))


def skewed_groups(seed):
    """Rows and labels of 2 to 4 overlapping groups that are skewed or heavy-tailed, and nothing else."""
    random = np.random.default_rng([2, seed])
    k, d, n = random.integers(2, 5), random.integers(2, 7), random.choice([300, 600, 1500])
    labels = random.choice(k, n, p=random.dirichlet(np.full(k, 10.0)))
    skew, dof = [(True, 0), (False, 3), (False, 5), (False, 0)][seed % 4]
    X = _scatter(random, n, d, skew, dof)
    X += (_centres(random, k, d, random.uniform(3.5, 6)) @ _rotation(random, d))[labels]
    return (X if skew or dof else np.exp(0.6 * X / X.std(axis=0))), labels


def one_population(kind, seed):
    """150 to 5,000 rows in 1 to 8 columns, which are correlated for odd seeds."""
    random = np.random.default_rng([3, seed])
    n, d = [150, 400, 1500, 5000][seed // 2 % 4], random.choice([1, 2, 2, 3, 5, 8])
    d = max(d, 2) if kind == "curved" else d
    mixing = np.eye(d) + seed % 2 * random.uniform(0, 0.7, (d, d))
    normal = random.standard_normal((n, d))
    match kind:
        case "normal":
            return normal @ mixing
        case "gamma":
            return random.gamma(random.choice([1, 2, 4]), size=(n, d)) @ mixing
        case "lognormal":
            return np.exp(normal @ (mixing / np.linalg.norm(mixing, axis=0)) * random.uniform(0.5, 1))
        case "Student t":
            dof = random.choice([3, 5])
            return normal @ mixing / np.sqrt(random.chisquare(dof, (n, 1)) / dof)
        case "uniform":
            return random.random((n, d)) @ mixing
        case "curved":
            normal[:, 1] = 0.5 * normal[:, 1] + 0.5 * normal[:, 0] ** 2
            return normal @ mixing
    raise ValueError(kind)


def groups_apart(seed, rare=False):
    """Rows and labels of 2 to 7 normal groups some 10 sd apart. If `rare`, the last has 2% of the rows."""
    random = np.random.default_rng([4, seed])
    k, d, n = 2 + seed % (3 if rare else 6), random.integers(2, 9), random.choice([500, 1000, 2000])
    shares = random.dirichlet(np.full(k - rare, 10.0))
    labels = np.repeat(
        np.arange(k), np.round(n * (np.append(0.98 * shares, 0.02) if rare else shares)).astype(int)
    )
    X = random.standard_normal((len(labels), d))
    for group, centre in enumerate(_centres(random, k, d, 11) @ _rotation(random, d)):
        X[labels == group] = X[labels == group] * random.uniform(0.6, 1.3, d) @ _rotation(random, d) + centre
    return X, labels
