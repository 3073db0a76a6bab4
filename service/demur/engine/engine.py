"""The interface of an engine, which runs every member on a batch, wherever they were placed."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from demur.arrays import Array
from demur.engine.choices import Chosen, EngineOptions, Fanout, Provider
from demur.engine.cpu import CpuEngine
from demur.engine.gpu import GpuEngine


class Placed(Protocol):
    """A graph that is open on a device, in this process or in another."""

    def nodes(self) -> Counter[str]:
        """Counts the nodes that each provider really got."""


class Engine(Protocol):
    """Runs an ensemble's members on a CPU, on GPUs or on a cluster."""

    provider: Provider
    fanout: Fanout
    members: int
    row_seconds: float  # the time that all members take for one row, measured at load
    quick_rows: int  # a batch of up to this many rows runs at once, in the caller's thread
    chosen: Chosen

    @property
    def sessions(self) -> Sequence[Placed]: ...

    def run(self, tensors: Sequence[Array]) -> Array:
        """Returns the members' outputs for one row or more, as (members, rows, values).

        Several threads may call it at once.
        """

    def check(self) -> None:
        """Tries the device on a known row, and may wait as long as the device does."""

    def require_device(self) -> None:
        """Raises DeviceLostError, at once and for good, after a failed check or an overdue run."""


Opener = Callable[[Sequence[bytes], Sequence[Array], EngineOptions], Engine]


def open_engine(graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions) -> Engine:
    """Loads the members' ONNX graphs on the provider that `options` names.

    `sample` holds a few valid rows of each input, for warming up and timing.
    """
    if options.provider is Provider.CPU:
        return CpuEngine(graphs, sample, options)
    return GpuEngine(graphs, sample, options)


def placement(engine: Engine) -> dict[str, int]:
    """Counts the nodes that run on each provider."""
    return dict(sum((session.nodes() for session in engine.sessions), Counter()))
