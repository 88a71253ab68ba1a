"""The profile of each cluster across columns."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import bayesmix as bm

RANDOM, GROUPS = np.random.default_rng(0), np.repeat([0, 1], [150, 50])
X = pd.DataFrame(
    {
        "noise": RANDOM.normal(size=200),
        "size": RANDOM.normal(20 * GROUPS),
        "price": np.where(RANDOM.random(200) < 0.9 - 0.8 * GROUPS, "$1 to $5", "_more"),
        "town": RANDOM.choice(list("abcdefghijkl"), 200),
    }
)


@pytest.fixture(scope="module")
def fit():
    yield bm.Mixture(2, family="VVI").fit(X)
    plt.close("all")


def test_the_columns_that_tell_the_clusters_apart_come_first(fit):
    assert [ax.get_title() for ax in bm.plots.column_profiles(fit, X).axes][:2] == ["size", "price"]


def test_bars_are_the_shares_of_levels_and_dots_are_medians(fit):
    price, size, town = (whole := bm.plots.column_profiles(fit, X, columns=["price", "size", "town"])).axes
    shares = pd.crosstab(X["price"], GROUPS, normalize="columns").to_numpy()
    np.testing.assert_allclose([[bar.get_width() for bar in bars] for bars in price.containers], shares)
    medians = [line.get_xdata()[0] for line in size.lines]
    np.testing.assert_allclose(medians, X["size"].groupby(GROUPS).median(), atol=0.1)
    assert [text.get_text() for text in price.get_legend().texts] == [r"\$1 to \$5", "_more"]
    assert town.get_legend().texts[-1].get_text() == "5 others"
    whole.canvas.draw()
