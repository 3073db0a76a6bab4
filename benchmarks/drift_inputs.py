"""Does drift name the input that was spoilt? Run: python -m benchmarks.drift_inputs DATA"""

import dataclasses
import math
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from benchmarks import harness, learning
from benchmarks.drift import shown_by
from scipy.signal import lfilter

import demur
from demur.bundle import store
from demur.bundle.manifest import USUAL_INPUTS_FILE
from demur.bundle.schema import Input, Schema
from demur.core.maths.wealth import FALSE_ALARM_CHANCE
from demur.core.records import Fit
from demur.engine.choices import ON_CPU
from demur.inputs import input_of
from demur.pipeline.drift import usual_inputs
from demur.pipeline.drift.inputs import InputBets, InputTest
from demur.pipeline.drift.signals import SIGNALS_SHARE
from demur.pipeline.ensemble import Ensemble

_TARGET = "disease"
_MEASURES = ["age", "trestbps", "chol", "thalach", "oldpeak"]
_TRAINING_ROWS = 300
_CALIBRATION_ROWS = 150
_LIVE_ROWS = 500
_PARTS = range(50, _LIVE_ROWS + 1, 50)
_SITES = ["a", "b", "c", "d"]
_FAULTS = {
    "None": lambda values, site: values,
    "Ten times its unit": lambda values, site: 10 * values,
    "Stuck at its median": lambda values, site: 0 * values + values.median(),
    "Higher by one standard deviation": lambda values, site: values + values.std(),
    "Higher by half of one": lambda values, site: values + values.std() / 2,
    "Ten times its unit at one site of four": lambda values, site: values.where(
        site != _SITES[0], 10 * values
    ),
}
_MEMORIES = (0.0, 0.5, 0.9, 0.99)  # the correlation of an input from one row to the next


def of_one_model(source: Path, streams: int, folder: Path, seed: int) -> list[dict]:
    """Spoils one measurement of patients who are otherwise like those of the calibration."""
    rows = pd.read_csv(source).sample(frac=1, random_state=seed)
    known = rows[rows.pop("hospital").isin(["cleveland", "hungary"])]
    random = np.random.default_rng(seed)
    trained = demur.export.train(known[:_TRAINING_ROWS], folder / f"model{seed}", target=_TARGET)
    draw = partial(known[_TRAINING_ROWS:].sample, replace=True, random_state=random)
    trials = []
    for turn in range(streams):
        version = demur.calibrate(trained, draw(_CALIBRATION_ROWS), target=_TARGET)
        ensemble, spoilt = Ensemble(version, ON_CPU), _MEASURES[turn % len(_MEASURES)]
        bundle = store.read(version)
        files = {name: data for name, data in bundle.files.items() if name != USUAL_INPUTS_FILE}
        earlier = usual_inputs.of_bundle(dataclasses.replace(bundle, files=files), ensemble)
        for fault, spoil in _FAULTS.items():
            live = draw(_LIVE_ROWS, ignore_index=True).assign(
                site=random.choice(_SITES, _LIVE_ROWS)
            )
            live[spoilt] = spoil(live[spoilt], live.site)
            *_, (_, drift) = shown_by(ensemble, live, _PARTS, ensemble.usual_inputs)
            *_, (_, bounded) = shown_by(ensemble, live, [_LIVE_ROWS], earlier)
            right = set() if fault == "None" else {spoilt}
            tallies = [move.sites for move in drift.all_moves if move.sites]
            sites = {name for tally in tallies for _, name in tally.culprits()}
            right_site = {_SITES[0]} if "site" in fault else set()
            named, named_before = (
                {move.input for move in test.inputs} for test in (drift, bounded)
            )
            delays = [move.after_rows for move in drift.inputs if move.input in right]
            trials.append(
                {
                    "fault": fault,
                    "A signal moved": bool(drift.moved),
                    "Right input": bool(named & right),
                    "delay": min(delays, default=math.inf),
                    "Wrong input": bool(named - right),
                    "Right site": bool(sites & right_site),
                    "Wrong site": bool(sites - right_site),
                    "Earlier bundle: right": bool(named_before & right),
                    "Earlier bundle: wrong": bool(named_before - right),
                }
            )
    return trials


def names_a_wandering_input(memory: float, seed: int) -> bool:
    """Five inputs wander about steady means, for 1,000 timed calibration rows and 3,000 live."""
    steps = np.random.default_rng(seed).normal(size=(5000, 5))
    held, live = np.split(lfilter([1], [1, -memory], steps, axis=0)[1000:], [1000])
    kind = input_of(Schema(inputs=[Input(name="x", dtype="float32", shape=(5,))]))
    fit = Fit(independent_rows=len(held), scores=())
    conditions = usual_inputs.counted(kind, range(5), held, np.arange(len(held)), fit)
    moves = []
    test = InputTest(kind, conditions, doubt=FALSE_ALARM_CHANCE * (1 - SIGNALS_SHARE))
    test.observe(InputBets.read(None, conditions), moves, live, np.arange(len(live)))
    return bool(moves)


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--models", type=int, default=10)
    parser.add_argument("--streams", type=int, default=20, help="of each fault, for each model")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        source = options.data / "clinical/heart_disease.csv"
        work = partial(of_one_model, source, options.streams, Path(directory))
        by_model = learning.in_parallel(work, range(options.models))
    trials = pd.DataFrame([trial for of_model in by_model for trial in of_model])
    delays = trials.pop("delay").groupby(trials.fault, sort=False).median()
    counts = trials.groupby("fault", sort=False).sum().assign(**{"Rows until named": delays})
    lines = [[fault, *(f"{count:.0f}" for count in line)] for fault, line in counts.iterrows()]
    print(harness.table(["Fault", *counts.columns], lines))
    streams = options.models * options.streams
    for memory in _MEMORIES:
        alarms = sum(names_a_wandering_input(memory, seed) for seed in range(streams))
        print(f"With a correlation of {memory}, an input is named in {alarms} of {streams}.")


if __name__ == "__main__":
    main()
