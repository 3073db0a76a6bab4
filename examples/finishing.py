"""The last steps of both demos: calibrating, and choosing the rows that `demur demo` prints."""

import json
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

import demur


def calibrate(model: Path, rows: pd.DataFrame, options: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        data = Path(directory, "calibration.csv")
        rows.to_csv(data)
        command = [sys.executable, "-m", "demur", "calibrate", str(model), str(data)]
        subprocess.run([*command, *shlex.split(options)], check=True)


def promote(model: Path, why: str) -> None:
    """For a highest version that makes another promise than the one before it."""
    options = ["--drop-promise", "--who", "the demo", "--why", why]
    subprocess.run([sys.executable, "-m", "demur", "promote", str(model), *options], check=True)


def write_requests(model: Path, rows: pd.DataFrame, about: Sequence[str]) -> None:
    """One real row for each decision that occurs."""
    predictions = demur.load(model).predict(rows).predictions
    requests = []
    for decision in ("trade", "reduce", "human-review", "abstain"):
        matching = [row for row, answer in enumerate(predictions) if answer.decision == decision]
        if matching:
            row = matching[len(matching) // 2]
            values = dict(rows.iloc[row])
            requests.append({"decision": decision, "about": about[row], "row": values})
    (model / "requests.json").write_text(json.dumps(requests, indent=2) + "\n")
