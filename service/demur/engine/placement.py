"""Opens an engine on a provider. For `auto`, it shares batches between the CPU and a GPU."""

import functools
from collections.abc import Sequence
from dataclasses import replace

from demur.arrays import Array
from demur.engine.batch_sizes import LONGEST_BATCH_S, candidate_sizes
from demur.engine.choices import EngineOptions, Provider
from demur.engine.cpu import CpuEngine
from demur.engine.engine import Engine
from demur.engine.gpu import GpuEngine
from demur.engine.session import best_time, resized


def open_engine(graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions) -> Engine:
    """Loads the members' ONNX graphs on the provider that `options` names.

    `sample` holds a few valid rows of each input, for warming up and timing.
    """
    if options.provider is Provider.CPU:
        return CpuEngine(graphs, sample, options)
    return GpuEngine(graphs, sample, options)


def quicker_of(cpu: Engine, gpu: Engine, sample: Sequence[Array]) -> Engine:
    """Times both engines on growing batches, and returns the quicker, or a split between them."""
    rows_on_cpu = 0
    for size in candidate_sizes(sample):
        batch = resized(sample, size)
        cpu_seconds = best_time(functools.partial(cpu.run, batch))
        gpu_seconds = best_time(functools.partial(gpu.run, batch))
        if gpu_seconds < cpu_seconds:
            return SplitEngine(cpu, gpu, rows_on_cpu) if rows_on_cpu else gpu
        rows_on_cpu = size
        if gpu_seconds > LONGEST_BATCH_S and size >= max(gpu.chosen.batch_sizes, default=0):
            break
    return cpu


class SplitEngine(Engine):
    """Runs small batches on the CPU, and the others on a GPU.

    It describes itself as its GPU does, and fails when that does.
    """

    def __init__(self, cpu: Engine, gpu: Engine, rows_on_cpu: int) -> None:
        self._cpu = cpu
        self._gpu = gpu
        self.provider = gpu.provider
        self.fanout = gpu.fanout
        self.members = gpu.members
        self.sessions = gpu.sessions
        self.row_seconds = gpu.row_seconds
        self.quick_rows = min(cpu.quick_rows, rows_on_cpu)
        self.chosen = replace(gpu.chosen, rows_on_cpu=rows_on_cpu)

    def run(self, tensors: Sequence[Array]) -> Array:
        engine = self._cpu if len(tensors[0]) <= self.chosen.rows_on_cpu else self._gpu
        return engine.run(tensors)

    def check(self) -> None:
        self._gpu.check()

    def require_device(self) -> None:
        self._gpu.require_device()
