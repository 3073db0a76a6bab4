import csv
import io

import pandas as pd
import pytest

import demur
from demur.errors import DataError
from support.commands import run

AWKWARD = [
    'the bank, "at last", cuts',
    "NA",
    "null",
    "007",
    "",
    "two\nlines; with | marks",
    "=1+1",
    "@bank cuts",
    "Total",
]


def predicted(news, path):
    table = pd.read_csv(io.StringIO(run("predict", news, path)), keep_default_na=False)
    return table.filter(regex="up$").to_numpy().ravel()


@pytest.fixture(scope="module")
def expected(news):
    return [answer.mean["up"] for answer in demur.load(news).predict(AWKWARD).predictions]


@pytest.mark.parametrize("name", ["alone.csv", "beside.csv", "beside.tsv", "beside.parquet"])
def test_any_cell_is_a_text(news, expected, tmp_path, name):
    frame, path = pd.DataFrame({"headline": AWKWARD}), tmp_path / name
    if name.startswith("beside"):
        frame["number"] = range(len(frame))
    if name.endswith("parquet"):
        frame.to_parquet(path)
    else:
        frame.to_csv(path, index=False, sep="\t" if name.endswith("tsv") else ",")
    assert predicted(news, path) == pytest.approx(expected, abs=1e-5)


def test_a_frame_may_hold_numbers_and_gaps(news):
    model = demur.load(news)
    frame = pd.DataFrame({"headline": ["cuts", 7, None], "other": 1})
    expected = [answer.mean["up"] for answer in model.predict(["cuts", "7", ""]).predictions]
    answers = model.predict(frame).predictions
    assert [answer.mean["up"] for answer in answers] == pytest.approx(expected, abs=1e-6)
    table = model.predict_frame(frame)
    assert table.filter(regex="up$").to_numpy().ravel() == pytest.approx(expected, abs=1e-6)


def test_a_blank_line_among_texts_is_refused_as_it_would_shift_the_answers(news, tmp_path):
    (tmp_path / "rows.csv").write_text("headline\ncuts\n\nraises\n\n")
    with pytest.raises(DataError, match="line 3 could be an empty line, or an empty text"):
        run("predict", news, tmp_path / "rows.csv")


def test_a_huge_cell_is_a_bad_row_and_is_not_quoted(news, tmp_path):
    with (tmp_path / "rows.csv").open("w", newline="") as file:
        csv.writer(file).writerows([["headline"], ["cuts"], ["Ms Secret " * 10_001]])
    with pytest.raises(DataError, match=r"^rows.csv line 3: the text has 100,009 characters"):
        run("predict", news, tmp_path / "rows.csv")
    answers = run("predict", news, tmp_path / "rows.csv", "--on-bad-row", "abstain").splitlines()
    assert ["invalid-row" in line for line in answers[1:]] == [False, True]
