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

_ROUNDS, _TILE = 7, 256
_FRAME_ROWS = 1_000_000
_NAMES = [f"x{at}" for at in range(workload.SIZES[0])]


def _frame(rows: int) -> pd.DataFrame:
    return pd.DataFrame(workload.rows(rows), columns=_NAMES)


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def frame_time(version: Path) -> str:
    """The bare members get their best: one graph, no novelty, and tiles that fit the cache."""
    model, frame = demur.load(version, provider="cpu"), _frame(_FRAME_ROWS)
    bare = open_session(fuse(workload.bare_graphs(workload.weights())), Provider.CPU)
    tiles = np.array_split(frame.to_numpy(np.float32).copy("C"), _FRAME_ROWS // _TILE)
    return harness.spread(
        [
            _cpu_seconds(lambda: model.predict_frame(frame))
            / _cpu_seconds(lambda: [bare.run(None, {"input_0": it}) for it in tiles])
            for _ in range(_ROUNDS)
        ]
    )


def frame_memory(version: Path, rows: int) -> str:
    """In a process of its own, which has no freed memory to use again."""
    model, frame = demur.load(version, provider="cpu"), _frame(rows)
    model.predict_frame(frame[:5000])
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before, found = harness.memory_mb(os.getpid()), model.predict_frame(frame)
    peak = harness.memory_mb(os.getpid(), "VmHWM") - before
    return f"{peak:.0f} MB, for an output of {found.memory_usage(deep=True).sum() / 2**20:.0f} MB"


def over_pytorch(name: str, folder: Path) -> list[list[str]]:
    it = ARCHITECTURES[name]
    model, members = demur.load(it.bundle(folder / name), provider="cpu"), it.members()

    @torch.inference_mode()
    def loop(rows: np.ndarray) -> np.ndarray:
        return torch.stack([member(torch.from_numpy(rows)) for member in members]).numpy()

    lines = []
    for rows in map(it.rows, (1, 64)):
        means = [prediction.mean for prediction in model.predict(rows).predictions]
        np.testing.assert_allclose(means, loop(rows)[..., 0].mean(axis=0), atol=1e-5)
        work = {"torch": lambda x=rows: loop(x), "demur": lambda x=rows: model.predict(x)}
        rounds = [harness.interleaved(work, 2, turn=0.25) for _ in range(_ROUNDS)]
        label = f"Five {name} members, {len(rows)} at a time: speed / a PyTorch loop's"
        lines.append([label, harness.spread([own["torch"] / own["demur"] for own in rounds])])
    return lines


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        version = workload.bundle(workload.weights(), Path(scratch, "bench"), features=_NAMES)
        lines = [["predict_frame: CPU time / the bare members'", frame_time(version)]]
        for rows in (_FRAME_ROWS, 4 * _FRAME_ROWS):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                memory = pool.apply(frame_memory, (version, rows))
            lines.append([f"predict_frame: peak memory for {rows:,} rows", memory])
        lines += [
            it for name in ("lstm", "transformer") for it in over_pytorch(name, Path(scratch))
        ]
    print(harness.table(["Measure", "Result"], lines))


if __name__ == "__main__":
    main()
