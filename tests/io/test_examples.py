import doctest

import pytest

import bayesmix as bm
from bayesmix.runtime.messages import Message


@pytest.mark.parametrize(
    "documented",
    [
        bm.read_table,
        bm.read_methylation,
        bm.read_methylation_counts,
        bm.read_geo_samples,
        bm.segment,
        Message,
    ],
    ids=lambda documented: documented.__name__,
)
def test_the_example_in_the_docstring_holds(documented):
    (example,) = (test for test in doctest.DocTestFinder().find(documented) if test.examples)
    assert doctest.DocTestRunner().run(example).failed == 0
