"""`evaluate --check` passes only on evidence."""

import pytest

import demur
from demur.errors import DemurError
from support import labelled
from support.commands import run


@pytest.fixture(scope="module")
def version(tmp_path_factory):
    model = labelled.classifier(tmp_path_factory.mktemp("check") / "m")
    return demur.calibrate(model, labelled.class_rows(2000), target="y", max_error=0.15)


def check(version, rows, folder):
    run("evaluate", version, labelled.saved(rows, folder / "t.csv"), "--target", "y", "--check")


def sure_rows(count):
    rows = labelled.class_rows(count, seed=1)
    return rows[abs(rows.a) > 0.7]


def test_fresh_rows_that_bear_the_promise_out_pass(version, tmp_path):
    check(version, sure_rows(2000), tmp_path)
    assert demur.evaluate(version, sure_rows(2000), target="y")["verdict"]["state"] == "kept"


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (labelled.class_rows(2000), "fitted to these rows"),
        (sure_rows(2000)[:6], "Can't tell"),
        (sure_rows(2000)[:6].sample(600, replace=True, random_state=0), "Can't tell"),
        (labelled.class_rows(300, seed=1).assign(c=lambda rows: rows.c + 50), "none of these rows"),
    ],
    ids=["calibration rows", "six rows", "copies of six rows", "no trade"],
)
def test_rows_that_prove_nothing_fail(version, tmp_path, rows, words):
    with pytest.raises(DemurError, match=f"--check failed.*{words}"):
        check(version, rows, tmp_path)
