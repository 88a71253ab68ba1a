import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from bayesmix import read_table
from bayesmix.io.totals import refuse_totals

IRIS = load_iris(as_frame=True).data.assign(kind=np.repeat(list("abc"), 50))
NUMBERS = IRIS.iloc[:, :4]
NAMED = NUMBERS.set_axis([f"plant {i}" for i in range(150)]).reset_index()


def row(values, **label):
    return values.to_frame().T.assign(**label)


@pytest.mark.parametrize(
    ("parts", "footer", "place"),
    [
        ([IRIS, row(NUMBERS.sum(), kind="All")], "", "151 ..All"),
        ([IRIS, row(NUMBERS.sum(), kind="Total (n=150)")], "", "151"),
        ([NAMED, row(NUMBERS.sum().round(), index="合計")], "", "151 ..合計"),
        ([NUMBERS, row(NUMBERS.sum())], "", "151"),
        ([row(NUMBERS.sum(), kind="Всего"), IRIS], "", "1 "),
        ([IRIS, row(NUMBERS.sum(), kind="All")], "\n* Without the seedlings\n", "151"),
        ([NUMBERS, row(NUMBERS.mean().round(2)), row(NUMBERS.std().round(2))], "", "151"),
        ([IRIS, row(NUMBERS.std(), kind="s"), row(NUMBERS.mean().round(1), kind="Moyenne")], "", "15[12]"),
        ([NUMBERS, NUMBERS.describe()], "", "152"),
        ([NUMBERS.mask(NUMBERS == 5), row(NUMBERS.mask(NUMBERS == 5).mean())], "", "151"),
        ([NUMBERS[:6], row(NUMBERS[:6].sum())], "", "7"),
        ([NUMBERS.iloc[:, :1], row(NUMBERS.iloc[:, :1].sum())], "", "151"),
    ],
)
def test_a_summary_is_known_by_its_numbers(tmp_path, parts, footer, place):
    (tmp_path / "t.csv").write_text(pd.concat(parts).to_csv(index=False) + footer, "utf-8")
    with pytest.raises(ValueError, match=f"Data row {place}.* totals or the means"):
        read_table(tmp_path / "t.csv")


def test_rows_of_data_are_not_taken_for_summaries():
    random, refused = np.random.default_rng(0), []
    kinds = {
        "rounded": lambda size: random.normal(50, 10, size).round(),
        "items": lambda size: random.integers(1, 6, size),
        "sparse": lambda size: random.poisson(9, size) * (random.random(size) < 0.03),
        "skewed": lambda size: random.lognormal(0, 2, size).round(2),
        "alike": lambda size: (random.normal(50, 10, size[1]) + random.normal(0, 0.2, size)).round(),
    }
    tables = {
        (kind, d, n, i): kinds[kind]((d, n))
        for kind, d, n, i in itertools.product(kinds, [1, 2, 4, 12], [5, 30, 400], range(5))
    }
    tables["centre point"] = np.array([*itertools.product([100, 200], repeat=5), [150] * 5]).T
    for name, values in tables.items():
        try:
            refuse_totals(values.astype(float), [])
        except ValueError:
            refused.append(name)
    assert refused == []
