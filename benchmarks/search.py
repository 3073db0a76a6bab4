"""Searches and erasure in a small journal and a large one. Run: python -m benchmarks.search"""

import datetime
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from benchmarks import harness
from tests.support.postgres import Postgres

_MODEL = Path(__file__).parents[1] / "models/market"
_PATH = "/v1/models/market"
_CASES = {it["decision"]: it["row"] for it in json.loads((_MODEL / "requests.json").read_text())}
_SMALL, _LARGE = 10_000, 1_000_000
_BATCH, _A_DAY, _A_PATIENT, _SITES = 100, 1000, 50, 3  # rows, and a count
_HELD, _RESOLVED = 0.1, 0.2  # of the rows, and of the cases

# Each finds about as many cases in both journals, or fills its page in both.
_SEARCHES = {
    "An id": "/v1/reviews?status=all&search=batch-77",
    "A patient, by value": "/v1/reviews?status=all&search=P123",
    "A patient, by key and value": "/v1/reviews?status=all&where=patient=P123",
    "A site, which a third of all rows have": "/v1/reviews?where=site=S1",
    "A site and a day": "/v1/reviews?status=all&where=site=S1&where=date=2020-01-08",
    "A site's resolved cases, newest first": "/v1/reviews?status=resolved&search=S1&order=newest",
    "Nothing that is there": "/v1/reviews?status=all&search=nobody",
    "All resolved cases": "/v1/reviews?status=resolved",
    "The audit trail's latest verdicts": "/v1/audit?action=verdict&order=newest",
}


def _fill(url: str, rows: int) -> None:
    def batch(first: int) -> None:
        draw, id, places = random.Random(first), f"batch-{first // _BATCH}", range(_BATCH)
        held = [it for it in places if draw.random() < _HELD]
        day = datetime.date(2020, 1, 1) + datetime.timedelta(first // _A_DAY)
        request = {
            "id": id,
            "instances": [_CASES["human-review" if it in held else "trade"] for it in places],
            "context": [
                {"patient": f"P{it // _A_PATIENT}", "site": f"S{it % _SITES}", "date": str(day)}
                for it in range(first, first + _BATCH)
            ],
        }
        http.post(f"{_PATH}/predict", json=request).raise_for_status()
        for row in (it for it in held if draw.random() < _RESOLVED):
            verdict = {"id": id, "row": row, "verdict": "accept"}
            http.post(f"{_PATH}/reviews", json=verdict).raise_for_status()

    with (
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
        ThreadPoolExecutor(2) as pool,
    ):
        list(pool.map(batch, range(0, rows, _BATCH)))


def _erasing(journal: str, *options: str) -> float:
    start = time.monotonic()
    command = [*harness.DEMUR, "journal", "erase", *options, "--journal", journal]
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - start


def measure(new_journal: Callable[[], str]) -> list[str]:
    journals, figures = (new_journal(), new_journal()), []
    with (
        harness.demur_server("serve", _MODEL, "--journal", journals[0]) as (small, _),
        harness.demur_server("serve", _MODEL, "--journal", journals[1]) as (large, _),
        httpx.Client(trust_env=False) as http,
    ):
        _fill(small, _SMALL)
        _fill(large, _LARGE)
        for path in _SEARCHES.values():
            calls = {
                url: lambda it=f"{url}{path}&limit=50": http.get(it).raise_for_status()
                for url in (small, large)
            }
            found = [it().json().get("reviews") for it in calls.values()]
            assert "nobody" in path or [] not in found, path
            seconds = harness.interleaved(calls)
            figures.append(
                f"{seconds[large] / seconds[small]:.2f} ({1000 * seconds[large]:.0f} ms)"
            )
        for options in (["--where=patient=P7", "--no-compact"], ["--where=patient=P8"]):
            few, many = (_erasing(it, *options) for it in journals)
            figures.append(f"{many / few:.2f} ({many:.1f} s)")
    return figures


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres:
        in_sqlite = measure(lambda: f"sqlite:///{tempfile.mkdtemp(dir=folder)}/journal.db")
        in_postgres = measure(postgres.new_database)
    names = [*_SEARCHES, "Erasing a patient, with `--no-compact`", "Erasing a patient"]
    lines = list(zip(names, in_sqlite, in_postgres, strict=True))
    print(harness.table(["Large journal / small", "SQLite", "PostgreSQL"], lines))


if __name__ == "__main__":
    main()
