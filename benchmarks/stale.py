"""Fresh rows that are called stale, and frozen feeds. Run: python -m benchmarks.stale DATA"""

import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from benchmarks import clinical, harness, learning, stocks

import demur

_PATIENTS_A_DAY = 5
_FROZEN_ROWS = 20
_FROZEN_DAYS = 25
_HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal"
_TABLES = [
    ("SUPPORT2", "support2.csv", clinical.TARGET, clinical.FEATURES),
    ("SUPPORT2, six features", "support2.csv", clinical.TARGET, "age,sex,meanbp,hrt,resp,temp"),
    ("Heart disease", "heart_disease.csv", "disease", _HEART),
    ("Heart disease, five features", "heart_disease.csv", "disease", "age,sex,cp,chol,thalach"),
    ("Heart disease, three features", "heart_disease.csv", "disease", "age,sex,cp"),
]


class Found(NamedTuple):
    fresh: int
    called_stale: int
    held_from: int | None  # the repeat from which every frozen row is stale


def are_stale(model: demur.Model, rows: pd.DataFrame) -> np.ndarray:
    return model.predict_frame(rows).reasons.str.contains("stale").to_numpy()


def measure(version: Path, live: pd.DataFrame) -> Found:
    """The last rows then come again on each of the following days."""
    model = demur.load(version)
    called_stale = sum(are_stale(model, day).sum() for _, day in live.groupby("date"))
    last = live.tail(_FROZEN_ROWS)
    held = []
    for day in range(1, _FROZEN_DAYS + 1):
        later = live.date.max() + pd.Timedelta(days=day)
        held.append(are_stale(model, last.assign(date=later)).all())
    repeats = (repeat for repeat in range(1, _FROZEN_DAYS + 1) if all(held[repeat - 1 :]))
    return Found(len(live), int(called_stale), next(repeats, None))


def on_stocks() -> Found:
    rows = stocks.daily_rows()
    with tempfile.TemporaryDirectory() as directory:
        return measure(stocks.fitted(rows, Path(directory)), rows.loc["2007":].reset_index())


def on_patients(file: Path, target: str, features: str, seed: int) -> Found:
    """The files have no dates, so the shuffled patients arrive a few on each day."""
    rows = pd.read_csv(file).sample(frac=1, random_state=seed)[[*features.split(","), target]]
    days = pd.to_timedelta(np.arange(len(rows)) // _PATIENTS_A_DAY, "D")
    dated = rows.assign(date=pd.Timestamp("2020-01-01") + days)
    third = len(rows) // 3
    with tempfile.TemporaryDirectory() as directory:
        model = Path(directory, "m")
        demur.export.train(rows[:third], model, target=target, features=features, members=2)
        held_out = dated[third : 2 * third]
        version = demur.calibrate(model, held_out, target=target, time_column="date")
        # The training rows go live too, since more rows have more chances to meet.
        return measure(version, clinical.answerable(model, dated))


def line(name: str, runs: list[Found]) -> list[str]:
    fresh, stale = sum(run.fresh for run in runs), sum(run.called_stale for run in runs)
    counts = pd.Series([f"repeat {run.held_from}" if run.held_from else "never" for run in runs])
    held = ", ".join(f"{when} in {count}" for when, count in counts.value_counts().items())
    return [name, f"{fresh:,}", f"{stale:,} ({stale / fresh:.3%})", held]


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("--shuffles", type=int, default=10)
    options = parser.parse_args()
    lines = [line("Stock days", [on_stocks()])]
    for name, file, target, features in _TABLES:
        work = partial(on_patients, options.data / "clinical" / file, target, features)
        lines.append(line(name, learning.in_parallel(work, range(options.shuffles))))
    print(harness.table(["Rows", "Fresh rows", "Called stale", "Frozen feed held from"], lines))


if __name__ == "__main__":
    main()
