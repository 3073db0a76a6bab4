"""The journal under kill -9, under load and when large. Run: python -m benchmarks.journal"""

import argparse
import contextlib
import itertools
import json
import os
import random
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from benchmarks import harness, journals

_MODEL = Path(__file__).parents[1] / "models/market"
_PREDICT = "/v1/models/market/predict"
_INFER = "/v2/models/market/infer"
_REQUESTS = json.loads((_MODEL / "requests.json").read_text())
_CASES = {case["decision"]: case["row"] for case in _REQUESTS}
_KILLS = 20
_CALLERS = 8


def _body(*decisions: str) -> bytes:
    rows = [list(_CASES[decision].values()) for decision in decisions]
    return json.dumps({"instances": rows}).encode()


def _until_cut_off(url: str) -> list[str]:
    answered = []
    with httpx.Client(trust_env=False) as http, contextlib.suppress(httpx.TransportError):
        while True:
            reply = http.post(url + _PREDICT, content=_body("trade"))
            answered.append(reply.raise_for_status().json()["id"])
    return answered


def kills(journal: str, folder: Path) -> str:
    answered: list[str] = []
    for turn in range(_KILLS):
        serving = harness.demur_server("serve", _MODEL, "--journal", journal, "--workers", 2)
        with serving as (url, pid), ThreadPoolExecutor(_CALLERS) as pool:
            harness.await_answer(url + _PREDICT, _body("trade"))
            time.sleep(1)  # until the second worker is ready too
            callers = pool.map(_until_cut_off, [url] * _CALLERS)
            time.sleep(random.Random(turn).uniform(0.5, 1.5))
            os.killpg(pid, signal.SIGKILL)
            answered += itertools.chain(*callers)
    out = Path(tempfile.mkdtemp(dir=folder), "all.parquet")
    export = ["journal", "export", "market", "--out", out, "--journal", journal]
    subprocess.run([*harness.DEMUR, *export], check=True, stdout=subprocess.DEVNULL)
    return f"{len(set(answered) - set(pd.read_parquet(out).id))} of {len(answered):,}"


def lone_rows(url: str) -> harness.Load:
    return harness.wrk(url + _PREDICT, _body("trade"), 64, 5)


def binary_batches(url: str) -> harness.Load:
    """Of 256 rows that all differ, since a database would compress copies to nothing."""
    usual = np.array(list(_CASES["trade"].values()))
    rows = np.random.default_rng(0).normal(usual, 0.02, (256, len(usual))).astype(np.float32)
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": rows.nbytes}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return harness.wrk(url + _INFER, text + rows.tobytes(), 4, 2, len(text))


def throughput(journal: str, send_load: Callable[[str], harness.Load]) -> str:
    with (
        harness.demur_server("serve", _MODEL) as (off, _),
        harness.demur_server("serve", _MODEL, "--journal", journal) as (on, _),
    ):
        time.sleep(3)
        turns = [[send_load(url) for url in (on, off)] for _ in range(5)]
    assert not any(load.refused or load.broken for turn in turns for load in turn), turns
    ratios = [kept.per_second / unkept.per_second for kept, unkept in turns]
    median = statistics.median(kept.per_second for kept, _ in turns)
    return f"{harness.spread(ratios, '.0%')}; {median:,.0f} a second"


def _fill(url: str, rows: int) -> None:
    """With one row a request, which makes the most entries. A tenth of them wait for review."""
    stored = 0
    with httpx.Client(trust_env=False) as http:
        for decision, share in itertools.cycle([("trade", 0.9), ("human-review", 0.1)]):
            goal = min(stored + share * rows / 4, rows)
            while stored < goal:
                harness.wrk(url + _PREDICT, _body(decision), 1 if rows < 10**5 else 128, 1)
                stored = http.get(f"{url}/v1/overview").json()["models"][0]["rows"]
            if stored >= rows:
                return


def at_scale(new_journal: Callable[[], str]) -> list[str]:
    with (
        harness.demur_server("serve", _MODEL, "--journal", new_journal()) as (small, _),
        harness.demur_server("serve", _MODEL, "--journal", new_journal()) as (large, _),
        httpx.Client(trust_env=False) as http,
    ):
        _fill(small, 10_000)
        _fill(large, 1_000_000)
        figures = []
        for path in ("/v1/reviews?limit=50", "/v1/overview"):
            calls = {
                url: lambda address=url + path: http.get(address).raise_for_status()
                for url in (small, large)
            }
            seconds = harness.interleaved(calls)
            figures.append(
                f"{seconds[large] / seconds[small]:.2f} ({1000 * seconds[large]:.0f} ms)"
            )
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    journals.add_option(parser)
    parser.add_argument("--only-throughput", action="store_true")
    options = parser.parse_args()
    header = ["Throughput, relative to no journal", "The same in binary batches"]
    if not options.only_throughput:
        pages = ["Review queue, large journal / small", "Overview, large journal / small"]
        header = [f"Answers lost in {_KILLS} kills", *header, *pages]
    lines = []
    for database in options.database:
        with tempfile.TemporaryDirectory() as folder, journals.of_kind(database) as new_journal:
            line = [journals.NAMES[database]]
            if not options.only_throughput:
                line.append(kills(new_journal(), Path(folder)))
            line += [throughput(new_journal(), load) for load in (lone_rows, binary_batches)]
            if not options.only_throughput:
                line += at_scale(new_journal)
            lines.append(line)
    print(harness.table(["Database", *header], lines))


if __name__ == "__main__":
    main()
