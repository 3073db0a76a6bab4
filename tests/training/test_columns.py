"""How training reads each kind of column, and what it says where it may be wrong."""

import numpy as np
import pandas as pd
import pytest

from demur.errors import DataError
from demur.files.sources import open_source
from demur.heads.class_names import class_positions
from demur.inputs import input_of
from demur.inputs.categories import Categories
from demur_export.training.examples import read_examples

ROWS = 60
JOINED = "Z\u00fcrich"
SPLIT = "Zu\u0308rich"


@pytest.fixture
def read(tmp_path):
    def read(features=(), **columns):
        table = {"a": np.linspace(-1, 1, ROWS), "y": ["no", "yes"]} | columns
        frame = pd.DataFrame({name: np.resize(cells, ROWS) for name, cells in table.items()})
        frame.rename(columns={"nameless": ""}).to_csv(tmp_path / "t.csv", index=False)
        return read_examples(open_source(tmp_path / "t.csv", ["y"]), ["y"], features, None, None)

    return read


def each(pattern):
    return [pattern.format(7 * row + 10) for row in range(ROWS // 2)]


def test_plain_columns_get_no_warning(read, caplog):
    columns = {
        "blood": ["A+", "A-", "B+"],
        "slot": ["09:30", "14:00"],
        "band": ["10-19", "20-29"],
        "zip": each("z{}")[:10],
        "place": ["1st", "2nd", "3rd"],
    }
    assert read(**columns).schema.features == ("a", *columns)
    assert not caplog.messages


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        (each("{}%"), "numbers with a unit"),
        (each("${}.50"), "numbers with a unit"),
        (each("{} kg")[:10] + each("{}"), "numbers with a unit"),
        ([f"{'' if row % 4 else 'PC '}{17000 + 31 * row}" for row in range(ROWS)], "an id"),
        (["2026-03-01T09:00:00+00:00"], "dates"),
        (["2026-03-01T09:00:00.123Z", "2026-03-02T10:00:00.456Z", "NA"], "dates"),
        (["1 Mar 2026", "2 Mar 2026"], "dates"),
    ],
)
def test_a_column_that_is_neither_quantity_nor_category_is_left_out(read, cells, words, caplog):
    assert read(odd=cells).schema.features == ("a",)
    (message,) = caplog.messages
    assert "'odd'" in message and words in message and "left out" in message
    with pytest.raises(DataError, match=words):
        read(["a", "odd"], odd=cells)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"region": ["EU", "NA", "AS"]}, "'region' holds 'NA', which is read as a missing"),
        ({"y": ["EU", "NA", "AS"]}, "'y' holds 'NA', which is read as a missing"),
        ({"rate": ["5%", "12%"]}, "'rate' holds numbers with a unit"),
        ({"rooms": ["1", "2", "3", "many"]}, "'rooms' holds 'many' among numbers"),
        ({"ward": ["east", "west", "east,"]}, "'ward' holds both"),
        ({"nameless": [1, 2]}, "Column 3 of t.csv has no name"),
    ],
)
def test_a_doubtful_reading_is_named(read, columns, words, caplog):
    read(**columns)
    assert words in caplog.text


@pytest.mark.parametrize(
    ("labels", "words"),
    [
        (["no", "yes", "no."], "'y' holds both 'no' and 'no.'"),
        (["no", "yes"] * 29 + ["no", "yse"], "too few rows of 'yse'"),
    ],
)
def test_a_slip_among_the_labels_is_refused(read, labels, words):
    with pytest.raises(DataError, match=words):
        read(y=labels)


def test_a_question_mark_is_a_gap_among_numbers_and_labels(read):
    examples = read(b=[1, 5, "?", 6, 5], y=["no", "yes", "?"])
    assert (examples.schema.imputation, examples.schema.categories) == ({"b": 5}, {})
    assert (examples.classes, len(examples.data)) == (("no", "yes"), 40)


@pytest.mark.parametrize(
    ("columns", "words"),
    [
        ({"b": [*each("{}.5"), "V57"]}, "line 32, column 'b'.*missing value.*If it holds codes"),
        ({"y": each("{}%")}, "line 2, column 'y': '10%' is not a number"),
    ],
)
def test_a_cell_that_spoils_a_quantity_is_refused_with_its_line(read, columns, words):
    with pytest.raises(DataError, match=words):
        read(**columns)


def test_both_forms_of_an_accent_are_one_category_and_one_class(read):
    examples = read(city=[JOINED, SPLIT, "Bern"], y=[SPLIT, JOINED, "Bern"])
    assert (len(examples.schema.categories["city"]), len(examples.classes)) == (2, 2)
    assert examples.data.truth[:3].tolist() == [1, 1, 0]
    kind = input_of(examples.schema)
    rows = kind.flat(kind.read([[0, JOINED], [0, SPLIT], [0, SPLIT.upper()]]))
    assert rows[:, 1].tolist() == [1, 1, 1]
    assert class_positions([SPLIT], ["Bern", JOINED]) == {SPLIT: 1}


def test_a_bundle_that_holds_both_forms_keeps_its_codes():
    assert list(map(Categories([SPLIT, JOINED]).code, [SPLIT, JOINED])) == [0, 1]
