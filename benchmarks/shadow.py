"""What a stored shadow costs the live version. Run: python -m benchmarks.shadow"""

import argparse
import contextlib
import json
import shutil
import statistics
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import httpx
from benchmarks import harness, journals

from demur.server.promotion import PromotionOptions, promote

_MODEL = Path(__file__).parents[1] / "models/market"
_ROW = list(json.loads((_MODEL / "requests.json").read_text())[0]["row"].values())
_PREDICT = "/v1/models/market/predict"


class Traffic(NamedTuple):
    rows: int
    connections: int

    def send(self, url: str, seconds: int) -> harness.Load:
        body = json.dumps({"instances": [_ROW] * self.rows}).encode()
        return harness.wrk(url + _PREDICT, body, self.connections, seconds)


_TRAFFIC = {
    "One row, one connection": Traffic(rows=1, connections=1),
    "One row, 64 connections": Traffic(rows=1, connections=64),
    "256 rows, 4 connections": Traffic(rows=256, connections=4),
}


def _promote(version: Path, shadow: bool) -> None:
    options = PromotionOptions(
        who="", why="", shadow=shadow, silent=False, drop_promise=False, timeout=60
    )
    promote(version, options)


def _cost(journal: str, folder: Path, traffic: Traffic, turns: int, seconds: int) -> list[str]:
    """Takes turns on one server, since a shadow that caught up would burden a second one."""
    model = shutil.copytree(_MODEL, folder / "market")
    p99s, rates, plain_p99s = [], [], []
    rows = rows_behind = 0
    with harness.demur_server("serve", model, "--journal", journal) as (url, _):
        traffic.send(url, 2)  # until the database's files have their usual size
        for turn in range(turns):
            loads = {}
            for is_shadowed in (turn % 2 == 0, turn % 2 == 1):
                _promote(model / "2", shadow=False)
                if is_shadowed:
                    _promote(model / "1", shadow=True)
                time.sleep(2)  # in which the shadow's process starts
                loads[is_shadowed] = traffic.send(url, seconds)
                if is_shadowed:
                    (shown,) = httpx.get(f"{url}/v1/overview", trust_env=False).json()["models"]
                    rows += shown["challenge"]["rows"]
                    rows_behind += shown["challenge"]["rows_behind"]
            assert not any(load.refused or load.broken for load in loads.values()), loads
            p99s.append(loads[True].p99_ms / loads[False].p99_ms)
            rates.append(loads[True].per_second / loads[False].per_second)
            plain_p99s.append(loads[False].p99_ms)
    return [
        f"{statistics.median(plain_p99s):.1f} ms",
        harness.spread(p99s),
        f"{statistics.median(rates):.2f}",
        f"{(rows - rows_behind) / turns / seconds:,.0f} of {rows / turns / seconds:,.0f}",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=6)
    parser.add_argument("--seconds", type=int, default=6)
    parser.add_argument("--database", choices=journals.NAMES, action="append")
    options = parser.parse_args()
    header = [
        "Database",
        "Load",
        "99th percentile alone",
        "With a shadow, over that",
        "Throughput, over that alone",
        "Rows a second that the shadow answered",
    ]
    print(harness.table(header, []))
    for database in options.database or journals.NAMES:
        for name, traffic in _TRAFFIC.items():
            with contextlib.ExitStack() as stack:
                folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
                journal = stack.enter_context(journals.of_kind(database))()
                figures = _cost(journal, folder, traffic, options.turns, options.seconds)
            print(harness.table_line([journals.NAMES[database], name, *figures]), flush=True)


if __name__ == "__main__":
    main()
