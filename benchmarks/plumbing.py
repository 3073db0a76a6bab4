"""What Demur's own plumbing buys over stock parts. Run: python -m benchmarks.plumbing"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

from benchmarks import harness, workload

from demur.engine.cores import available_cores

LOADS = [(1, 1), (1, 64), (256, 2), (256, 4)]  # rows in a request, connections
WORKERS = ["--workers", available_cores()]
APP = "benchmarks.plain_app"
UVICORN = [sys.executable, "-m", "uvicorn", f"{APP}:app", *WORKERS, "--no-access-log"]
UVICORN += ["--no-proxy-headers", "--no-server-header", "--no-date-header"]
GRANIAN = [sys.executable, "-m", "granian", f"{APP}:app", *WORKERS, "--interface", "asgi"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    with ExitStack() as stack:
        models = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workload.bundle(workload.weights(), models / "bench")
        commands = {
            "Demur": [*harness.DEMUR, "serve", models],
            "uvicorn's workers, with Demur's protocol": [*UVICORN, "--http", f"{APP}:Protocol"],
            "uvicorn's workers, through ASGI": UVICORN,
            "Granian's workers, through ASGI": GRANIAN,
        }
        urls = {}
        for name, command in commands.items():
            port = harness.free_port()
            stack.enter_context(harness.started([*command, "--port", port], {"MODELS": models}))
            urls[name] = f"http://127.0.0.1:{port}/v1/models/bench/predict"
            harness.await_answer(urls[name], body(1))
        rates = defaultdict(list)
        for _ in range(rounds):
            for rows, connections in LOADS:
                for name, url in urls.items():
                    load = harness.wrk(url, body(rows), connections, 1)
                    rates[name, rows, connections].append(load.per_second)

    def cell(name: str, *load: int) -> str:
        pairs = zip(rates["Demur", *load], rates[name, *load], strict=True)
        ratios = [ours / theirs for ours, theirs in pairs]
        return f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"

    header = ["Demur over", *(f"{rows} row(s), {count} connection(s)" for rows, count in LOADS)]
    lines = [[name, *(cell(name, *load) for load in LOADS)] for name in list(commands)[1:]]
    print(harness.table(header, lines))


def body(rows: int) -> bytes:
    return json.dumps({"instances": workload.rows(rows).tolist()}).encode()


if __name__ == "__main__":
    main()
