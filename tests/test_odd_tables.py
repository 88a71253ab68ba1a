import pytest

from tests.odd_tables import outcome


@pytest.mark.parametrize("first", range(0, 200, 50))
def test_an_odd_table_is_refused_or_gets_a_likelihood_that_scipy_confirms_and_a_posterior(first):
    outcomes = [outcome(seed) for seed in range(first, first + 50)]
    assert outcomes.count("fitted") > 30
    assert not [refusal for refusal in outcomes if "collapsed onto tied values" in refusal]


@pytest.mark.parametrize("seed", [1346, 1459, 2050])
def test_missing_cells_do_not_let_a_covariance_creep_past_what_can_be_computed(seed):
    assert outcome(seed) == "fitted"
