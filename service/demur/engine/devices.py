"""The members on their GPUs, in one fan-out."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from demur.arrays import Array
from demur.engine.buffers import FixedBuffers
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.fusion import fuse
from demur.engine.session import Session
from demur.engine.sizes import ladder
from demur.engine.stacking import simplified, stack
from demur.errors import ProviderError

T = TypeVar("T")

# All WebGPU sessions share one queue, which takes one caller at a time.
_WEBGPU_TURN = threading.Lock()


class Devices:
    def __init__(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> None:
        self.fanout, self._options = options.fanout, options
        self._webgpu = options.provider is Provider.WEBGPU
        self._turn = _WEBGPU_TURN if self._webgpu else threading.Lock()
        self._threads = ThreadPoolExecutor(len(options.devices), thread_name_prefix="demur-device")
        self.busy_since: float | None = None  # on time.monotonic's clock
        self.sessions: list[Session] = []
        self.stacked = self.fanout is Fanout.FUSED
        self._runners: list[Callable[[Sequence[Array]], Array]] = []
        largest = [(max(ladder(sample)), *tensor.shape[1:]) for tensor in sample]
        shares = np.array_split(np.arange(len(graphs)), min(len(options.devices), len(graphs)))
        for device, share in zip(options.devices, shares, strict=False):
            opened = functools.partial(Session, options=options, device=device, largest=largest)
            parts = self._parts([graphs[member] for member in share], sample)
            sessions = [self._alone(functools.partial(opened, *part)) for part in parts]
            self.sessions += sessions
            self._runners.append(self._runner(sessions, device))
        if not any(session.nodes().keys() - {"cpu"} for session in self.sessions):
            raise ProviderError(
                f"The provider {options.provider} can't load this model: it has kernels for none "
                "of its steps, which would all run on the CPU."
            )

    def run(self, tensors: Sequence[Array]) -> Array:
        return self._alone(lambda: self._on_all(tensors))

    def _alone(self, work: Callable[[], T]) -> T:
        if self._options.cuda_graphs:
            return _graph_thread().submit(work).result()
        with self._turn:
            return work()

    def _on_all(self, tensors: Sequence[Array]) -> Array:
        self.busy_since = time.monotonic()
        try:
            if len(self._runners) == 1:
                return self._runners[0](tensors)
            each = map if self._options.cuda_graphs or self._webgpu else self._threads.map
            return np.concatenate(list(each(lambda run: run(tensors), self._runners)))
        finally:
            self.busy_since = None

    def _parts(self, graphs: list[bytes], sample: Sequence[Array]) -> list[tuple[bytes, int]]:
        """The graphs for one device, each with its number of members."""
        if self.fanout is Fanout.FUSED and (stacked := stack(graphs, sample)):
            return [(stacked, len(graphs))]
        self.stacked = False
        if self.fanout is Fanout.FUSED:
            return [(fuse(graphs), len(graphs))]
        return [(simplified(graph, sample), 1) for graph in graphs]

    def _runner(self, sessions: list[Session], device: int) -> Callable[[Sequence[Array]], Array]:
        if len(sessions) == 1 and not self._options.cuda_graphs:
            return sessions[0].run
        if self._webgpu:
            return lambda tensors: np.concatenate([session.run(tensors) for session in sessions])
        return FixedBuffers(sessions, "cuda", device, self._options.cuda_graphs).run


@functools.cache
def _graph_thread() -> ThreadPoolExecutor:
    """CUDA graphs belong to the thread that captured them, and a capture stops all other work."""
    return ThreadPoolExecutor(1, thread_name_prefix="demur-graphs")
