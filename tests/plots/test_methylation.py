import numpy as np
import pandas as pd
import pytest

from bayesmix import RPMM, BetaMixture, GaussianMixture, beta_to_m, plots
from tests.methylation import methylation


@pytest.fixture(scope="module")
def fitted():
    values, labels = methylation((20, 12, 8), missing=0.05)
    X = pd.DataFrame(values).add_prefix("$p^").rename(index="s{}".format).sample(frac=1, random_state=0)
    return X, pd.Series(labels).rename(index="s{}".format), RPMM().fit(X)


def bars(figure):
    return {
        ax.get_xticklabels()[0].get_text(): ax.images[0] for ax in figure.axes if len(ax.get_xticks()) == 1
    }


def test_the_tree_names_each_leaf_with_its_size(fitted):
    tree = fitted[2]
    texts = [text.get_text() for text in plots.tree(tree).texts]
    assert [texts[texts.index(leaf) + 2] for leaf in tree.leaves_] == ["20", "12", "8"]
    assert "rLL" not in [text.get_text() for text in plots.tree(tree, depth=1).texts]
    with pytest.raises(ValueError, match="draws an RPMM"):
        plots.tree(tree.as_mixture())


@pytest.mark.parametrize("flat", [False, True])
def test_the_heat_map_keeps_samples_classes_and_covariates_together(fitted, flat):
    X, groups, tree = fitted
    covariates = pd.DataFrame({"group": groups, "$kind^": groups.map({0: "$a^", 1: "b"})}).drop("s3")
    with pytest.warns(UserWarning, match="1 of the 40 fitted samples"):
        figure = plots.heatmap(BetaMixture(3).fit(X) if flat else tree, X, covariates)
    figure.canvas.draw()
    names = [label.get_text() for ax in figure.axes if ax.axison for label in ax.get_yticklabels()]
    assert np.count_nonzero(np.diff(groups[names])) == 2
    drawn = bars(figure)
    assert {"cluster", "left out", "stability"} < set(drawn)
    np.testing.assert_array_equal(
        drawn["group"].get_array().filled(np.nan)[:, 0], covariates["group"].reindex(names)
    )
    (cells,) = (ax.images[0].get_array() for ax in figure.axes if ax.get_title())
    np.testing.assert_allclose(cells.sum(axis=1), X.loc[names].sum(axis=1))


def test_new_samples_get_no_certainty_bars(fitted):
    X, _, tree = fitted
    assert list(bars(plots.heatmap(tree, X[:7], n_probes=10))) == ["cluster"]


@pytest.mark.parametrize("distribution", ["beta", "gaussian"])
def test_a_probes_curves_each_enclose_their_class_weight(fitted, distribution):
    X = fitted[0] if distribution == "beta" else beta_to_m(fitted[0])
    tree = RPMM(distribution).fit(X)
    ax = plots.probe(tree, X, "$p^4")
    ax.figure.canvas.draw()
    areas = [np.trapezoid(line.get_ydata(), line.get_xdata()) for line in ax.lines]
    np.testing.assert_allclose(areas, [1, *tree.weights_], atol=0.01)
    with pytest.raises(ValueError, match="no column 'cg1'"):
        plots.probe(tree, X, "cg1")


def test_a_gaussian_mixtures_heat_map_puts_its_columns_on_one_scale():
    X = np.random.default_rng(0).normal(size=(60, 3)) * [1, 1e3, 1e-3]
    figure = plots.heatmap(GaussianMixture(2, family="EEI").fit(X), X)
    (cells,) = (ax.images[0].get_array() for ax in figure.axes if ax.get_title())
    np.testing.assert_allclose(cells.std(axis=0, ddof=1), 1)
