"""`demur.calibrate` and `demur.evaluate` are the commands, with keywords and data frames."""

import importlib
import inspect
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import demur
from support import labelled
from support.commands import run, run_json


def fitted(version):
    described = demur.load(version).metadata()
    described["calibration"].pop("data")
    return [described[key] for key in ("gate", "calibration", "promise", "temperature")]


@pytest.mark.parametrize("name", ["calibrate", "evaluate"])
def test_each_option_of_the_command_is_a_keyword(name):
    flags = set(re.findall(r"^  --([a-z-]+)", run(name, "--help"), re.MULTILINE)) - {"json"}
    keywords = set(inspect.signature(getattr(demur, name)).parameters) - {"path", "data"}
    assert {flag.replace("-", "_") for flag in flags} == keywords


@pytest.mark.parametrize("name", ["calibrate", "evaluate"])
def test_the_command_and_the_function_have_the_same_defaults(name):
    # The command states its own, since importing them would load numpy at every start.
    command = getattr(importlib.import_module(f"demur.cli.{name}"), name)
    options = inspect.signature(command).parameters
    for keyword in inspect.signature(getattr(demur, name)).parameters.values():
        if keyword.kind is keyword.KEYWORD_ONLY:
            assert options[keyword.name].default == keyword.default, keyword.name


def american(days):
    return pd.to_datetime(days).dt.strftime("%m/%d/%Y")


@pytest.mark.parametrize(
    "form", [str, american, pd.to_datetime, lambda dates: pd.to_datetime(dates, utc=True)]
)
def test_a_frame_calibrates_as_its_file_does(tmp_path, form):
    model, frame = labelled.classifier(tmp_path / "m"), labelled.class_rows(1500)
    frame["day"] = (np.datetime64("2020-01-01") + np.arange(1500) // 2).astype(str)
    data = labelled.saved(frame, tmp_path / "rows.csv")
    options = ["--max-error", 0.2, "--max-miss", "yes=0.3", "--time-column", "day", "--gap", 1]
    run("calibrate", model, data, "--target", "y", "--per-class", *options)
    frame["day"] = frame.day if form is str else form(frame.day)
    keywords = {"max_error": 0.2, "max_miss": {"yes": 0.3}, "time_column": "day", "gap": 1}
    written = demur.calibrate(str(model / "1"), frame, target="y", per_class=True, **keywords)
    assert written == model / "3"
    assert fitted(written) == fitted(model / "2")


def test_evaluate_returns_the_json_and_writes_the_report(tmp_path):
    model = labelled.regressor(tmp_path / "m")
    data = labelled.saved(labelled.number_rows(80).assign(ward="east"), tmp_path / "rows.csv")
    options = ["--by", "ward", "--tolerance", 2, "--shifted", data, "--adversarial", 0.01]
    keywords = {"by": "ward", "tolerance": 2, "shifted": data, "adversarial": 0.01}
    evaluation = demur.evaluate(model, data, target="y", report=tmp_path / "it.html", **keywords)
    assert evaluation == run_json("evaluate", model, data, "--target", "y", *options)
    assert "east" in (tmp_path / "it.html").read_text()


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"max_error": 10}, "`max_error=` is 10"),
        ({"coverage": "0.9"}, "`coverage=` is '0.9'"),
        ({"max_error": 0.1}, "`max_error=` needs `tolerance=`"),
        ({"max_error": 0.1, "tolerance": "wide"}, "`tolerance=` is 'wide'"),
        ({"max_error": 0.1, "max_miss": ["yes=0.1"]}, "`max_miss=` takes a share by class"),
        ({"gap": -1}, "`gap=` is -1"),
        ({"target": "a"}, "`target=` names 'a'"),
        ({"gate": {"risks": {}}}, "'risks'"),
    ],
)
def test_a_mistake_is_named_by_its_keyword_and_writes_nothing(tmp_path, keywords, words):
    model = labelled.regressor(tmp_path / "m")
    with pytest.raises(demur.DemurError, match=words):
        demur.calibrate(model, labelled.number_rows(200), **{"target": "y"} | keywords)
    assert [version.name for version in model.iterdir()] == ["1"]


def test_dates_of_unclear_order_and_a_loaded_model_are_refused(tmp_path):
    model, frame = labelled.classifier(tmp_path / "m"), labelled.class_rows(100)
    with pytest.raises(demur.DemurError, match=r"'day' in data.* no clear order"):
        demur.calibrate(model, frame.assign(day="01/02/2020"), target="y", time_column="day")
    with pytest.raises(demur.DemurError, match="is no path"):
        demur.evaluate(demur.load(model), frame, target="y")


def test_warnings_name_keywords_only_for_python(tmp_path, caplog):
    model, frame = (
        labelled.classifier(tmp_path / "m", bias=-9),
        labelled.class_rows(3000, bias=-4.5),
    )
    demur.calibrate(model, frame, target="y", max_error=0.1)
    data = labelled.saved(frame, tmp_path / "rows.csv")
    command = [sys.executable, "-m", "demur", "calibrate", model, data, "--target", "y"]
    logs = caplog.text + subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"with a higher (\S+),", logs) == ["`coverage=`", "--coverage"]
