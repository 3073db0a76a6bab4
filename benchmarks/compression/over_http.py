"""Compressed members of a real size, beside servers that run them plain, in binary batches.

Run: python -m benchmarks.compression.over_http DATA CACHE
"""

import json
import logging
import statistics
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
from benchmarks import harness, learning
from benchmarks.compression import cases, members
from benchmarks.compression.versions import bare_graph, built
from benchmarks.serving.contenders import LIMIT, OURS, Contender, contenders, demur_server

from demur.bundle import store
from demur.engine.fusion import fuse
from demur.export import export

_ROWS, _CONNECTIONS = 256, 4
_PLAIN = "Demur, plain"


def dense(data: Path, cache: Path) -> tuple[cases.Case, np.ndarray]:
    case = cases.dense(data, cache, width=512)
    return case, case.test.drop(columns="y").to_numpy(np.float32)


def cells(data: Path, cache: Path) -> tuple[cases.Case, np.ndarray]:
    """Its rows are tensors of pixels, since the other servers decode no files."""
    parts = members.blood_cells(data)
    networks = members.convolutional_members(parts[0], cache)
    train, held, test = (
        {"x": part.pixels(), "label": part.table.cell.to_numpy(str)} for part in parts
    )

    def exported(out: Path) -> Path:
        return export(
            networks, out, head="logits", data=train, target="label", classes=members.CELLS
        )

    case = replace(cases.cells(data, cache), exported=exported, train=train, held=held, test=test)
    return case, test["x"]


def request(contender: Contender, rows: np.ndarray, name: str) -> tuple[bytes, int | None]:
    """And the length of its JSON. Demur is asked for all of its outputs, reasons included."""
    raw = np.ascontiguousarray(rows).tobytes()
    if not contender.name.startswith(OURS):
        return raw, None
    tensor = {"name": name, "shape": rows.shape, "datatype": "FP32"}
    tensor["parameters"] = {"binary_data_size": len(raw)}
    text = json.dumps({"inputs": [tensor], "parameters": {"binary_data_output": True}}).encode()
    return text + raw, len(text)


def compare(case: cases.Case, rows: np.ndarray, folder: Path, options: object) -> list[list[str]]:
    gate = next(iter(case.gates))
    pair = built(replace(case, gates={gate: case.gates[gate]}), folder)[gate]
    input_name = store.read(pair.plain).manifest.input_schema.names[0]

    def rate(contender: Contender, turn: int) -> float:
        """Each turn sends another draw of the test rows, of which the student answers its share."""
        drawn = np.random.default_rng(turn).permutation(rows)[:_ROWS]
        body, text = request(contender, drawn, input_name)
        harness.await_answer(contender.binary_url, body, text)
        result = harness.wrk(contender.binary_url, body, _CONNECTIONS, options.seconds, text)
        if result.refused or result.broken:
            raise SystemExit(f"{contender.name} ({contender.settings}) failed requests: {result}")
        return _ROWS * result.per_second

    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for name, version in (("plain", pair.plain), ("compressed", pair.compressed)):
            (scratch / name / "bench").mkdir(parents=True)
            (scratch / name / "bench/1").symlink_to(version.absolute())
        graph = scratch / "fused.onnx"
        graph.write_bytes(fuse(list(map(bare_graph, store.read(pair.plain).graphs))))
        everyone = [replace(demur_server(scratch / "plain"), name=_PLAIN)]
        everyone += [
            contender
            for contender in contenders(scratch / "compressed", graph, options.environments)
            if contender.binary_url and contender.name != LIMIT
        ]
        shape = {"SHAPE": ",".join(map(str, rows.shape[1:]))}
        for contender in everyone:
            stack.enter_context(harness.started(contender.command, contender.env | shape, scratch))
        for contender in everyone:
            harness.await_answer(contender.binary_url, *request(contender, rows[:1], input_name))
        ranked = sorted(everyone, key=lambda contender: rate(contender, options.rounds))
        chosen = {contender.name: contender for contender in ranked}
        rates = defaultdict(list)
        for turn in range(options.rounds):
            for name, contender in chosen.items():
                rates[name].append(rate(contender, turn))
    peers = [by_round for name, by_round in rates.items() if not name.startswith(OURS)]
    ratios = np.divide(rates[OURS], max(peers, key=statistics.median))
    lines = [
        [f"{name}; {chosen[name].settings}", harness.spread(rates[name], ",.0f")]
        for name in sorted(rates)
    ]
    return [["Demur / the best other server", harness.spread(ratios)], *lines]


def main() -> None:
    parser = learning.data_parser(__doc__)
    parser.add_argument("cache", type=Path, help="a folder for the members and their bundles")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=3, help="for each server in each round")
    parser.add_argument("--environments", type=Path, default=Path("benchmarks/.environments"))
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("demur_export.compression").setLevel(logging.INFO)
    options.cache.mkdir(parents=True, exist_ok=True)
    for name, load in (("dense512", dense), ("pixels", cells)):
        lines = compare(*load(options.data, options.cache), options.cache / name, options)
        print(harness.table([name, "Rows a second"], lines), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
