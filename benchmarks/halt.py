"""How soon a halt takes hold under load. Run: python -m benchmarks.halt"""

import contextlib
import json
import statistics
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
from benchmarks import harness, journals

_MODEL = Path(__file__).parents[1] / "models/market"
_PATH = "/v1/models/market"
_REQUESTS = json.loads((_MODEL / "requests.json").read_text())
_CASES = {case["decision"]: case["row"] for case in _REQUESTS}
_BODY = json.dumps({"instances": [list(_CASES["trade"].values())]}).encode()
_HALTS = 20
# For each server.
_CONNECTIONS = 32
_PROBES = 4

Seen = list[tuple[float, float, str]]  # when a request left, when its reply came, and its decision


@contextlib.contextmanager
def _loaded(urls: list[str]) -> Iterator[Seen]:
    seen: Seen = []
    stop = threading.Event()

    def probe(url: str) -> None:
        with httpx.Client(trust_env=False, timeout=30) as http:
            while not stop.is_set():
                sent = time.monotonic()
                reply = http.post(f"{url}{_PATH}/predict", content=_BODY).raise_for_status()
                seen.append((sent, time.monotonic(), reply.json()["predictions"][0]["decision"]))

    def load(url: str) -> None:
        while not stop.is_set():
            harness.wrk(f"{url}{_PATH}/predict", _BODY, _CONNECTIONS, 10)

    with ThreadPoolExecutor(len(urls) * (_PROBES + 1)) as pool:
        jobs = [pool.submit(job, url) for url in urls for job in (load, *[probe] * _PROBES)]
        try:
            yield seen
        finally:
            stop.set()
        for job in jobs:
            job.result()


def _delays(switch: Callable[[str], object], seen: Seen) -> list[str]:
    delays = []
    late = 0
    for _ in range(_HALTS):
        time.sleep(0.5)
        asked = time.monotonic()
        switch("halt")
        confirmed = time.monotonic()
        time.sleep(1.5)
        trades = [(sent, came) for sent, came, decision in seen if decision == "trade"]
        assert trades[-1][1] > asked - 0.5, "nothing was trading"
        delays.append(max(asked, *(came for _, came in trades)) - asked)
        late += sum(sent > confirmed for sent, _ in trades)
        switch("resume")
    return [f"{statistics.median(delays) * 1000:.0f} ms", f"{max(delays) * 1000:.0f} ms", str(late)]


def measure(name: str, journal: str) -> Iterator[list[str]]:
    serve = ("serve", _MODEL, "--journal", journal, "--workers", 2)
    with (
        harness.demur_server(*serve) as (first, _),
        harness.demur_server(*serve) as (second, _),
        httpx.Client(base_url=first, trust_env=False, timeout=30) as http,
        _loaded([first, second]) as seen,
    ):

        def by_api(action: str) -> None:
            http.post(f"{_PATH}/{action}", json={"why": "a drill"}).raise_for_status()

        def by_command(action: str) -> None:
            command = [*harness.DEMUR, action, "market", "--why", "a drill", "--journal", journal]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

        def rows() -> int:
            return int(http.get("/v1/overview").json()["models"][0]["rows"])

        for way, switch in (("API", by_api), ("Command", by_command)):
            before = rows()
            start = time.monotonic()
            figures = _delays(switch, seen)
            yield [name, way, f"{(rows() - before) / (time.monotonic() - start):,.0f}", *figures]


def main() -> None:
    lines = []
    for database, name in journals.NAMES.items():
        with journals.of_kind(database) as new_journal:
            lines += measure(name, new_journal())
    header = ["Database", "Halted by", "Requests a second", "Median delay", "Longest delay"]
    print(harness.table([*header, "Trades sent for later requests"], lines))


if __name__ == "__main__":
    main()
