import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from scipy.stats import chi2, norm

import bayesmix as bm
from bayesmix.plots import marks, scenes, style, views
from tests.support import blobs

PLOTS = [bm.plots.classification, bm.plots.uncertainty, bm.plots.density]


def fitted(d, sizes=(60, 40, 30), names=None, family="VVV"):
    X, y = blobs(sizes, d)
    X = pd.DataFrame(X, columns=names)
    return bm.GaussianMixture(family=family, init=y).fit(X), X


def drawn(plot):
    figure = plot.get_figure(root=True)
    figure.canvas.draw()
    return figure


def dots(ax):
    return [c for c in ax.collections if isinstance(c, PathCollection)]


class Bare:
    """Only what the plots may use of a model: no covariances, and data of its own."""

    def __init__(self, model, X):
        for name in (
            "membership_table",
            "score_samples",
            "weights_",
            "means_",
            "columns_",
            "n_components_",
            "training_",
        ):
            setattr(self, name, getattr(model, name))
        self._features = lambda given: model._features(X if given is None else given)


def test_colours_are_distinct_for_any_count_and_noise_is_grey():
    many = style.colors(np.arange(-1, 300))
    assert len({to_hex(c) for c in many}) == 301
    assert np.ptp(many[0]) == 0
    np.testing.assert_array_equal(style.colors([[2], [-1]])[:, 0], many[[3, 0]])


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize("d", [1, 2, 3, 8])
def test_names_with_dollars_are_drawn_as_text(plot, d):
    model, X = fitted(d, names=[rf"$\bad{{{j}$" for j in range(d)])
    figure = drawn(plot(model, X, columns=[0, 1, 2][: min(d, 2)]))
    assert figure.axes[0].get_xlabel() == r"\$\bad{0\$"


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize("d", [2, 8])
def test_every_row_is_drawn_in_its_components_colour(plot, d):
    model, X = fitted(d)
    _, ax = plt.subplots()
    assert plot(model, X, ax=ax) is ax
    assert [len(c.get_offsets()) for c in dots(ax)] == np.bincount(model.labels_).tolist()
    assert [tuple(c.get_facecolor()[0, :3]) for c in dots(ax)] == [style.color(k) for k in range(3)]


@pytest.mark.parametrize("plot", PLOTS)
@pytest.mark.parametrize("d", [1, 2, 3, 8])
def test_a_model_without_covariances_draws_its_own_data_and_no_ellipses(plot, d):
    model, X = fitted(d)
    figure = drawn(plot(Bare(model, X)))
    assert figure.axes[0].has_data()
    assert not [c for ax in figure.axes for c in ax.collections if isinstance(c, LineCollection)]
    with pytest.raises(ValueError, match="X is needed"):
        plot(model)


def test_ellipses_lie_at_the_chi_squared_distance_in_the_chosen_columns():
    model, X = fitted(4)
    ax = bm.plots.classification(model, X, columns=[3, 1], prob=0.8)
    (lines,) = [c for c in ax.collections if isinstance(c, LineCollection)]
    for curve, mean, covariance in zip(lines.get_segments(), model.means_, model.covariances_, strict=True):
        offsets = curve - mean[[3, 1]]
        distances = (offsets @ np.linalg.inv(covariance[np.ix_([3, 1], [3, 1])]) * offsets).sum(axis=1)
        np.testing.assert_allclose(distances, chi2(2).ppf(0.8))


def test_ellipses_of_many_draws_keep_their_components_colours():
    lines = marks.ellipses(plt.subplots()[1], np.zeros((5, 2, 2)), np.broadcast_to(np.eye(2), (5, 2, 2, 2)))
    np.testing.assert_allclose(lines.get_colors()[:, :3], style.colors([0, 1] * 5))


@pytest.mark.parametrize("sizes", [(300,), (200, 150), (200, 150, 100)])
def test_the_projection_keeps_the_distances_between_means_in_any_units(sizes):
    X, y = blobs(sizes, 12)
    X *= 10.0 ** np.arange(-6, 6)
    model = bm.GaussianMixture(family="EEE", init=y).fit(X)
    view = views.projection(model, scenes.scene_of(model, X))
    np.testing.assert_allclose(view.covariances(model.covariances_[0]), np.eye(2), atol=0.02)
    gap = model.means_[0] - model.means_[-1]
    shown = np.linalg.norm(gap @ view.directions)
    assert shown == pytest.approx(np.sqrt(gap @ np.linalg.solve(model.covariances_[0], gap)), rel=0.02)


def test_few_features_give_pairs_and_more_features_than_rows_a_projection():
    assert isinstance(bm.plots.classification(*fitted(3)), Figure)
    X = np.random.default_rng(0).standard_normal((40, 1500)) + np.repeat([0, 1], 20)[:, None]
    model = bm.GaussianMixture(family="EII", init=np.repeat([0, 1], 20)).fit(X)
    first, second = (c.get_offsets()[:, 0] for c in dots(bm.plots.classification(model, X)))
    assert first.max() < second.min() or second.max() < first.min()


def test_missing_cells_are_projected_at_their_expected_value():
    model, X = fitted(6)
    scene = scenes.scene_of(model, X.to_numpy().copy())
    scene.table.values[0] = np.nan
    view = views.projection(model, scene)
    np.testing.assert_allclose(view.rows(model, scene)[0], view.points(scene.membership[0] @ model.means_))


def test_large_data_are_thinned_but_a_small_cluster_stays_visible():
    model = bm.GaussianMixture.from_parameters([0.999, 0.001], [[0, 0], [9, 9]], np.eye(2))
    ax = bm.plots.classification(model, model.sample(300_000)[0])
    large, small = (len(c.get_offsets()) for c in dots(ax))
    assert (large <= marks.MAX_POINTS, small) == (True, 50)
    assert "of 300,000 rows" in ax.get_title()


def test_doubtful_rows_are_larger():
    model = bm.GaussianMixture.from_parameters([0.5, 0.5], [[0, 0], [2, 0]], np.eye(2))
    for points in dots(bm.plots.uncertainty(model, model.sample(100)[0])):
        doubt = model.membership_table(np.asarray(points.get_offsets()))["uncertainty"]
        assert np.corrcoef(doubt, points.get_sizes())[0, 1] == pytest.approx(1)


@pytest.mark.parametrize("d", [1, 3])
def test_the_curve_is_scipys_marginal_density(d):
    model, X = fitted(d)
    grid, heights = bm.plots.density(model, X, columns=d - 1).lines[0].get_data()
    parts = norm(model.means_[:, -1], np.sqrt(model.covariances_[:, -1, -1])).pdf(grid[:, None])
    np.testing.assert_allclose(heights, parts @ model.weights_)


def test_a_contour_encloses_its_share_of_the_rows_whatever_the_columns_order():
    model = bm.GaussianMixture.from_parameters([1], [[0, 50]], [[4, 1], [1, 1]])
    X = model.sample(2000)[0]
    paths = bm.plots.density(model, X, columns=[1, 0]).collections[0].get_paths()
    inside = [path.contains_points(X[:, ::-1]).mean() for path in paths[1:]]
    np.testing.assert_allclose(inside, [0.9, 0.75, 0.5, 0.25], atol=0.01)


def test_a_surface_is_three_dimensional():
    assert drawn(bm.plots.density(*fitted(2), kind="surface")).axes[0].name == "3d"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"columns": "no"}, "no column 'no'"),
        ({"columns": [0, 1, 2]}, "one or two"),
        ({"kind": "x"}, "Choose"),
    ],
)
def test_bad_options_are_named(options, cause):
    with pytest.raises(ValueError, match=cause):
        bm.plots.density(*fitted(3), **options)


def test_criteria_draws_each_family_and_rings_the_winner():
    model = bm.GaussianMixture(range(1, 5), family=["EII", "VVV"], criterion="icl").fit(blobs()[0])
    ax = bm.plots.criteria(model)
    *curves, ring = ax.lines
    np.testing.assert_array_equal([c.get_ydata() for c in curves], model.criterion_table().T)
    assert ring.get_xydata().tolist() == [[model.n_components_, model.icl_]]
    assert ax.get_ylabel().startswith("ICL")
    assert bm.plots.criteria(model, "aic").get_ylabel().startswith("AIC")


@pytest.mark.parametrize("heights", ["cost", "order"])
def test_the_dendrograms_leaves_have_their_clusters_colours(heights):
    X = pd.DataFrame(blobs((8, 6, 1))[0]).rename(index="r{}".format)
    tree = bm.ModelHierarchy("EII").fit(X)
    ax = bm.plots.dendrogram(tree, 3, heights=heights)
    labels = pd.Series(tree.cut(3), X.index)[[tick.get_text() for tick in ax.get_xticklabels()]]
    (lines,) = ax.collections
    halves = zip(lines.get_segments(), lines.get_colors(), strict=True)
    feet = sorted((half[0, 0], tuple(shade[:3])) for half, shade in halves if half[0, 1] == 0)
    assert [shade for _, shade in feet] == [style.color(k) for k in labels]


def test_a_large_dendrogram_is_cut_short_and_accounts_for_every_row():
    ticks = bm.plots.dendrogram(
        bm.ModelHierarchy("EII").fit(blobs((300, 200))[0]), n_leaves=10
    ).get_xticklabels()
    sizes = [int(t.get_text()[1:-1]) if "(" in t.get_text() else 1 for t in ticks]
    assert (len(sizes), sum(sizes)) == (10, 500)


def test_hopeless_families_do_not_flatten_the_criteria():
    X = blobs()[0]
    model = bm.GaussianMixture(range(1, 5), family=["EII", "EEE", "VVV"]).fit(
        X * np.logspace(0, 6, X.shape[1])
    )
    table, ax = model.criterion_table(), bm.plots.criteria(model)
    assert table["VVV"].max() < ax.get_ylim()[1] < table["EII"].min()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["EII (above)", "EEE", "VVV"]
    assert bm.plots.criteria(model, within=np.inf).get_ylim()[1] > table["EII"].max()


def test_one_number_of_components_puts_the_families_side_by_side():
    model = bm.GaussianMixture(3, family=["EII", "EEE", "VVV"]).fit(blobs()[0])
    ax = bm.plots.criteria(model)
    assert ax.get_xticklabels()[int(ax.lines[-1].get_xdata()[0])].get_text() == model.family_


def test_a_wide_ellipse_does_not_squeeze_the_rows():
    model = bm.GaussianMixture.from_parameters([0.5, 0.5], [[0, 0], [1, 1]], [np.eye(2), 1e4 * np.eye(2)])
    X = np.random.default_rng(0).normal(size=(100, 2))
    low, high = bm.plots.classification(model, X).get_xlim()
    assert -5 < low < X[:, 0].min() < X[:, 0].max() < high < 5


@pytest.mark.parametrize("estimator", [bm.KMeans(3), bm.ModelHierarchy("EII", n_clusters=3)], ids=repr)
def test_hard_clusters_are_drawn_around_their_means(estimator):
    X = blobs((60, 40, 30), 8)[0]
    labels = estimator.fit(X).labels_
    ax = bm.plots.classification(estimator, X)
    assert [len(c.get_offsets()) for c in dots(ax)] == np.bincount(labels).tolist()
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [c.get_offsets().mean(axis=0) for c in dots(ax)])


def test_a_hierarchy_draws_only_its_own_rows():
    X = pd.DataFrame(blobs()[0])
    with pytest.raises(ValueError, match="only its own rows"):
        bm.plots.classification(bm.ModelHierarchy().fit(X), X[::-1])


def test_the_wrong_kind_of_model_is_named_with_a_remedy():
    model, X = fitted(2)
    means = bm.KMeans(2).fit(X)
    for plot, arguments, cause in [
        (bm.plots.classification, (X, model), "first, not a DataFrame"),
        (bm.plots.uncertainty, (means, X), "not a KMeans.*plots.classification"),
        (bm.plots.criteria, (means,), "not a KMeans.*choose_k"),
        (bm.plots.dendrogram, (model,), "ModelHierarchy, not a GaussianMixture"),
    ]:
        with pytest.raises(TypeError, match=cause):
            plot(*arguments)


def test_a_column_that_the_fit_left_out_is_explained():
    X = fitted(2, names=["a", "b"])[1].assign(flat=1.0)
    with pytest.warns(UserWarning, match="add nothing"):
        model = bm.GaussianMixture(2, family="EII").fit(X)
    with pytest.raises(ValueError, match="left out column 'flat'"):
        bm.plots.density(model, X, columns="flat")
