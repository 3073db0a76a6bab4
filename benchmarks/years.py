"""What a day of a thousand symbols costs as the journal ages. Run: python -m benchmarks.years"""

import argparse
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import httpx
from benchmarks import harness, journals
from tests.support import labelled, panels

import demur
from demur.bundle import store
from demur.bundle.manifest import now

_SYMBOLS = 1000
_MONTH = 21
_FIVE_YEARS = 1260
_CALIBRATION_DAYS = 300
_EARLY_DAY = 10
_NEIGHBOURS = 4  # the days on either side, whose mean stands for a day
_PROMOTED_DAY = _MONTH + _EARLY_DAY
_PATH = "/v1/models/desk"
_TIMES = {
    "A day": "whole_s",
    "Its predictions": "predict_s",
    "Its outcomes": "outcomes_s",
    "The server's CPU": "cpu_s",
}


@dataclass(frozen=True)
class Day:
    predict_s: float
    outcomes_s: float
    cpu_s: float  # the server's, without PostgreSQL's

    @property
    def whole_s(self) -> float:
        return self.predict_s + self.outcomes_s


@dataclass(frozen=True)
class Footprint:
    descriptors: int
    metrics_bytes: int
    memory_mb: float


def certified(model: Path) -> Path:
    """It promises 10% error, with each day as one piece of evidence."""
    rows = panels.day_rows(_CALIBRATION_DAYS, size=_SYMBOLS)
    options = {"target": "y", "max_error": 0.1, "time_column": "date"}
    return demur.calibrate(labelled.classifier(model), rows, **options)


def next_version(version: Path) -> Path:
    """A server takes it for a new bundle. Calibrating each month would only slow the run."""
    bundle = store.read(version)
    provenance = bundle.manifest.provenance.model_copy(update={"created": now()})
    manifest = bundle.manifest.model_copy(update={"provenance": provenance})
    return store.write(store.Bundle(manifest, bundle.files), version.parent, check=lambda _: None)


def live_a_day(http: httpx.Client, pid: int, day: int) -> Day:
    rows = labelled.class_rows(_SYMBOLS, seed=1000 + day)
    (date,) = panels.dates(1, _CALIBRATION_DAYS + day).tolist()
    contexts = [{"symbol": f"S{number}", "date": date} for number in range(_SYMBOLS)]
    asked = {"instances": rows[labelled.FEATURES].to_numpy().tolist(), "context": contexts}
    told = [{"where": where, "value": truth} for where, truth in zip(contexts, rows.y, strict=True)]
    cpu_before = harness.cpu_seconds(pid)
    predict_s, _ = _post(http, "predict", asked)
    outcomes_s, reply = _post(http, "outcomes", {"outcomes": told})
    assert reply.json()["recorded"] == _SYMBOLS
    return Day(predict_s, outcomes_s, harness.cpu_seconds(pid) - cpu_before)


def _post(http: httpx.Client, route: str, body: object) -> tuple[float, httpx.Response]:
    content = json.dumps(body).encode()
    began = time.perf_counter()
    reply = http.post(f"{_PATH}/{route}", content=content).raise_for_status()
    return time.perf_counter() - began, reply


def footprint(http: httpx.Client, pid: int) -> Footprint:
    metrics = http.get("/metrics").raise_for_status().content
    descriptors = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    return Footprint(descriptors, len(metrics), harness.memory_mb(pid))


def measure(journal: str, model: Path, days: int) -> Iterator[list[str]]:
    """For each figure: its name, early, late, and their ratio."""
    lived, footprints = [], []
    version = certified(model)
    # A lone worker is the server's own process.
    with (
        harness.demur_server("serve", model, "--journal", journal, "--workers", 1) as (url, pid),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        _promote(version)
        for day in range(1, days + 1):
            lived.append(live_a_day(http, pid, day))
            if day in (_EARLY_DAY, _PROMOTED_DAY, days):
                footprints.append(footprint(http, pid))
            if day % _MONTH == 0 and day < days:
                version = next_version(version)
                _promote(version)
        (standing,) = http.get("/v1/overview").json()["models"]
    assert standing["version"] == version.name, "the last promotion didn't take hold"
    assert standing["trades_judged"] and not standing["breaker_tripped"], "the breaker was idle"

    around_early = lived[_EARLY_DAY - 1 - _NEIGHBOURS : _EARLY_DAY + _NEIGHBOURS]
    windows = around_early, lived[-len(around_early) :]
    for name, figure in _TIMES.items():
        # A median would hide the days on which SQLite copies its log.
        means = [statistics.mean(getattr(day, figure) for day in window) for window in windows]
        yield _line(f"{name}, ms", *(1000 * seconds for seconds in means))
    early, promoted, late = footprints
    yield _line("Descriptors", early.descriptors, late.descriptors)
    yield _line("/metrics, bytes", early.metrics_bytes, late.metrics_bytes)
    yield _line(f"The same, from day {_PROMOTED_DAY}", promoted.metrics_bytes, late.metrics_bytes)
    yield _line("Resident memory, MiB", early.memory_mb, late.memory_mb)


def _promote(version: Path) -> None:
    command = [*harness.DEMUR, "promote", str(version), "--why", "the monthly retraining"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def _line(name: str, early: float, late: float) -> list[str]:
    return [name, f"{early:,.0f}", f"{late:,.0f}", f"{late / early:.2f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--days", type=int, default=_FIVE_YEARS)
    journals.add_option(parser)
    options = parser.parse_args()
    if options.days <= _PROMOTED_DAY:
        parser.error(f"--days must be over {_PROMOTED_DAY}.")
    lines = []
    for database in options.database:
        with tempfile.TemporaryDirectory() as folder, journals.of_kind(database) as new_journal:
            figures = measure(new_journal(), Path(folder, "models/desk"), options.days)
            lines += [[journals.NAMES[database], *line] for line in figures]
    header = ["Database", "Figure", f"Day {_EARLY_DAY}", f"Day {options.days:,}", "Ratio"]
    print(harness.table(header, lines))


if __name__ == "__main__":
    main()
