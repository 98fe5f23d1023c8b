"""Identifiers, row counters, sentinels, and new numbers far from the training rows."""

import numpy as np
import pandas as pd
import pytest

import ermcli
from ermcli.data.summary import ColumnSummary
from ermcli.errors import DataError
from tests.data.helpers import load


def table(rows=200, **columns):
    random = np.random.default_rng(0)
    return pd.DataFrame({**columns, "x": random.normal(50, 10, rows), "y": random.normal(size=rows)})


def notes(data, **options):
    return " ".join(load(data, **options).encoding.notes)


SCATTERED = np.random.default_rng(1).permutation(5000)[:200]


@pytest.mark.parametrize("name", ["id", "PassengerId", "row_no", "PID", "Customer ID", "userid", "ID_client"])
def test_an_identifier_is_left_out_unless_it_is_asked_for(name):
    frame = table(**{name: SCATTERED})
    assert load(frame).encoding.names == ["x"] and name in notes(frame)
    assert load(frame, features=[name, "x"]).encoding.names == [name, "x"]


@pytest.mark.parametrize(
    ("name", "values"),
    [
        *((name, SCATTERED) for name in ("paid", "price_index", "votes_no", "num_rooms", "Humid")),
        ("store_id", SCATTERED % 7),
        ("id", SCATTERED + 0.5),
    ],
)
def test_other_numbers_stay_without_a_note(name, values):
    frame = table(**{name: values})
    assert load(frame).encoding.names == [name, "x"] and not notes(frame)


def test_a_gap_in_an_identifier_drops_no_row():
    assert load(table(id=np.append(np.nan, SCATTERED[1:])), missing="drop").encoding.rows_used == 200


def test_a_row_counter_stays_with_a_note():
    frame = table(t=np.arange(200) + 1900)
    assert load(frame).encoding.names == ["t", "x"] and "'t' just count" in notes(frame)
    assert not notes(table(t=np.append(np.arange(199) // 2 * 2, 199)))


@pytest.mark.parametrize(
    ("column", "value", "scale"),
    [("x", -999, 1), ("x", 9999, 1), ("x", -99, 1000), ("x", 1e6, 1), ("y", -999, 1)],
)
def test_a_sentinel_gets_a_note(column, value, scale):
    frame = table() * scale
    frame.loc[[3, 77, 150], column] = value
    assert f"in '{column}' (3 rows)" in notes(frame) and f"--na={value:.0f}" in notes(frame)


def test_a_sentinel_that_the_sample_misses_is_found_on_disk(on_disk, tmp_path):
    frame = table(4000).round(1)
    frame.loc[[1, 3001], "x"] = -999
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert "-999 in 'x' (2 rows)" in notes(str(tmp_path / "t.csv"))


def test_outliers_flags_and_zeros_are_no_sentinels():
    random, rare = np.random.default_rng(0), np.arange(200) < 5
    tail = random.lognormal(0, 3, 200)
    frame = table(
        tail=tail, flag=rare * 99, pay=np.where(rare, 0, 1000 + tail % 1), once=np.append(-999, tail[1:])
    )
    assert not notes(frame)


def test_far_numbers_in_new_data_are_counted_or_refused():
    frame = table(tail=np.random.default_rng(0).lognormal(0, 4, 200))
    model = ermcli.fit(frame)
    assert not model.evaluate(frame.assign(x=frame.x * 1.5), strict=True).notes
    cents = frame.assign(x=frame.x * np.where(frame.index < 30, 100, 1))
    with pytest.warns(UserWarning, match=r"far outside.*'x' \(30 rows"):
        model.predict(cents)
    assert "far outside" in model.evaluate(cents).notes[0]
    with pytest.raises(DataError, match=r"column 'x'.*far outside"):
        model.predict(cents, strict=True)


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("shape", [(1, 3), (1025, 1), (1001, 7), (5, 2000), (9001, 50), (70, 15_000)])
def test_column_summary(shape, order):
    numbers = np.random.default_rng(0).normal(size=shape).copy(order)
    numbers[1::3, 1::2] = np.nan
    numbers[-1] = 9
    found = ColumnSummary.of(numbers)
    np.testing.assert_array_equal([found.lows, found.highs], [np.nanmin(numbers, 0), np.nanmax(numbers, 0)])
    np.testing.assert_allclose([found.sums, found.squares], [numbers.sum(0), (numbers**2).sum(0)], atol=1e-10)


def test_counted_rows_with_a_level_each_are_no_identifiers():
    frame = table(30, town=[f"t{number}" for number in range(30)], n=50)
    assert len(load(frame, counts="n").encoding.names) == 31
