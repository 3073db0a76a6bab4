"""For `auto`: small batches stay on the CPU, as long as it was the quicker at load."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from demur.arrays import Array
from demur.engine.engine import Engine
from demur.engine.session import best_time, resized
from demur.engine.sizes import LONGEST_S, ladder


def quicker_of(cpu: Engine, gpu: Engine, sample: Sequence[Array]) -> Engine:
    rows_on_cpu = 0
    for size in ladder(sample):
        rows = resized(sample, size)
        on_cpu, on_gpu = (best_time(functools.partial(it.run, rows)) for it in (cpu, gpu))
        if on_gpu < on_cpu:
            return SplitEngine(cpu, gpu, rows_on_cpu) if rows_on_cpu else gpu
        rows_on_cpu = size
        if on_gpu > LONGEST_S and size >= max(gpu.chosen.batch_sizes, default=0):
            break
    return cpu


class SplitEngine:
    """It describes itself as its GPU does, and fails when that does."""

    def __init__(self, cpu: Engine, gpu: Engine, rows_on_cpu: int) -> None:
        self._cpu, self._gpu = cpu, gpu
        self.provider, self.fanout, self.members = gpu.provider, gpu.fanout, gpu.members
        self.sessions, self.row_seconds = gpu.sessions, gpu.row_seconds
        self.quick_rows = min(cpu.quick_rows, rows_on_cpu)
        self.chosen = replace(gpu.chosen, rows_on_cpu=rows_on_cpu)

    def run(self, tensors: Sequence[Array]) -> Array:
        return (self._cpu if len(tensors[0]) <= self.chosen.rows_on_cpu else self._gpu).run(tensors)

    def check(self) -> None:
        self._gpu.check()

    def require_device(self) -> None:
        self._gpu.require_device()
