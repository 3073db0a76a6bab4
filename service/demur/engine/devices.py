"""Places the members on their GPUs in one fan-out, and runs a batch on all of them."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from demur.arrays import Array
from demur.engine.batch_sizes import candidate_sizes
from demur.engine.choices import EngineOptions, Fanout, Provider
from demur.engine.fusion import fuse
from demur.engine.graphs import OUTPUT, input_name
from demur.engine.runtime import ort
from demur.engine.session import Session, failure
from demur.engine.stacking import simplified, stack
from demur.errors import ProviderError

T = TypeVar("T")
_Runner = Callable[[Sequence[Array]], Array]

_ALIGNMENT_BYTES = 256  # TensorRT refuses any other address
_FLOAT_BYTES = np.float32().nbytes

# All WebGPU sessions share one queue, which takes one caller at a time.
_WEBGPU_TURN = threading.Lock()


class _MemberGraph(NamedTuple):
    graph: bytes
    members: int  # how many of them it holds


class Devices:
    """Divides the members evenly among the GPUs, which take one batch at a time."""

    def __init__(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> None:
        self.fanout = options.fanout
        self.stacked = self.fanout is Fanout.FUSED  # until one device's members fail to stack
        self.sessions: list[Session] = []
        self.busy_since: float | None = None  # on time.monotonic's clock
        self._options = options
        self._webgpu = options.provider is Provider.WEBGPU
        self._turn = _WEBGPU_TURN if self._webgpu else threading.Lock()
        self._threads = ThreadPoolExecutor(len(options.devices), thread_name_prefix="demur-device")
        self._runners: list[_Runner] = []

        shares = np.array_split(np.arange(len(graphs)), min(len(options.devices), len(graphs)))
        for device, share in zip(options.devices, shares, strict=False):
            sessions = self._open([graphs[member] for member in share], sample, device)
            self.sessions += sessions
            self._runners.append(self._runner(sessions, device))
        if not any(session.nodes().keys() - {"cpu"} for session in self.sessions):
            raise ProviderError(
                f"The provider {options.provider} can't load this model: it has kernels for none "
                "of its steps, which would all run on the CPU."
            )

    def run(self, tensors: Sequence[Array]) -> Array:
        """Returns all members' outputs, as (members, rows, values)."""
        return self._exclusively(lambda: self._run_on_all(tensors))

    def _exclusively(self, work: Callable[[], T]) -> T:
        """Does the work while no other caller uses the devices."""
        if self._options.cuda_graphs:
            return _graph_thread().submit(work).result()
        with self._turn:
            return work()

    def _run_on_all(self, tensors: Sequence[Array]) -> Array:
        self.busy_since = time.monotonic()
        try:
            if len(self._runners) == 1:
                return self._runners[0](tensors)
            if self._options.cuda_graphs or self._webgpu:
                return np.concatenate([run(tensors) for run in self._runners])
            return np.concatenate(list(self._threads.map(lambda run: run(tensors), self._runners)))
        finally:
            self.busy_since = None

    def _open(self, graphs: list[bytes], sample: Sequence[Array], device: int) -> list[Session]:
        """Opens one device's members on it."""
        most_rows = max(candidate_sizes(sample))
        largest = [(most_rows, *tensor.shape[1:]) for tensor in sample]
        new_session = functools.partial(
            Session, options=self._options, device=device, largest=largest
        )
        return [
            self._exclusively(functools.partial(new_session, part.graph, part.members))
            for part in self._combined(graphs, sample)
        ]

    def _combined(self, graphs: list[bytes], sample: Sequence[Array]) -> list[_MemberGraph]:
        """Stacks or fuses one device's members, or leaves them apart, as the fan-out asks."""
        has_one_shape = not self._options.lengths_vary
        if self.fanout is not Fanout.FUSED:
            if has_one_shape:
                graphs = [simplified(graph, sample) for graph in graphs]
            return [_MemberGraph(graph, members=1) for graph in graphs]
        if has_one_shape and (stacked := stack(graphs, sample)):
            return [_MemberGraph(stacked, members=len(graphs))]
        self.stacked = False
        return [_MemberGraph(fuse(graphs), members=len(graphs))]

    def _runner(self, sessions: list[Session], device: int) -> _Runner:
        if len(sessions) == 1 and not self._options.cuda_graphs:
            return sessions[0].run
        if self._webgpu or self._options.lengths_vary:  # each length would keep buffers
            return lambda tensors: np.concatenate([session.run(tensors) for session in sessions])
        return FixedBuffers(sessions, "cuda", device, cuda_graphs=self._options.cuda_graphs).run


@functools.cache
def _graph_thread() -> ThreadPoolExecutor:
    """Returns the one thread that uses CUDA graphs.

    They belong to the thread that captured them, and a capture stops all other work.
    """
    return ThreadPoolExecutor(1, thread_name_prefix="demur-graphs")


@dataclass(frozen=True)
class _BoundBuffers:
    """A device's buffers for one batch size, with each session's binding to them."""

    inputs: list[Any]
    output: Any
    parts: list[slice]  # each session's values in the output
    bindings: list[Any]
    run_options: Any


class FixedBuffers:
    """Runs sessions on buffers that stay on a device: one copy in and one out for all members.

    CUDA graphs need this too. They replay fixed addresses, and ignore any new buffer in silence.
    It serves one caller at a time, and a few batch sizes.
    """

    def __init__(
        self, sessions: Sequence[Session], device_type: str, device: int, *, cuda_graphs: bool
    ) -> None:
        self._sessions = sessions
        self._device_type = device_type
        self._device = device
        self._members = sum(session.members for session in sessions)
        self._by_size: dict[int, _BoundBuffers] = {}
        # A session has a stream for each calling thread, so members overlap only from threads.
        pool = ThreadPoolExecutor(len(sessions), thread_name_prefix="demur-stream")
        self._map: Any = map if cuda_graphs else pool.map

    def run(self, tensors: Sequence[Array]) -> Array:
        """Returns the sessions' outputs, as (members, rows, values)."""
        rows = len(tensors[0])
        try:
            if rows not in self._by_size:
                self._by_size[rows] = self._bind(tensors)
            bound = self._by_size[rows]
            for buffer, tensor in zip(bound.inputs, tensors, strict=True):
                buffer.update_inplace(tensor)

            def run_one(session: Session, binding: Any) -> None:
                session.runtime.run_with_iobinding(binding, bound.run_options)

            list(self._map(run_one, self._sessions, bound.bindings))
            output = bound.output.numpy()
            joined = np.concatenate([output[part] for part in bound.parts])
            return joined.reshape(self._members, rows, -1)
        except Exception as error:
            raise failure(self._sessions[0].provider, error) from error

    def _bind(self, tensors: Sequence[Array]) -> _BoundBuffers:
        rows = len(tensors[0])
        inputs = [self._allocate(tensor.shape, tensor.dtype.type) for tensor in tensors]
        values = self._sessions[0].runtime.get_outputs()[0].shape[-1]
        sizes = [session.members * rows * values for session in self._sessions]
        spare = len(sizes) * _ALIGNMENT_BYTES // _FLOAT_BYTES
        output = self._allocate((sum(sizes) + spare,), np.float32)
        parts = _aligned_parts(output.data_ptr(), sizes)

        bindings = []
        for session, part in zip(self._sessions, parts, strict=True):
            binding = session.runtime.io_binding()
            for index, buffer in enumerate(inputs):
                binding.bind_ortvalue_input(input_name(index), buffer)
            stacked = len(session.runtime.get_outputs()[0].shape) == 3
            shape = (session.members, rows, values) if stacked else (session.members * rows, values)
            address = output.data_ptr() + part.start * _FLOAT_BYTES
            binding.bind_output(OUTPUT, self._device_type, self._device, np.float32, shape, address)
            bindings.append(binding)

        run_options = ort.RunOptions()
        run_options.add_run_config_entry("gpu_graph_id", str(len(self._by_size) + 1))
        return _BoundBuffers(
            inputs=inputs, output=output, parts=parts, bindings=bindings, run_options=run_options
        )

    def _allocate(self, shape: tuple[int, ...], dtype: type) -> Any:
        return ort.OrtValue.ortvalue_from_shape_and_type(
            shape, dtype, self._device_type, self._device
        )


def _aligned_parts(address: int, sizes: Sequence[int]) -> list[slice]:
    """Finds aligned room for each count of floats, in a buffer that begins at `address`."""
    parts = []
    end = 0
    for size in sizes:
        padding_bytes = -(address + end * _FLOAT_BYTES) % _ALIGNMENT_BYTES
        start = end + padding_bytes // _FLOAT_BYTES
        end = start + size
        parts.append(slice(start, end))
    return parts
