"""In process, beside bare members and PyTorch. Run: python -m benchmarks.in_process"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from benchmarks import harness, workload
from benchmarks.architectures import ARCHITECTURES

import demur
from demur.engine.choices import Provider
from demur.engine.fusion import fuse
from demur.engine.providers import open_session

_ROUNDS = 7
_TILE = 256
_FRAME_ROWS = 1_000_000
_NAMES = [f"x{column}" for column in range(workload.SIZES[0])]


def _frame(rows: int) -> pd.DataFrame:
    return pd.DataFrame(workload.rows(rows), columns=_NAMES)


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def frame_time(version: Path) -> str:
    """The bare members get their best: one graph, no novelty, and tiles that fit the cache."""
    model = demur.load(version, provider="cpu")
    frame = _frame(_FRAME_ROWS)
    bare = open_session(fuse(workload.bare_graphs(workload.weights())), Provider.CPU)
    tiles = np.array_split(frame.to_numpy(np.float32).copy("C"), _FRAME_ROWS // _TILE)
    return harness.spread(
        [
            _cpu_seconds(lambda: model.predict_frame(frame))
            / _cpu_seconds(lambda: [bare.run(None, {"input_0": tile}) for tile in tiles])
            for _ in range(_ROUNDS)
        ]
    )


def frame_memory(version: Path, rows: int) -> str:
    """In a process of its own, which has no freed memory to use again."""
    model = demur.load(version, provider="cpu")
    frame = _frame(rows)
    model.predict_frame(frame[:5000])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = harness.memory_mb(os.getpid())
    answers = model.predict_frame(frame)
    peak = harness.memory_mb(os.getpid(), "VmHWM") - before
    return f"{peak:.0f} MB, for an output of {answers.memory_usage(deep=True).sum() / 2**20:.0f} MB"


def over_pytorch(name: str, folder: Path) -> list[list[str]]:
    architecture = ARCHITECTURES[name]
    model = demur.load(architecture.bundle(folder / name), provider="cpu")
    members = architecture.members()

    @torch.inference_mode()
    def loop(rows: np.ndarray) -> np.ndarray:
        return torch.stack([member(torch.from_numpy(rows)) for member in members]).numpy()

    lines = []
    for rows in map(architecture.rows, (1, 64)):
        means = [prediction.mean for prediction in model.predict(rows).predictions]
        np.testing.assert_allclose(means, loop(rows)[..., 0].mean(axis=0), atol=1e-5)
        work = {"torch": lambda x=rows: loop(x), "demur": lambda x=rows: model.predict(x)}
        rounds = [harness.interleaved(work, 2, turn=0.25) for _ in range(_ROUNDS)]
        label = f"Five {name} members, {len(rows)} at a time: speed / a PyTorch loop's"
        lines.append(
            [label, harness.spread([seconds["torch"] / seconds["demur"] for seconds in rounds])]
        )
    return lines


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        version = workload.bundle(workload.weights(), Path(scratch, "bench"), features=_NAMES)
        lines = [["predict_frame: CPU time / the bare members'", frame_time(version)]]
        for rows in (_FRAME_ROWS, 4 * _FRAME_ROWS):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                memory = pool.apply(frame_memory, (version, rows))
            lines.append([f"predict_frame: peak memory for {rows:,} rows", memory])
        for name in ("lstm", "transformer"):
            lines += over_pytorch(name, Path(scratch))
    print(harness.table(["Measure", "Result"], lines))


if __name__ == "__main__":
    main()
