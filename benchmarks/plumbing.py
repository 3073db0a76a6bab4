"""What Demur's own plumbing buys over stock parts. Run: python -m benchmarks.plumbing"""

import argparse
import json
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness, workload

from demur.bundle.schema import Input, Schema
from demur.engine.cores import available_cores
from demur.inputs import input_of
from demur.transports.http.parse import parse
from demur.transports.http.predict import decode

LOADS = [(1, 1), (1, 64), (256, 2), (256, 4)]  # rows in a request, connections
WORKERS = ["--workers", available_cores()]
APP = "benchmarks.plain_app"
STOCK_COUNTERS = [sys.executable, "-m", "benchmarks.stock_counters"]
UVICORN = [sys.executable, "-m", "uvicorn", f"{APP}:app", *WORKERS, "--no-access-log"]
UVICORN += ["--no-proxy-headers", "--no-server-header", "--no-date-header"]
GRANIAN = [sys.executable, "-m", "granian", f"{APP}:app", *WORKERS, "--interface", "asgi"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    rounds = parser.parse_args().rounds
    with ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workload.bundle(workload.weights(), models / "bench")
        commands = {
            "Demur": [*harness.DEMUR, "serve", models],
            "Demur's workers, with prometheus-client": [*STOCK_COUNTERS, "serve", models],
            "uvicorn's workers, with Demur's HTTP": [*UVICORN, "--http", f"{APP}:Protocol"],
            "uvicorn's workers, through ASGI": UVICORN,
            "Granian's workers, through ASGI": GRANIAN,
        }
        counts = stack.enter_context(tempfile.TemporaryDirectory())
        urls, env = {}, {"MODELS": models, "PROMETHEUS_MULTIPROC_DIR": counts}
        for name, command in commands.items():
            port = harness.free_port()
            stack.enter_context(harness.started([*command, "--port", port], env))
            urls[name] = f"http://127.0.0.1:{port}/v1/models/bench/predict"
            harness.await_answer(urls[name], body(1))
        rates = defaultdict(list)
        for _ in range(rounds):
            for rows, connections in LOADS:
                for name, url in urls.items():
                    load = harness.wrk(url, body(rows), connections, 1)
                    rates[name, rows, connections].append(load.per_second)

    def cell(name: str, *load: int) -> str:
        # Totals, since a stock server's rate has two modes, and a median would hide one.
        ours, theirs = rates["Demur", *load], rates[name, *load]
        ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
        return f"{sum(ours) / sum(theirs):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    header = [
        "Demur / the same app on",
        *(f"{rows}-row requests, {n} at a time" for rows, n in LOADS),
    ]
    lines = [[name, *(cell(name, *load) for load in LOADS)] for name in list(commands)[1:]]
    print(harness.table(header, lines), end="\n\n")
    print(readers())


def readers() -> str:
    """Each way of reading JSON, beside the plainer one that it falls back on."""
    names = [f"f{column}" for column in range(workload.SIZES[0])]
    kind = input_of(
        Schema(inputs=[Input(name="x", dtype="float32", shape=(len(names),))], features=names)
    )
    rows = [dict(zip(names, row, strict=True)) for row in workload.rows(256).tolist()]
    arrays = body(256)
    objects = json.dumps({"instances": rows}).encode()
    seconds = harness.interleaved(
        {
            "quick": lambda: decode(arrays, kind, 256),
            "general": lambda: kind.read(parse(arrays, "")["instances"]),
            "objects": lambda: decode(objects, kind, 256),
            "library": lambda: kind.read(json.loads(objects, object_pairs_hook=dict)["instances"]),
        }
    )
    return harness.table(
        ["256 rows as", "Compared with", "Times as fast"],
        [
            [
                "Arrays, by simdjson",
                "the general reader",
                f"{seconds['general'] / seconds['quick']:.1f}",
            ],
            [
                "Objects, by the general reader",
                "Python's `json`",
                f"{seconds['library'] / seconds['objects']:.1f}",
            ],
        ],
    )


def body(rows: int) -> bytes:
    return json.dumps({"instances": workload.rows(rows).tolist()}).encode()


if __name__ == "__main__":
    main()
