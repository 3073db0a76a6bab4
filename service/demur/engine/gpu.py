"""Members on GPUs. Batches are padded to a few sizes, which are all warm before the first request.

A new shape costs a GPU a search for kernels or a compilation, and memory that it never returns.
"""

import contextlib
import functools
import threading
from bisect import bisect_left
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from demur.arrays import Array
from demur.engine.buffers import FixedBuffers
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.fusion import CannotFuseError, fuse
from demur.engine.session import Session, best_time
from demur.errors import ProviderError

T = TypeVar("T")

_SIZES = (1, 4, 16, 64, 256, 1024, 4096)
_MAX_VALUES = 2**22  # in the largest batch
_LARGE_BYTES = 2**23  # such a member's kernels are long enough to overlap with another's
# All WebGPU sessions share one queue, which takes one caller at a time.
_WEBGPU_TURN = threading.Lock()


class GpuEngine:
    quick = False  # waiting for a device must never hold up the event loop

    def __init__(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> None:
        self.provider, self.members, self._options = options.provider, len(graphs), options
        width = sum(tensor[0].size for tensor in sample)
        self.sizes = [size for size in _SIZES if size == 1 or size * width <= _MAX_VALUES]
        self.sessions: list[Session] = []
        self._devices: list[Callable[[Sequence[Array]], Array]] = []
        self._turn = _WEBGPU_TURN if self.provider is Provider.WEBGPU else threading.Lock()
        self._threads = ThreadPoolExecutor(len(options.devices), thread_name_prefix="demur-device")
        self._alone(lambda: self._open(graphs, sample))
        if not any(session.nodes().keys() - {"cpu"} for session in self.sessions):
            raise ProviderError(
                f"The provider {self.provider} can't load this model: it has kernels for none of "
                "its steps, which would all run on the CPU."
            )
        # Both ends first: without a profile, TensorRT builds again whenever the range widens.
        seconds = {size: self._warm(sample, size) for size in (self.sizes[-1], *self.sizes[:-1])}
        self.row_seconds = seconds[self.sizes[-1]] / self.sizes[-1]

    def run(self, tensors: Sequence[Array]) -> Array:
        rows, most = len(tensors[0]), self.sizes[-1]
        if rows > most:
            tiles = ([tensor[at : at + most] for tensor in tensors] for at in range(0, rows, most))
            return np.concatenate([self.run(tile) for tile in tiles], axis=1)
        size = self.sizes[bisect_left(self.sizes, rows)]
        if size > rows:
            # Real rows again, since zeros may be no valid input.
            tensors = [tensor.take(np.arange(size), axis=0, mode="clip") for tensor in tensors]
        return self._alone(lambda: self._on_all_devices(tensors))[:, :rows]

    def _warm(self, sample: Sequence[Array], size: int) -> float:
        tensors = [np.resize(tensor, (size, *tensor.shape[1:])) for tensor in sample]
        return best_time(functools.partial(self.run, tensors))

    def _alone(self, work: Callable[[], T]) -> T:
        if self._options.cuda_graphs:
            return _graph_thread().submit(work).result()
        with self._turn:
            return work()

    def _on_all_devices(self, tensors: Sequence[Array]) -> Array:
        if len(self._devices) == 1:
            return self._devices[0](tensors)
        in_turn = self._options.cuda_graphs or self.provider is Provider.WEBGPU
        each = map if in_turn else self._threads.map
        return np.concatenate(list(each(lambda device: device(tensors), self._devices)))

    def _open(self, graphs: Sequence[bytes], sample: Sequence[Array]) -> None:
        options = self._options
        streams = self.provider is not Provider.WEBGPU and not options.cuda_graphs
        large = max(map(len, graphs)) > _LARGE_BYTES
        gains = streams and large and not options.overlapping
        apart = options.fanout is Fanout.THREADS or (options.fanout is Fanout.AUTO and gains)
        shares = np.array_split(np.arange(len(graphs)), min(len(options.devices), len(graphs)))
        groups = [[graphs[member] for member in share] for share in shares]
        parts = [[(graph, 1) for graph in group] for group in groups]
        self.fanout = Fanout.THREADS
        if not apart:
            forgiven = [CannotFuseError] if options.fanout is Fanout.AUTO else []
            with contextlib.suppress(*forgiven):
                stacked = not (large and options.overlapping)
                parts = [[(fuse(group, stacked), len(group))] for group in groups]
                self.fanout = Fanout.FUSED
        largest = [(self.sizes[-1], *tensor.shape[1:]) for tensor in sample]
        for device, own in zip(options.devices, parts, strict=False):
            sessions = [
                Session(graph, members, options, device=device, largest=largest)
                for graph, members in own
            ]
            self.sessions += sessions
            self._devices.append(self._runner(sessions, device))

    def _runner(self, sessions: list[Session], device: int) -> Callable[[Sequence[Array]], Array]:
        if len(sessions) == 1 and not self._options.cuda_graphs:
            return sessions[0].run
        if self.provider is Provider.WEBGPU:
            return lambda tensors: np.concatenate([session.run(tensors) for session in sessions])
        return FixedBuffers(sessions, "cuda", device, self._options.cuda_graphs).run


@functools.cache
def _graph_thread() -> ThreadPoolExecutor:
    """CUDA graphs belong to the thread that captured them, and a capture stops all other work."""
    return ThreadPoolExecutor(1, thread_name_prefix="demur-graphs")
