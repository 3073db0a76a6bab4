"""Runs every member on a batch, wherever they were placed."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Protocol

from demur.arrays import Array
from demur.engine.choices import Chosen, EngineOptions, Fanout, Provider
from demur.engine.cpu import CpuEngine
from demur.engine.gpu import GpuEngine


class Placed(Protocol):
    def nodes(self) -> Counter[str]:
        """How many nodes each provider really got."""


class Engine(Protocol):
    provider: Provider
    fanout: Fanout
    members: int
    row_seconds: float  # measured at load, for all members
    quick_rows: int  # so many run at once in the caller's thread
    chosen: Chosen

    @property
    def sessions(self) -> Sequence[Placed]: ...

    def run(self, tensors: Sequence[Array]) -> Array:
        """(members, rows, values), for one row or more. Threads may call it at once."""

    def check(self) -> None:
        """Tries the device on a known row, and may wait as long as the device does."""

    def require_device(self) -> None:
        """Raises DeviceLostError, at once and for good, after a failed check or an overdue run."""


Opener = Callable[[Sequence[bytes], Sequence[Array], EngineOptions], Engine]


def open_engine(graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions) -> Engine:
    """`sample` holds a few valid rows of each input, for warming up and timing."""
    kind = CpuEngine if options.provider is Provider.CPU else GpuEngine
    return kind(graphs, sample, options)


def placement(engine: Engine) -> dict[str, int]:
    """How many nodes run on each provider."""
    return dict(sum((session.nodes() for session in engine.sessions), Counter()))
