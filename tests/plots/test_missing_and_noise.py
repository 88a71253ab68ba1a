import numpy as np
import pytest

import bayesmix as bm
from bayesmix.plots import style
from tests.bayes.support import sample
from tests.incomplete import punched, with_outliers
from tests.support import blobs


def noisy(d):
    rows = punched(with_outliers(*blobs((120, 80), d=d, gap=8), 25)[0], 0.15)
    return bm.GaussianMixture(2, family="VVV", noise=True).fit(rows), rows


@pytest.mark.parametrize("d", [1, 2, 3, 7])
@pytest.mark.parametrize("name", ["classification", "uncertainty"])
def test_noise_is_in_the_key_and_missing_cells_break_nothing(name, d):
    plot = getattr(bm.plots, name)(*noisy(d))
    figure = plot.get_figure(root=True)
    figure.canvas.draw()
    key = figure.legends[0] if figure.legends else plot.get_legend()
    assert [text.get_text() for text in key.texts] == ["0", "1", "noise"]
    assert key.legend_handles[-1].get_color() == style.color(-1)


@pytest.mark.parametrize("d", [1, 3])
def test_a_columns_density_includes_the_noise(d):
    fit, rows = noisy(d)
    x, y = bm.plots.density(fit, rows, columns=0).lines[0].get_data()
    alone = np.column_stack([x, np.full((len(x), d - 1), np.nan)])
    np.testing.assert_allclose(y, np.exp(fit.score_samples(alone)))


@pytest.mark.parametrize("d", [1, 2, 4])
def test_a_posteriors_plots_are_drawn(d):
    posterior = sample(*noisy(d), draws=50)
    for name in "density", "uncertainty", "ellipses", "predictive_check", "co_clustering":
        figure = getattr(bm.plots, name)(posterior).get_figure(root=True)
        figure.canvas.draw()
        assert figure.axes[0].has_data()
