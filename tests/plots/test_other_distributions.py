"""Plots of Student t components, and of columns of categories."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.path import Path
from scipy.stats import multivariate_t

import bayesmix as bm
from bayesmix.plots import densities, scenes, views

RANDOM, GROUPS = np.random.default_rng(0), np.repeat([0, 1], [300, 200])
HEAVY = multivariate_t(np.zeros(3), df=3, seed=0).rvs(500) + 30 * GROUPS[:, None]


@pytest.fixture(scope="module")
def student():
    return bm.Mixture(2, distribution="student", family="VVV").fit(HEAVY)


def ellipses(ax):
    return [
        curve for own in ax.collections if isinstance(own, LineCollection) for curve in own.get_segments()
    ]


@pytest.mark.parametrize("prob", [0.5, 0.95])
def test_a_students_ellipse_holds_its_share(student, prob):
    curves = ellipses(bm.plots.classification(student, HEAVY, columns=[0, 2], prob=prob))
    rows, labels = student.sample(40_000, random_state=0)
    inside = [
        Path(curve).contains_points(rows[labels == k][:, [0, 2]]).mean() for k, curve in enumerate(curves)
    ]
    np.testing.assert_allclose(inside, [prob, prob], atol=0.012)


def test_a_students_posterior_has_ellipses(student):
    posterior = bm.sample_posterior(student, HEAVY)
    assert len(ellipses(bm.plots.ellipses(posterior, n_draws=5))) == 2 * (5 + 1)


def test_a_students_projected_density_keeps_its_tails(student):
    scene = scenes.scene_of(student, HEAVY)
    view = views.projection(student, scene)
    points, matrices = view.rows(student, scene), student.scale_matrices_
    parts = densities._marginal(student, scene, view, points, matrices)[0](points)[1]
    first = view.points(student.means_[0]), view.covariances(matrices[0]), student.degrees_of_freedom_[0]
    np.testing.assert_allclose(parts[:, 0], student.weights_[0] * multivariate_t(*first).pdf(points))


@pytest.fixture(scope="module")
def mixed():
    X = pd.DataFrame({"mass": RANDOM.normal(2000 + 900 * GROUPS, 100), "age": RANDOM.normal(4 * GROUPS)})
    X["home"] = RANDOM.choice(["farm", "town", "$5 city"], 500)
    return bm.Mixture(2, family="VVI").fit(X), X


@pytest.mark.parametrize("plot", [bm.plots.classification, bm.plots.uncertainty, bm.plots.density])
def test_an_axis_of_categories_names_them(mixed, plot):
    ax = plot(*mixed, columns=["mass", "home"])
    assert [label.get_text() for label in ax.get_yticklabels()] == [r"\$5 city", "farm", "town"]


def test_rows_are_jittered_within_their_category_and_keep_their_measurements(mixed):
    fit, X = mixed
    dots = np.vstack([own.get_offsets() for own in bm.plots.uncertainty(fit, X, columns=[0, 2]).collections])
    dots, rows = dots[dots[:, 0].argsort()], X.sort_values("mass")
    np.testing.assert_array_equal(dots[:, 0], rows["mass"])
    np.testing.assert_array_equal(dots[:, 1].round(), rows["home"].astype("category").cat.codes)
    assert len(np.unique(dots[:, 1])) == len(X)


def test_a_heat_map_standardises_the_columns_of_any_table(mixed):
    cells = next(
        image.get_array()
        for ax in bm.plots.heatmap(*mixed).axes
        for image in ax.images[:1]
        if image.get_array().shape == (500, 3)
    )
    np.testing.assert_allclose(cells.std(axis=0, ddof=1), 1)


def test_the_plots_of_a_fit_do_not_wait_for_arviz():
    code = """
import sys
from bayesmix.plots import classification, co_clustering, criteria, density, heatmap, tree
assert "arviz_base" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)
