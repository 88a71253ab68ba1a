import numpy as np
import pandas as pd
import pytest

from bayesmix import RPMM, BetaMixture, GaussianMixture, beta_to_m, plots
from bayesmix.plots import style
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
    assert set(drawn) > ({"cluster", "left out", "stability"} if flat else {"cluster", "certainty"})
    np.testing.assert_array_equal(
        drawn["group"].get_array().filled(np.nan)[:, 0], covariates["group"].reindex(names)
    )
    (cells,) = (ax.images[0].get_array() for ax in figure.axes if ax.get_title())
    np.testing.assert_allclose(cells.sum(axis=1), X.loc[names].sum(axis=1))


def test_new_samples_get_a_certainty_and_those_of_no_class_come_last(fitted):
    X, _, tree = fitted
    assert list(bars(plots.heatmap(RPMM(criterion="bic").fit(X), X[:7], n_probes=10))) == ["cluster"]
    new = X[:7].copy()
    new.iloc[0] = np.random.default_rng(1).random(60)
    drawn = bars(plots.heatmap(tree, new, n_probes=10))
    assert tuple(drawn["cluster"].get_array()[-1, 0]) == style.color(-1)
    assert (drawn["certainty"].get_array()[:, 0] > 0.5).tolist() == [True] * 6 + [False]


def test_the_tree_shows_the_evidence_and_keeps_its_leaves_colours_at_any_depth():
    tree = RPMM().fit(methylation((20, 16, 12, 8), changed=0.5)[0])
    texts, root = [text.get_text() for text in plots.tree(tree).texts], tree.nodes_.loc["root"]
    assert f"56\ngap {root['gap']:.1f} > {root['gap_needed']:.1f}\nreplication 1.00" in texts
    assert any(text.startswith("no gap: ") for text in texts)
    for depth in 1, 2, None:
        names = sorted(tree.pruned(depth or 9).leaves_)
        expected = [style.color(tree.leaves_.index(name) if name in tree.leaves_ else -1) for name in names]
        assert [line.get_color() for line in plots.tree(tree, depth=depth).lines] == expected


def test_the_heat_map_gives_its_width_to_the_probes_that_separate_and_two_values_two_colours():
    random = np.random.default_rng(0)
    X = np.hstack([methylation((30, 20), 40, changed=1)[0], random.beta(2, 2, (50, 150))])
    X = np.hstack([X, random.beta(300, 30, (50, 200))])
    fit = BetaMixture(init=np.repeat([0, 1], [30, 20])).fit(X)
    figure = plots.heatmap(fit, X, {"sex": [1.0, 2.0] * 25})
    (cells,) = (ax.images[0].get_array() for ax in figure.axes if ax.get_title())
    assert cells.shape[1] >= 10
    assert np.isin(cells, X[:, :40]).mean() > 0.9
    assert len(np.unique(bars(figure)["sex"].get_array()[:, 0].data, axis=0)) == 2
    assert [text.get_text() for text in figure.legends[0].texts] == ["sex:", "1", "2"]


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
