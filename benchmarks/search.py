"""Searches and erasure in a small journal and a large one. Run: python -m benchmarks.search"""

import datetime
import json
import random
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from benchmarks import harness, journals

_MODEL = Path(__file__).parents[1] / "models/market"
_PATH = "/v1/models/market"
_REQUESTS = json.loads((_MODEL / "requests.json").read_text())
_CASES = {case["decision"]: case["row"] for case in _REQUESTS}
_SITES = 3
# Numbers of rows.
_SMALL = 10_000
_LARGE = 1_000_000
_BATCH = 100
_A_DAY = 1000
_A_PATIENT = 50

_HELD = 0.1  # of the rows
_RESOLVED = 0.2  # of the cases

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
        draw = random.Random(first)
        id = f"batch-{first // _BATCH}"
        places = range(_BATCH)
        held = [row for row in places if draw.random() < _HELD]
        day = datetime.date(2020, 1, 1) + datetime.timedelta(first // _A_DAY)
        request = {
            "id": id,
            "instances": [_CASES["human-review" if row in held else "trade"] for row in places],
            "context": [
                {"patient": f"P{row // _A_PATIENT}", "site": f"S{row % _SITES}", "date": str(day)}
                for row in range(first, first + _BATCH)
            ],
        }
        http.post(f"{_PATH}/predict", json=request).raise_for_status()
        for row in held:
            if draw.random() < _RESOLVED:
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
    small_journal, large_journal = new_journal(), new_journal()
    figures = []
    with (
        harness.demur_server("serve", _MODEL, "--journal", small_journal) as (small, _),
        harness.demur_server("serve", _MODEL, "--journal", large_journal) as (large, _),
        httpx.Client(trust_env=False) as http,
    ):
        _fill(small, _SMALL)
        _fill(large, _LARGE)
        for path in _SEARCHES.values():
            calls = {
                url: lambda address=f"{url}{path}&limit=50": http.get(address).raise_for_status()
                for url in (small, large)
            }
            pages = [call().json().get("reviews") for call in calls.values()]
            assert "nobody" in path or [] not in pages, path
            seconds = harness.interleaved(calls)
            figures.append(
                f"{seconds[large] / seconds[small]:.2f} ({1000 * seconds[large]:.0f} ms)"
            )
        for options in (["--where=patient=P7", "--no-compact"], ["--where=patient=P8"]):
            few = _erasing(small_journal, *options)
            many = _erasing(large_journal, *options)
            figures.append(f"{many / few:.2f} ({many:.1f} s)")
    return figures


def main() -> None:
    columns = []
    for database in journals.NAMES:
        with journals.of_kind(database) as new_journal:
            columns.append(measure(new_journal))
    names = [*_SEARCHES, "Erasing a patient, with `--no-compact`", "Erasing a patient"]
    lines = list(zip(names, *columns, strict=True))
    print(harness.table(["Large journal / small", *journals.NAMES.values()], lines))


if __name__ == "__main__":
    main()
