"""The GPU checks for each architecture: parity with the CPU, and speed beside PyTorch.

Run: python -m benchmarks.gpu --provider cuda
It exits with a failure if an answer or a decision differs.
"""

import argparse
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from benchmarks import harness
from benchmarks.architectures import ARCHITECTURES, Architecture
from benchmarks.gpu import pytorch, served

from demur.bundle import store
from demur.engine.choices import ON_CPU, EngineOptions, Fanout, Provider
from demur.engine.engine import placement
from demur.engine.placement import open_engine
from demur.errors import DemurError
from demur.pipeline.ensemble import Ensemble

_TOLERANCE = 1e-3  # of the largest that each signal, or the mean, gets


def parity(architecture: Architecture, cpu: Ensemble, gpu: Ensemble) -> list[object]:
    worst = 0.0
    differing = 0
    # Rising and falling, which would show a stale buffer.
    for seed, size in enumerate((1, 2, 3, 17, architecture.batch + 1, 1)):
        rows = architecture.rows(size, seed).reshape(size, -1).astype(float)
        batch = cpu.input.from_flat(rows)
        expected, got = cpu.assess(batch), gpu.assess(batch)
        for ours, theirs in (
            (got.matrix, expected.matrix),
            (got.estimate.mean, expected.estimate.mean),
        ):
            error = abs(ours - theirs).max() / abs(theirs).max()
            worst = max(worst, error) if error < _TOLERANCE else float("inf")
        lower, higher = (cpu.gate.decide(expected.matrix * by) for by in (0.99, 1.01))
        clear = lower.decisions == higher.decisions
        differing += int((got.gate_result.decisions != expected.gate_result.decisions)[clear].sum())
    engine = gpu.engine
    if not worst < _TOLERANCE or differing:
        raise SystemExit(f"{engine.fanout}: the answers are off, and {differing} decisions differ.")
    return [engine.fanout, engine.chosen.stacked, placement(engine), f"{worst:.1e}"]


def timings(
    architecture: Architecture, ensemble: Ensemble, options: EngineOptions
) -> list[list[object]]:
    graphs = store.read(ensemble.directory).graphs
    lines = []
    engines = {
        "five": ensemble.engine,
        "one": open_engine(graphs[:1], [architecture.rows(4)], options),
    }
    members = []
    if torch.cuda.is_available():
        members = [member.cuda() for member in architecture.members()]
    for rows in map(architecture.rows, (1, architecture.batch)):
        work = {name: partial(engine.run, [rows]) for name, engine in engines.items()}
        if members:
            work |= {"loop": pytorch.loop(members, rows), "graph": pytorch.graph(members, rows)}
        seconds = harness.interleaved(work, 1)
        five = seconds["five"]
        others = (
            f"{seconds[way] / five:.2f}" if members else "no CUDA" for way in ("loop", "graph")
        )
        lines.append([len(rows), f"{five * 1e6:,.0f}", f"{five / seconds['one']:.2f}", *others])
    return lines


def report(
    architecture: Architecture, version: Path, options: EngineOptions, promotions: int
) -> None:
    cpu = Ensemble(version, ON_CPU)
    fanouts = (Fanout.FUSED, Fanout.THREADS)
    lines = [
        parity(architecture, cpu, Ensemble(version, replace(options, fanout=fanout)))
        for fanout in fanouts
    ]
    _show(["Fan-out", "Stacked", "Nodes", "Largest difference"], lines)
    ensemble = Ensemble(version, options)
    print(
        f"It chose {ensemble.engine.fanout}, in batches of {ensemble.engine.chosen.batch_sizes}.\n"
    )
    header = ["Rows", "Five members, µs", "Five members / one"]
    header += ["PyTorch's loop / five members", "PyTorch's graph / five members"]
    _show(header, timings(architecture, ensemble, options))
    del ensemble  # so that the server has the GPU to itself
    measures = served.measures(architecture, version, options, promotions)
    _show(["Through a server", "Result"], measures)


def _show(header: list[str], lines: list[list[object]]) -> None:
    print(harness.table(header, lines), end="\n\n", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", type=Provider, default=Provider.CUDA)
    parser.add_argument("--devices", type=int, nargs="+", default=[0])
    parser.add_argument("--cuda-graphs", action="store_true")
    parser.add_argument("--only", nargs="+", choices=ARCHITECTURES, default=ARCHITECTURES)
    parser.add_argument("--promotions", type=int, default=20)
    asked = parser.parse_args()
    options = EngineOptions(
        asked.provider, devices=tuple(asked.devices), cuda_graphs=asked.cuda_graphs
    )
    for name in asked.only:
        print(f"## {name}\n")
        with tempfile.TemporaryDirectory() as scratch:
            architecture = ARCHITECTURES[name]
            version = architecture.bundle(Path(scratch, name))
            report(architecture, version, options, asked.promotions)


if __name__ == "__main__":
    try:
        main()
    except DemurError as error:
        raise SystemExit(f"error: {error}") from None
