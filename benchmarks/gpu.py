"""The GPU checks: parity with the CPU, equal decisions, and timings beside eager PyTorch.

Run: python -m benchmarks.gpu --provider cuda
It exits with a failure if an answer or a decision differs.
"""

import argparse
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from benchmarks import harness, workload

from demur.bundle import store
from demur.engine.choices import ON_CPU, EngineOptions, Fanout, Provider
from demur.engine.engine import open_engine, placement
from demur.errors import DemurError
from demur.pipeline.ensemble import Ensemble

_SIZES = (1, 2, 3, 17, 256, 257, 5000, 1)  # rising and falling, which would show a stale buffer


def parity(cpu: Ensemble, gpu: Ensemble) -> list[object]:
    worst, differing = 0.0, 0
    for seed, size in enumerate(_SIZES):
        rows = workload.rows(size, seed)
        expected, got = cpu.assess(rows), gpu.assess(rows)
        worst = max(worst, abs(got.matrix / expected.matrix - 1).max())
        worst = max(worst, abs(got.estimate.mean - expected.estimate.mean).max())
        lower, higher = (cpu.gate.decide(expected.matrix * by) for by in (0.999, 1.001))
        clear = lower.decisions == higher.decisions
        differing += int((got.verdict.decisions != expected.verdict.decisions)[clear].sum())
    if not worst < 1e-4 or differing:
        raise SystemExit(f"{gpu.engine.fanout}: off by {worst:.1e}, {differing} decisions differ.")
    return [gpu.engine.fanout, placement(gpu.engine), f"{worst:.1e}", differing]


def torch_loop() -> Callable[[np.ndarray], object] | None:
    if not torch.cuda.is_available():
        return None
    modules = []
    for layers in workload.weights():
        steps: list[torch.nn.Module] = []
        for weight, bias in layers:
            linear = torch.nn.Linear(*weight.shape)
            linear.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
            steps += [linear, torch.nn.ReLU()]
        modules.append(torch.nn.Sequential(*steps[:-1]).cuda())

    @torch.inference_mode()
    def run(rows: np.ndarray) -> object:
        on_device = torch.from_numpy(rows).cuda()
        return torch.stack([module(on_device) for module in modules]).cpu().numpy()

    return run


def timings(ensemble: Ensemble, options: EngineOptions) -> list[list[object]]:
    sample = ensemble.input.tensors(ensemble.sample)
    single = open_engine(store.read(ensemble.directory).graphs[:1], sample, options)
    loop, lines = torch_loop(), []
    for size in (1, 256, 4096):
        rows = workload.rows(size).astype(np.float32)
        work = {
            "one": lambda rows=rows: single.run([rows]),
            "five": lambda rows=rows: ensemble.engine.run([rows]),
        }
        seconds = harness.interleaved(work | ({"torch": lambda x=rows: loop(x)} if loop else {}), 2)
        lines.append([size, *(f"{seconds[name] * 1e6:.0f}" for name in work)])
        lines[-1].append(f"{seconds['five'] / seconds['one']:.2f}")
        lines[-1].append(
            f"{seconds['torch'] / seconds['five']:.2f}" if loop else "no CUDA in torch"
        )
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", type=Provider, default=Provider.CUDA)
    parser.add_argument("--devices", type=int, nargs="+", default=[0])
    parser.add_argument("--cuda-graphs", action="store_true")
    asked = parser.parse_args()
    options = [
        EngineOptions(asked.provider, fanout, None, tuple(asked.devices), asked.cuda_graphs)
        for fanout in (Fanout.FUSED, Fanout.THREADS)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        version = workload.bundle(workload.weights(), Path(scratch, "bench"))
        cpu, gpus = Ensemble(version, ON_CPU), [Ensemble(version, each) for each in options]
        header = ["Fan-out", "Nodes", "Largest difference", "Differing decisions"]
        print(harness.table(header, [parity(cpu, gpu) for gpu in gpus]), end="\n\n")
        header = [
            "Rows",
            "One member, µs",
            "Five members, µs",
            "Five members / one",
            "PyTorch loop / five members",
        ]
        print(harness.table(header, timings(gpus[0], options[0])))


if __name__ == "__main__":
    try:
        main()
    except DemurError as error:
        raise SystemExit(f"error: {error}") from None
