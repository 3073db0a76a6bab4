"""Commands whose input can be read in two ways change nothing."""

from datetime import UTC, datetime
from types import SimpleNamespace

import pandas as pd
import pytest

from demur.cli.journal import removal
from demur.errors import DemurError
from support.commands import run
from support.outcomes import SURE, standing
from support.server import Server

WARD = [
    {"patient": 2, "date": "2020-03-02", "dose": 0.5, "urgent": True, "time": "night", "a": "x"},
    {"patient": 1, "date": "2020-03-13T08:30:00.123456789Z"},
    {"date": "unknown"},
    {},
]


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    """The ids of the first two answers are each the other's patient."""
    folder = tmp_path_factory.mktemp("slips")
    (folder / "gauge").symlink_to(models / "gauge")
    journal = f"sqlite:///{folder}/j.db"
    with Server("serve", folder, "--journal", journal) as server:
        server.journal = ["--journal", journal]
        for number, context in enumerate(WARD, 1):
            server.predict("gauge", [SURE], id=str(number), context=context).raise_for_status()
        yield server


def record(server, folder, text, *options):
    (folder / "outcomes.csv").write_text(text)
    return run("journal", "outcomes", "gauge", folder / "outcomes.csv", *options, *server.journal)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("id,patient,value\n1,1,5\n2,2,6\n", "line 2.* '1' for 'patient'.* has 2"),
        ("ID,Row,Patient,value\n1,0,2,5\n2,0,9,6\n", "line 3.* '9' for 'Patient'.* has 1"),
        ("id,patient,value\n4,2,5\n", "line 2.* '2' for 'patient'.* has none"),
        ("id,date,value\n1,13 Mar 2020,5\n", "line 2.* for 'date'.* has '2020-03-02'"),
        ("id,dose,value\n1,0.51,5\n", "line 2.* '0.51' for 'dose'.* has 0.5"),
        ("id,patient,value\nours,2,5\n", "line 2.*no answer"),
    ],
    ids=["swapped", "with a row", "no context", "date", "number", "unknown id"],
)
def test_a_file_whose_id_and_context_name_different_rows_is_refused(
    server, tmp_path, text, problem
):
    before = standing(server, "gauge")["outcomes"]
    with pytest.raises(DemurError, match=f"{problem}.*--where.*Nothing was recorded"):
        record(server, tmp_path, text)
    assert standing(server, "gauge")["outcomes"] == before


def test_a_file_whose_id_and_context_agree_is_taken_as_is_the_export(server, tmp_path, caplog):
    saved = "id;patient;date;dose;urgent;value\n1;2,0;02.03.2020;0,50;1;5\n2;1;13.03.2020;;;6\n"
    assert "Recorded 4" in record(server, tmp_path, f"{saved}3;;;;;7\n4;99;;;;8\n")
    assert "2 were already" in record(
        server, tmp_path, "id,patient,value\n1,1,6\n2,2,5\n", "--where", "patient"
    )
    for file in (tmp_path / "all.csv", tmp_path / "all.parquet"):
        run("journal", "export", "gauge", "--out", file, *server.journal)
        assert "4 were already" in run("journal", "outcomes", "gauge", file, *server.journal)
    assert {"time", "context_time", "a", "context_a"} <= {*pd.read_parquet(file).columns}
    assert not caplog.text


def test_a_misspelt_column_is_named_in_the_error_that_it_causes(server, tmp_path):
    contexts = [{"unit": "icu", "symbol": symbol} for symbol in "AB"]
    server.predict("gauge", [SURE] * 2, id="pair", context=contexts).raise_for_status()
    with pytest.raises(DemurError, match=r"Say which `row`.*'rwo' isn't used: did you mean 'row'"):
        record(server, tmp_path, "id,rwo,value\npair,0,5\n")
    with pytest.raises(DemurError, match=r"2 rows have.*'symbl' isn't used: did you mean 'symbol'"):
        record(server, tmp_path, "unit,symbl,value\nicu,A,5\n")


@pytest.mark.parametrize("age", ["3m", "3M", "3 m"])
def test_prune_does_not_guess_between_minutes_and_months(server, age):
    with pytest.raises(DemurError, match=r"minutes or months.*3min.*3mo"):
        run("journal", "prune", "--older-than", age, *server.journal)


@pytest.mark.parametrize(
    ("age", "cutoff"),
    [
        ("3min", "2024-05-31T11:57:00"),
        ("3 minutes", "2024-05-31T11:57:00"),
        ("3mo", "2024-02-29T12:00:00"),
        ("17months", "2022-12-31T12:00:00"),
        ("999999999mo", "1970-01-01T00:00:00"),
        ("2w", "2024-05-17T12:00:00"),
    ],
)
def test_prune_takes_minutes_and_the_calendar_s_months(server, monkeypatch, age, cutoff):
    now = datetime(2024, 5, 31, 12, tzinfo=UTC).timestamp()
    monkeypatch.setattr(removal, "time", SimpleNamespace(time=lambda: now))
    printed = run("journal", "prune", "--older-than", age, "--dry-run", *server.journal)
    assert f"The cutoff is {cutoff}" in printed
