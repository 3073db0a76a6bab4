import tracemalloc

import numpy as np
import pandas as pd
import pytest

from demur.bundle.schema import Input, Schema
from demur.errors import DataError
from demur.files.sources import located, open_source, read_parts
from demur.inputs import input_of

X = np.arange(30_000.0).reshape(5000, 2, 3)


def schema_of(features=None, **shapes):
    inputs = [Input(name=name, dtype="float32", shape=shape) for name, shape in shapes.items()]
    return Schema(inputs=inputs, features=features)


def read(data, schema):
    kind, rows = input_of(schema), []
    for batch, chunk in read_parts(open_source(data), kind):
        with located(chunk, first=None):
            kind.check(batch)
        rows.append(kind.flat(batch))
    return np.vstack(rows)


@pytest.fixture
def npz(tmp_path):
    def save(**arrays):
        np.savez_compressed(tmp_path / "rows.npz", **arrays)
        return tmp_path / "rows.npz"

    return save


@pytest.mark.parametrize(
    "x",
    [X, np.asfortranarray(X), X.astype(">i4"), X.reshape(-1, 6), X[:, None]],
    ids=["plain", "by column", "big-endian", "flat", "axis of one"],
)
def test_every_layout_gives_the_same_rows(x, npz):
    rows = read(npz(windows=x, seed=7), schema_of(x=(2, 3)))
    np.testing.assert_array_equal(rows, X.reshape(-1, 6))


def test_arrays_are_matched_to_inputs_by_name(npz):
    rows = read(npz(b=X[:, 1], other=X, a=X[:, 0]), schema_of(a=(3,), b=(3,)))
    np.testing.assert_array_equal(rows, X.reshape(-1, 6))


def test_labels_and_times_stay_with_their_rows(npz):
    path = npz(x=X, y=np.arange(5000).astype(str), at=np.arange(5000).astype("datetime64[m]"))
    kind = input_of(schema_of(x=(2, 3)))
    *_, (batch, last) = read_parts(open_source(path), kind, texts=["y"], times=["at"])
    ends = kind.flat(batch)[-1, -1], last.texts["y"][-1], last.times["at"][-1]
    assert ends == (29_999, "4999", 4999 * 60)


def test_memory_does_not_grow_with_the_file(npz):
    path = npz(x=np.zeros((400_000, 10)))  # 32 MB
    tracemalloc.start()
    try:
        parts = read_parts(open_source(path), input_of(schema_of(x=(10,))))
        rows = sum(batch.row_count for batch, _ in parts)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert rows == 400_000 and peak < 4e6


@pytest.mark.parametrize(
    ("words", "arrays"),
    [
        (r"\[3, 2\], and the model takes \[2, 3\]", {"x": X.swapaxes(1, 2)}),
        ("no array named 'x'", {"train": X, "test": X}),
        ("no rows", {"x": X[:0]}),
        ("pickled", {"x": X[:2].astype(object)}),
        ("not numbers", {"x": X[:2].astype(complex)}),
        (r"row 4000: 'x\[0\]\[1\]' is missing", {"x": np.where(X == 24_001, np.nan, X)}),
    ],
)
def test_unfit_arrays_are_refused(words, arrays, npz):
    with pytest.raises(DataError, match=words):
        read(npz(**arrays), schema_of(x=(2, 3)))


def test_arrays_of_unequal_length_are_refused(npz):
    with pytest.raises(DataError, match="differ in length"):
        read(npz(a=X[:, 0], b=X[1:, 1]), schema_of(a=(3,), b=(3,)))


@pytest.mark.parametrize("damage", [lambda b: b[:-99], lambda b: b[:999] + bytes(9) + b[1008:]])
def test_a_damaged_file_is_named(damage, tmp_path):
    path = tmp_path / "rows.npz"
    np.savez(path, x=X)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DataError, match=r"Cannot read .*rows\.npz"):
        read(path, schema_of(x=(2, 3)))


def test_a_frame_is_read_by_name_whatever_its_types():
    frame = pd.DataFrame({"note": ["p", "q"], "b": pd.array([1, 2], "Int64"), "a": [True, False]})
    frame["c"] = pd.Series([0.5, 3], dtype=object)
    assert read(frame, schema_of(("a", "b", "c"), x=(3,))).tolist() == [[1, 1, 0.5], [0, 2, 3]]


def test_a_frame_may_have_a_feature_called_as_the_input_is():
    frame = pd.DataFrame({"y": [1, 2], "x": [3, 4]})
    assert read(frame, schema_of(("x", "y"), x=(2,))).tolist() == [[3, 1], [4, 2]]


def test_the_cell_that_made_a_frames_column_text_is_named():
    with pytest.raises(DataError, match=r"'a' .* such as '\?'.*NaN for a missing"):
        read(pd.DataFrame({"a": ["1.5", "?"]}), schema_of(("a",), x=(1,)))


def test_a_masked_value_counts_as_missing():
    with pytest.raises(DataError, match=r"row 1: .* is missing"):
        read(np.ma.masked_equal([[1, 2], [3, -999]], -999), schema_of(x=(2,)))


def test_a_table_for_a_model_without_names_must_state_each_columns_place(tmp_path):
    path = tmp_path / "rows.csv"
    for header in ("1,0", "x[1],x[0]"):
        path.write_text(f"{header}\n1.5,2.5\n")
        assert read(path, schema_of(x=(2,))).tolist() == [[2.5, 1.5]]
    path.write_text("b,a\n1,2\n")
    with pytest.raises(DataError, match="`features=`"):
        read(path, schema_of(x=(2,)))
