"""Drift between hospitals, beside Evidently. Run: python -m benchmarks.drift DATA"""

import itertools
import math
import os
import subprocess
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning
from benchmarks.serving.contenders import environment

import demur
from demur.engine.choices import ON_CPU
from demur.pipeline.drift.signals import Drift
from demur.pipeline.drift.usual_inputs import UsualInputs
from demur.pipeline.drift.whole import DriftTests, LiveRows
from demur.pipeline.ensemble import Ensemble

_TARGET = "disease"
_KNOWN = ["cleveland", "hungary"]
_TRAINING_ROWS = 300
_CALIBRATION_ROWS = 150
_QUIET_ROWS = 1000
_LONG = 10_000
_MODELS = 10
_WINDOWS = (25, 100)
_LIKE = "like the calibration rows"
_LATER = f", after {_QUIET_ROWS:,} usual rows"
_QUIET = {"DO_NOT_TRACK": "1", "EVIDENTLY_DISABLE_TELEMETRY": "1"}


def shown_by(ensemble: Ensemble, rows: pd.DataFrame, parts: list, usual: UsualInputs) -> Iterator:
    """The test's state after each part of a stream. A row that is refused shows nothing."""
    kind, features = ensemble.input, list(ensemble.input.schema.features)
    records = rows[features].astype(object).where(rows[features].notna(), None).to_dict("records")
    batch = kind.read(records, forgiving=True)
    kind.note_bad_values(batch)
    places = np.delete(np.arange(len(rows)), list(batch.faults))
    good = batch.good_rows()
    sites = [{"site": site} for site in rows.site.to_numpy()[places]] if "site" in rows else ()
    live = LiveRows(ensemble.assess(good).matrix, kind.flat(good), sites)
    tests, drift, bets = DriftTests(ensemble, ensemble.manifest.fits, usual), Drift(), None
    for start, end in itertools.pairwise([0, *parts]):
        if len(sent := np.flatnonzero((places >= start) & (places < end))):
            bets = tests.observe(0, drift, bets, live.take(sent))
        yield end, drift


def first_alarm(ensemble: Ensemble, rows: pd.DataFrame, alike: int) -> float:
    """Among the rows sent. The first are drawn `alike`, so their order can't matter."""
    parts = range(max(alike, 1), len(rows) + 1)
    states = shown_by(ensemble, rows, parts, ensemble.usual_inputs)
    return next((sent for sent, drift in states if drift.is_shown), math.inf)


def of_one_model(source: Path, streams: int, for_peer: int, folder: Path, seed: int) -> list[dict]:
    """The known hospitals' other patients are the population that calibration draws from."""
    rows = pd.read_csv(source).sample(frac=1, random_state=seed)
    random = np.random.default_rng(seed)
    hospital = rows.pop("hospital")
    known = rows[hospital.isin(_KNOWN)]
    model = folder / f"model{seed}"
    alarms = []
    trained = demur.export.train(known[:_TRAINING_ROWS], model, target=_TARGET)
    draw = partial(known[_TRAINING_ROWS:].sample, replace=True, random_state=random)
    for turn in range(streams):
        held = draw(_CALIBRATION_ROWS)
        version = demur.calibrate(trained, held, target=_TARGET)
        ensemble = Ensemble(version, ON_CPU)
        live = {_LIKE: draw(_LONG)}
        for name in ("switzerland", "va_long_beach"):
            live[name] = rows[hospital == name].sample(frac=1, random_state=random)
            live[name + _LATER] = pd.concat([draw(_QUIET_ROWS), live[name]])
        for name, stream in live.items():
            alike = _LONG if name == _LIKE else _QUIET_ROWS if name.endswith(_LATER) else 0
            alarm = first_alarm(ensemble, stream, alike)
            if name.endswith(_LATER):
                alarm -= _QUIET_ROWS
            alarms.append({"stream": name, "alarm": alarm})
            if turn < for_peer and not name.endswith(_LATER):
                (folder / name).mkdir(exist_ok=True)
                both = pd.concat(
                    [held.assign(live=False), stream.assign(live=True)], ignore_index=True
                )
                both.drop(columns=_TARGET).to_parquet(folder / name / f"{seed}-{turn}")
    return alarms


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
    if options.for_peer:
        python = environment(options.environments, "evidently") / "python"
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(2) as pool:
        source = options.data / "clinical/heart_disease.csv"
        folder = Path(directory)
        work = partial(of_one_model, source, options.streams, options.for_peer, folder)
        by_model = learning.in_parallel(work, range(_MODELS))
        alarms = pd.DataFrame([alarm for of_model in by_model for alarm in of_model])
        lines = []
        for stream, of_stream in alarms.groupby("stream", sort=False):
            peer = ["", ""]
            if (folder / stream).exists():
                run = partial(with_evidently, python, streams=folder / stream)
                peer = [cell(stream, peer_alarms) for peer_alarms in pool.map(run, _WINDOWS)]
            lines.append([stream, cell(stream, of_stream.alarm.to_numpy()), *peer])
    peers = [f"Evidently, windows of {window} rows" for window in _WINDOWS]
    print(harness.table(["Stream", "Demur", *peers], lines))


if __name__ == "__main__":
    main()
