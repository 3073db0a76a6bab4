"""This checkout's speed over an earlier commit's. Run: python -m benchmarks.baseline COMMIT"""

import argparse
import contextlib
import json
import statistics
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks import harness

_ROOT = Path(__file__).parents[1]
_LOADS = [(1, 1), (1, 64), (256, 4)]  # rows in a request, and requests at a time
_STARTS = 8
_ROUNDS = 4
_SECONDS = 1


@contextlib.contextmanager
def served(checkout: Path, journal: bool, body: bytes) -> Iterator[str]:
    """Each serves its own `market` demo, since an earlier commit may not read a later bundle."""
    port = harness.free_port()
    url = f"http://127.0.0.1:{port}/v1/models/market/predict"
    command = [*harness.DEMUR, "serve", checkout / "models/market", "--port", port]
    with tempfile.TemporaryDirectory() as folder:
        if journal:
            command += ["--journal", f"sqlite:///{folder}/journal.db"]
        with harness.started(command, cwd=checkout / "service"):
            harness.await_answer(url, body)
            yield url


def compared(earlier: Path, journal: bool, rows: int, connections: int) -> str:
    cases = json.loads((_ROOT / "models/market/requests.json").read_text())
    row = next(list(case["row"].values()) for case in cases if case["decision"] == "trade")
    body = json.dumps({"instances": [row] * rows}).encode()
    ratios = []
    # One process can be lucky for its whole life, so each pair is started several times.
    for _ in range(_STARTS):
        with served(_ROOT, journal, body) as now, served(earlier, journal, body) as then:
            for url in (now, then):
                harness.wrk(url, body, connections, _SECONDS)
            for turn in range(_ROUNDS):
                order = (now, then) if turn % 2 else (then, now)
                rates = {url: harness.wrk(url, body, connections, _SECONDS) for url in order}
                ratios.append(rates[now].per_second / rates[then].per_second)
    low, median, high = statistics.quantiles(ratios)
    return f"{median:.2f} ({low:.2f} to {high:.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit")
    command = ["git", "archive", parser.parse_args().commit, "service", "models/market"]
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xC", folder], input=subprocess.check_output(command), check=True)
        lines = [
            [name, *(compared(Path(folder), journal, *load) for load in _LOADS)]
            for name, journal in (("None", False), ("SQLite", True))
        ]
    loads = [f"{rows}-row requests, {connections} at a time" for rows, connections in _LOADS]
    print(harness.table(["Journal", *loads], lines))


if __name__ == "__main__":
    main()
