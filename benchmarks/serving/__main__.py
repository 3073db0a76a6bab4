"""Demur beside other model servers. Run: python -m benchmarks.serving"""

import argparse
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from benchmarks import harness, workload
from benchmarks.serving.contenders import LIMIT, OURS, Contender, contenders

from demur.engine.choices import Provider
from demur.engine.cores import available_cores
from demur.engine.fusion import fuse
from demur.engine.providers import open_session

Load = tuple[int, int]  # rows in a request, connections
LOADS: list[Load] = [(1, 1), (1, 64), (256, 4)]


def body(contender: Contender, rows: np.ndarray) -> bytes:
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32", "data": rows.ravel().tolist()}
    content = {"inputs": [tensor]} if contender.tensors else {"instances": rows.tolist()}
    return json.dumps(content).encode()


def check(contender: Contender) -> None:
    for rows in (workload.rows(1), workload.rows(256)):
        reply = harness.await_answer(contender.url, body(contender, rows)).json()
        if contender.name == LIMIT:
            return
        for name, expected in workload.reference(workload.weights(), rows).items():
            if contender.tensors:
                got = next(output["data"] for output in reply["outputs"] if output["name"] == name)
            else:
                got = [prediction[name] for prediction in reply["predictions"]]
            np.testing.assert_allclose(got, expected, 1e-4, 1e-5, err_msg=contender.name)


def rows_per_second(contender: Contender, load: Load, seconds: int, seed: int) -> float:
    rows, connections = load
    request = body(contender, workload.rows(rows, seed))
    result = harness.wrk(contender.url, request, connections, seconds)
    if result.refused or result.broken:
        raise SystemExit(f"{contender.name} ({contender.settings}) failed requests: {result}")
    return rows * result.per_second


def best_settings(everyone: list[Contender], load: Load) -> list[Contender]:
    """By the better of two short trials."""
    rates = [max(rows_per_second(it, load, 1, seed) for seed in (1, 2)) for it in everyone]
    ranked = sorted(zip(rates, everyone, strict=True), key=lambda pair: pair[0])
    return list({it.name: it for _, it in ranked}.values())


def bare_graph(graph: bytes) -> list[str]:
    session = open_session(graph, Provider.CPU)
    cells = []
    for rows, connections in LOADS:
        batch = max(rows, connections)
        feed = {"input_0": workload.rows(batch).astype(np.float32)}
        seconds = harness.interleaved({"run": lambda feed=feed: session.run(None, feed)}, 1)["run"]
        cores = min(connections, available_cores())
        cells.append(f"{cores * batch / seconds:,.0f} ({cores} x one core, batch {batch})")
    return ["Ceiling: the ONNX graph alone", *cells]


def report(
    rates: dict[str, dict[Load, list[float]]], settings: dict[tuple[str, Load], str]
) -> list[list[str]]:
    def spread(values: list[float], form: str) -> str:
        return f"{statistics.median(values):{form}} ({min(values):{form}} to {max(values):{form}})"

    names = sorted(rates, key=lambda name: (name != OURS, name == LIMIT, name))
    rows = [
        [name, *(f"{spread(rates[name][load], ',.0f')}; {settings[name, load]}" for load in LOADS)]
        for name in names
    ]
    ratios = ["**Demur / the best other server**"]
    for load in LOADS:
        best = max((rates[name][load] for name in names[1:-1]), key=statistics.median)
        by_round = [ours / theirs for ours, theirs in zip(rates[OURS][load], best, strict=True)]
        ratios.append(f"**{spread(by_round, '.2f')}**")
    return [ratios, *rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seconds", type=int, default=2, help="for each server in each round")
    parser.add_argument("--environments", type=Path, default=Path("benchmarks/.environments"))
    options = parser.parse_args()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workload.bundle(workload.weights(), scratch / "models/bench")
        graph = fuse(workload.bare_graphs(workload.weights()))
        (scratch / "fused.onnx").write_bytes(graph)
        everyone = list(
            contenders(scratch / "models", scratch / "fused.onnx", options.environments)
        )
        for contender in everyone:
            stack.enter_context(harness.started(contender.command, contender.env, scratch))
            check(contender)
        print("Every server agrees with numpy. Choosing settings...", file=sys.stderr)
        chosen = [(it, load) for load in LOADS for it in best_settings(everyone, load)]
        rates: dict[str, dict[Load, list[float]]] = defaultdict(lambda: defaultdict(list))
        for turn in range(options.rounds):
            print(f"Round {turn + 1}", file=sys.stderr)
            for contender, load in chosen:
                rate = rows_per_second(contender, load, options.seconds, turn)
                rates[contender.name][load].append(rate)
        rows = report(rates, {(it.name, load): it.settings for it, load in chosen})
        header = ["Rows a second", *(f"{n}-row requests, {c} at a time" for n, c in LOADS)]
        print(harness.table(header, [*rows, bare_graph(graph)]))


if __name__ == "__main__":
    main()
