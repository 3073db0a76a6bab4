"""Demur beside other model servers. Run: python -m benchmarks.serving"""

import argparse
import itertools
import json
import statistics
import sys
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import httpx
import numpy as np
from benchmarks import harness, steady, workload
from benchmarks.serving.contenders import LIMIT, OURS, Contender, contenders

from demur.engine.choices import Provider
from demur.engine.cores import available_cores
from demur.engine.fusion import fuse
from demur.engine.providers import open_session


class Load(NamedTuple):
    rows: int  # in a request
    connections: int
    binary: bool = False

    def __str__(self) -> str:
        form = "binary" if self.binary else "JSON"
        return f"{self.rows}-row {form} requests, {self.connections} at a time"


LOADS = [Load(1, 1), Load(1, 64), Load(256, 4), Load(256, 4, True)]
RATES = (500, 2000)  # one-row requests a second

Rates = dict[str, dict[Load, list[float]]]


def body(contender: Contender, rows: np.ndarray) -> bytes:
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32", "data": rows.ravel().tolist()}
    content = {"inputs": [tensor]} if contender.tensors else {"instances": rows.tolist()}
    return json.dumps(content).encode()


def binary_body(contender: Contender, rows: np.ndarray) -> tuple[bytes, int | None]:
    """And the length of its JSON. Demur is asked for all of its outputs, reasons included."""
    raw = rows.astype(np.float32).tobytes()
    if contender.name != OURS:
        return raw, None
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": len(raw)}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return text + raw, len(text)


def check(contender: Contender) -> None:
    for rows in (workload.rows(1), workload.rows(256)):
        expected = workload.reference(workload.weights(), rows)
        replies = []
        if contender.takes_json:
            replies.append(harness.await_answer(contender.url, body(contender, rows)))
        if contender.binary_url:
            replies.append(
                harness.await_answer(contender.binary_url, *binary_body(contender, rows))
            )
        for reply in replies if contender.name != LIMIT else ():
            got = _numbers(reply, list(expected), len(rows))
            np.testing.assert_allclose(
                got, [*expected.values()], 1e-4, 1e-5, err_msg=contender.name
            )


def _numbers(reply: httpx.Response, names: list[str], rows: int) -> Any:
    if not reply.request.content.endswith(b"}"):  # binary replies begin with these columns
        start = int(reply.headers.get(harness.TEXT_LENGTH, 0))
        return np.frombuffer(reply.content, float, len(names) * rows, start).reshape(-1, rows)
    if outputs := {tensor["name"]: tensor["data"] for tensor in reply.json().get("outputs", ())}:
        return [outputs[name] for name in names]
    return [[prediction[name] for prediction in reply.json()["predictions"]] for name in names]


def rows_per_second(contender: Contender, load: Load, seconds: int, seed: int) -> float:
    rows = workload.rows(load.rows, seed)
    url = contender.url
    request = body(contender, rows)
    text = None
    if load.binary:
        url = contender.binary_url
        (request, text) = binary_body(contender, rows)
    result = harness.wrk(url, request, load.connections, seconds, text)
    if result.refused or result.broken:
        raise SystemExit(f"{contender.name} ({contender.settings}) failed requests: {result}")
    return load.rows * result.per_second


def best_settings(everyone: list[Contender], load: Load) -> list[Contender]:
    """By the better of two short trials."""
    able = [
        contender
        for contender in everyone
        if (contender.binary_url if load.binary else contender.takes_json)
    ]
    rates = [
        max(rows_per_second(contender, load, 1, seed) for seed in (1, 2)) for contender in able
    ]
    ranked = sorted(zip(rates, able, strict=True), key=lambda pair: pair[0])
    return list({contender.name: contender for _, contender in ranked}.values())


def tails(chosen: list[Contender], rounds: int, seconds: int) -> list[list[str]]:
    p99_ms: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for turn, rate, contender in itertools.product(range(rounds), RATES, chosen):
        request = body(contender, workload.rows(1, turn))
        times = steady.latencies(contender.url, request, rate, seconds)
        p99_ms[contender.name][rate].append(1000 * float(np.quantile(times, 0.99)))
    names = sorted(p99_ms, key=_place)
    return [[name, *(harness.spread(p99_ms[name][rate]) for rate in RATES)] for name in names]


def _place(name: str) -> tuple[bool, bool, str]:
    return name != OURS, name == LIMIT, name


def bare_graph(graph: bytes) -> list[str]:
    session = open_session(graph, Provider.CPU)
    cells = []
    for rows, connections, _ in LOADS:
        batch = max(rows, connections)
        feed = {"input_0": workload.rows(batch).astype(np.float32)}
        seconds = harness.interleaved({"run": lambda feed=feed: session.run(None, feed)}, 1)["run"]
        cores = min(connections, available_cores())
        cells.append(f"{cores * batch / seconds:,.0f} ({cores} x one core, batch {batch})")
    return ["Ceiling: the ONNX graph alone", *cells]


def report(rates: Rates, settings: dict[tuple[str, Load], str]) -> list[list[str]]:
    def cell(name: str, load: Load) -> str:
        by_round = rates[name][load]
        if not by_round:
            return "not run"
        return f"{harness.spread(by_round, ',.0f')}; {settings[name, load]}"

    names = sorted(rates, key=_place)
    rows = [[name, *(cell(name, load) for load in LOADS)] for name in names]
    ratios = ["**Demur / the best other server**"]
    for load in LOADS:
        best = max(filter(None, (rates[name][load] for name in names[1:-1])), key=statistics.median)
        by_round = [ours / theirs for ours, theirs in zip(rates[OURS][load], best, strict=True)]
        ratios.append(f"**{harness.spread(by_round)}**")
    return [ratios, *rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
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
        chosen = [
            (contender, load) for load in LOADS for contender in best_settings(everyone, load)
        ]
        rates: Rates = defaultdict(lambda: defaultdict(list))
        for turn in range(options.rounds):
            print(f"Round {turn + 1}", file=sys.stderr)
            for contender, load in chosen:
                rate = rows_per_second(contender, load, options.seconds, turn)
                rates[contender.name][load].append(rate)
        settings = {(contender.name, load): contender.settings for contender, load in chosen}
        rows = report(rates, settings)
        print(harness.table(["Rows a second", *map(str, LOADS)], [*rows, bare_graph(graph)]))
        lone = [contender for contender, load in chosen if load == LOADS[0]]
        header = ["99th percentile, ms", *(f"{rate:,} requests a second" for rate in RATES)]
        print("\n" + harness.table(header, tails(lone, options.rounds, options.seconds)))


if __name__ == "__main__":
    main()
