"""The interface of an engine, which runs every member on a batch, wherever they were placed."""

import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

from demur.arrays import Array
from demur.engine.choices import Chosen, EngineOptions, Fanout, Provider

_MOST_IN_FLIGHT = 256  # batches, over all engines. A thread is started only when one is needed.


class Placed(Protocol):
    """A graph that is open on a device, in this process or in another."""

    def nodes(self) -> Counter[str]:
        """Counts the nodes that each provider really got."""


class Engine(ABC):
    """Runs an ensemble's members on a CPU, on GPUs or on a cluster. Threads may share it."""

    provider: Provider
    fanout: Fanout
    members: int
    sessions: Sequence[Placed]
    row_seconds: float  # the time that all members take for one row, measured at load
    quick_rows: int  # a batch of up to this many rows runs at once, in the caller's thread
    chosen: Chosen

    def submit(self, tensors: Sequence[Array]) -> Future[Array]:
        """Starts the members on a batch's tensors, and returns a future of what `run` gives.

        A quick batch is done before this returns, since a thread would cost more than it saves.
        """
        if len(tensors[0]) > self.quick_rows:
            return in_flight(functools.partial(self.run, tensors))
        done: Future[Array] = Future()
        try:
            done.set_result(self.run(tensors))
        except Exception as error:
            done.set_exception(error)
        return done

    @abstractmethod
    def run(self, tensors: Sequence[Array]) -> Array:
        """Returns the members' outputs for one row or more, as (members, rows, values)."""

    def run_each(self, runs: Sequence[Sequence[Array]]) -> list[Array]:
        """Does the same for several batches, each of which has rows of another length."""
        return [self.run(tensors) for tensors in runs]

    @abstractmethod
    def check(self) -> None:
        """Tries the device on a known row, and may wait as long as the device does."""

    @abstractmethod
    def require_device(self) -> None:
        """Raises DeviceLostError, at once and for good, after a failed check or an overdue run."""


# It is given the members' ONNX graphs, and a few valid rows of each input for warming up.
Opener = Callable[[Sequence[bytes], Sequence[Array], EngineOptions], Engine]


def in_flight(work: Callable[[], Array]) -> Future[Array]:
    """Starts a batch's work on another thread."""
    return _threads_in_flight().submit(work)


@functools.cache
def _threads_in_flight() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_MOST_IN_FLIGHT, thread_name_prefix="demur-engine")


def placement(engine: Engine) -> dict[str, int]:
    """Counts the nodes that run on each provider."""
    return dict(sum((session.nodes() for session in engine.sessions), Counter()))
