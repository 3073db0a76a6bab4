"""Drift between hospitals, beside Evidently. Run: python -m benchmarks.drift DATA"""

import math
import os
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning
from benchmarks.serving.contenders import environment

import demur
from demur.bundle.manifest_file import read_manifest
from demur.pipeline.drift import Drift

_TARGET, _KNOWN = "disease", ["cleveland", "hungary"]
_TRAINING_ROWS, _CALIBRATION_ROWS, _QUIET_ROWS, _LONG = 300, 150, 1000, 10_000
_MODELS, _WINDOWS = 10, (25, 100)
_LIKE, _LATER = "like the calibration rows", f", after {_QUIET_ROWS:,} usual rows"
_QUIET = {"DO_NOT_TRACK": "1", "EVIDENTLY_DISABLE_TELEMETRY": "1"}


def first_alarm(version: Path, rows: pd.DataFrame) -> float:
    """Among the rows sent, one at a time. A row that is refused counts too, and shows nothing."""
    said = demur.load(version).predict(rows, detail=True, on_bad_row="abstain").predictions
    drift, fit = Drift(), read_manifest(version).calibration
    # The order of rows that are drawn alike can't matter, so long streams go all at once.
    for part in np.array_split(np.arange(len(said)), 1 if len(said) == _LONG else len(said)):
        if signals := [said[at].signals for at in part if said[at].signals]:
            columns = {name: np.array([it[name] for it in signals], float) for name in signals[0]}
            unseen = {name: np.nan_to_num(it, nan=np.inf) for name, it in columns.items()}
            if drift.observe(fit, unseen, 1):
                return part[-1] + 1
    return math.inf


def of_one_model(source: Path, streams: int, for_peer: int, folder: Path, seed: int) -> list[dict]:
    """The known hospitals' other patients are the population that calibration draws from."""
    rows, random = (
        pd.read_csv(source).sample(frac=1, random_state=seed),
        np.random.default_rng(seed),
    )
    hospital = rows.pop("hospital")
    known, model, found = rows[hospital.isin(_KNOWN)], folder / f"model{seed}", []
    trained = demur.export.train(known[:_TRAINING_ROWS], model, target=_TARGET)
    draw = partial(known[_TRAINING_ROWS:].sample, replace=True, random_state=random)
    for turn in range(streams):
        version = demur.calibrate(trained, held := draw(_CALIBRATION_ROWS), target=_TARGET)
        live = {_LIKE: draw(_LONG)}
        for name in ("switzerland", "va_long_beach"):
            live[name] = rows[hospital == name].sample(frac=1, random_state=random)
            live[name + _LATER] = pd.concat([draw(_QUIET_ROWS), live[name]])
        for name, own in live.items():
            alarm = first_alarm(version, own) - _QUIET_ROWS * name.endswith(_LATER)
            found.append({"stream": name, "alarm": alarm})
            if turn < for_peer and not name.endswith(_LATER):
                (folder / name).mkdir(exist_ok=True)
                both = pd.concat(
                    [held.assign(live=False), own.assign(live=True)], ignore_index=True
                )
                both.drop(columns=_TARGET).to_parquet(folder / name / f"{seed}-{turn}")
    return found


def with_evidently(python: Path, window: int, streams: Path) -> np.ndarray:
    command = [python, Path(__file__).with_name("with_evidently.py"), streams, str(window)]
    return np.array(subprocess.check_output(command, env=os.environ | _QUIET).split(), float)


def cell(stream: str, alarms: np.ndarray) -> str:
    if stream == _LIKE:
        return f"{np.isfinite(alarms).sum()} of {len(alarms)} streams"
    delays = np.quantile(alarms[alarms > 0], [0.5, 0.9], method="higher")
    return "{:.0f} ({:.0f})".format(*delays).replace("inf", "never")


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--streams", type=int, default=20, help="of each kind, for each model")
    parser.add_argument("--for-peer", type=int, default=2, help="of those, that Evidently gets")
    parser.add_argument("--environments", type=Path, default=Path("benchmarks/.environments"))
    options = parser.parse_args()
    python = environment(options.environments, "evidently") / "python"
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(2) as pool:
        source, folder = options.data / "clinical/heart_disease.csv", Path(directory)
        work = partial(of_one_model, source, options.streams, options.for_peer, folder)
        found = pd.DataFrame(
            [it for own in learning.in_parallel(work, range(_MODELS)) for it in own]
        )
        lines = []
        for stream, own in found.groupby("stream", sort=False):
            peer = ["", ""]
            if (folder / stream).exists():
                run = partial(with_evidently, python, streams=folder / stream)
                peer = [cell(stream, it) for it in pool.map(run, _WINDOWS)]
            lines.append([stream, cell(stream, own.alarm.to_numpy()), *peer])
    peers = [f"Evidently, windows of {it} rows" for it in _WINDOWS]
    print(harness.table(["Stream", "Demur", *peers], lines))


if __name__ == "__main__":
    main()
