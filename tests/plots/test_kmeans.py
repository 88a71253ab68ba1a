import numpy as np
import pytest

import bayesmix as bm
from tests.support import blobs


def test_each_score_is_drawn_with_the_recommended_k():
    table = bm.choose_k(blobs(gap=10.0)[0], range(1, 6))
    figure = bm.plots.choose_k(table)
    for ax, column in zip(figure.axes, ["inertia", "silhouette", "calinski_harabasz", "gap"], strict=True):
        np.testing.assert_array_equal(ax.lines[0].get_ydata(), table[column])
        assert ax.lines[1].get_xdata()[0] == 3


@pytest.mark.parametrize("most", [3, 5])
def test_a_recommendation_at_the_end_of_the_range_says_so(most):
    figure = bm.plots.choose_k(bm.choose_k(blobs(gap=10.0)[0], range(1, most + 1)))
    assert ("the most tried" in figure.get_suptitle()) == (most == 3)


def test_data_in_place_of_the_table_is_explained():
    with pytest.raises(ValueError, match="choose_k"):
        bm.plots.choose_k(np.eye(3))
