from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from demur.errors import DataError
from demur.files.tables import open_table

NAN = float("nan")


@pytest.fixture
def save(tmp_path):
    def save(columns):
        path = tmp_path / "data.parquet"
        pq.write_table(pa.table(columns), path, row_group_size=2)
        return path

    return save


@pytest.mark.parametrize(
    "column",
    [
        pa.array([1, None, 0], pa.int8()),
        pa.array([1, None, 0], pa.float32()),
        [True, None, False],
        [Decimal("1.000"), None, Decimal("0.000")],
        ["1,0", "N/A", " 0 "],
        pa.array(["1", None, "0"]).dictionary_encode(),
    ],
)
def test_numbers_of_any_type(save, column):
    table = open_table(save({" Sepal.Width": column, "other": [[1], [], None]}))
    chunks = list(table.chunks(["sepal.width"], rows=2))
    numbers = np.concatenate([chunk.numbers for chunk in chunks])
    np.testing.assert_array_equal(numbers, [[1], [NAN], [0]])
    assert chunks[-1].where(0) == "data.parquet row 3"


def test_texts_and_times(save):
    columns = {
        "word": [" a ", ""],
        "whole": [2**60 + 1, None],
        "real": [1.0, NAN],
        "day": [date(1970, 1, 2), None],
        "moment": pa.array([datetime(1970, 1, 2, tzinfo=UTC), None], pa.timestamp("ns", "+09:00")),
        "written": ["2 Jan 1970", None],
        "__index_level_0__": [5, 7],
    }
    table = open_table(save(columns))
    assert table.columns == list(columns)[:-1]
    (chunk,) = table.chunks([], table.columns[:3], table.columns[3:])
    assert chunk.texts == {
        "word": ["a", None],
        "whole": ["1152921504606846977", None],
        "real": ["1", None],
    }
    np.testing.assert_array_equal(list(chunk.times.values()), [[86400, NAN]] * 3)


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([1.0, 2.0, np.inf], "data.parquet row 3, column 'a': 'inf' is infinite"),
        (["1", "two"], "row 2, column 'a': 'two' is not a number"),
        ([date(2024, 1, 2)], "'2024-01-02' is not a number"),
        ([[1.0, 2.0]], "not single values"),
        (pa.array([], pa.float64()), "no rows"),
    ],
)
def test_wrong_columns_are_refused(save, column, message):
    with pytest.raises(DataError, match=message):
        list(open_table(save({"a": column})).chunks(["a"], rows=2))


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-20], lambda data: data[:4] + b"\xff" * 40 + data[44:]],
)
def test_damaged_files_are_refused(save, damage):
    path = save({"a": [1.0, 2.0, 3.0]})
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match="damaged or is not Parquet"):
        list(open_table(path).chunks(["a"]))
