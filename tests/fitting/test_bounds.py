"""Arrays of the wrong shape, and labels out of range, never reach a kernel."""

import numpy as np
import pytest

from bayesmix.distributions.gaussian.family import Family
from bayesmix.distributions.gaussian.model import plain_model
from bayesmix.fitting.em import Rules, multistart_em
from bayesmix.fitting.rows import Rows

MODEL, ROWS = plain_model(Family.named("VVV"), 3), Rows(np.zeros((4, 3)), np.ones(4))


@pytest.mark.parametrize("labels", [[0, 1, 2, 0], [0, -1, 0, 0], [0, 1, 0], [0.0, 1.0, 0.0, 1.0]])
def test_labels_must_name_a_component_for_every_row(labels):
    with pytest.raises(ValueError, match="from 0 to 1"):
        ROWS.statistics_from_labels(MODEL, np.array(labels), 2)


def test_rows_must_have_the_features_of_the_model():
    with pytest.raises(ValueError, match="has 3 features"):
        Rows(np.zeros((4, 2)), np.ones(4)).classify(MODEL, MODEL.new_parameters(2), "labels")


def test_weights_must_be_as_many_as_the_rows():
    with pytest.raises(ValueError, match="3 weights for 4 rows"):
        Rows(np.zeros((4, 2)), np.ones(3))


def test_statistics_and_parameters_must_have_one_layout():
    diagonal = plain_model(Family.named("VVI"), 3)
    with pytest.raises(ValueError, match="statistics have shape"):
        ROWS.e_step(MODEL, MODEL.new_parameters(2), False, MODEL.new_statistics(1))
    with pytest.raises(ValueError, match="parameters have shape"):
        ROWS.classify(MODEL, diagonal.new_parameters(2), "labels")
    with pytest.raises(ValueError, match="statistics have shape"):
        multistart_em(MODEL, ROWS, diagonal.new_statistics(1, 2), Rules(1.0, 10))
