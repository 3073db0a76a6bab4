"""Members on the CPU: inside one graph when they are small, on threads when they are large."""

import functools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from demur.arrays import Array
from demur.engine.choices import Chosen, EngineOptions, Fanout
from demur.engine.cores import available_cores
from demur.engine.fusion import CannotFuseError, fuse
from demur.engine.session import Session, best_time, resized
from demur.engine.stacking import simplified, stack

# Handing work to a thread costs about a fifth of this.
_WORTH_A_THREAD_S = 250e-6
_WORTH_THE_POOL_S = 5e-3
_STACKED_BYTES, _MOST_GROWTH = 2**22, 1.5
_TILE_ROWS = 256  # a tile's activations stay in the cache
_TILE_BYTES = 2**24  # of inputs. The runtime never gives back the memory of its largest run.
_TILE_S = 0.05  # bounds a large member's activations, and its hold on a thread

_Task = Sequence[tuple[Session, list[Array]]]


class CpuEngine:
    chosen = Chosen()

    def __init__(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> None:
        self.provider, self.members = options.provider, len(graphs)
        self._threads = self._at_once = options.threads or available_cores()
        one_row = [tensor[:1] for tensor in sample]
        self.fanout, self.sessions = self._open(graphs, sample, options)

        def in_turn(tensors: Sequence[Array]) -> float:
            return best_time(lambda: [session.run(tensors) for session in self.sessions])

        one = in_turn(one_row)
        # Enough rows that the fixed cost of a call doesn't blur the cost of a row.
        fitting = _TILE_BYTES // sum(tensor.nbytes for tensor in one_row)
        rows = max(2, min(_TILE_ROWS, int(_TILE_S / one), fitting))
        many = in_turn(resized(sample, rows))
        self.row_seconds = many / rows
        affordable = math.ceil(_TILE_S * len(self.sessions) / self.row_seconds)
        self._tile_rows = min(_TILE_ROWS, affordable, max(fitting, 1))
        quick = self.fanout is Fanout.FUSED and one < _WORTH_THE_POOL_S
        self.quick_rows = int(_WORTH_THE_POOL_S / self.row_seconds) if quick else 0
        # A lone row's time goes on the count of steps. Recurrent layers would grow when stacked.
        size = sum(map(len, graphs))
        stacked = stack(graphs, sample) if quick and size < _STACKED_BYTES else None
        self._lone = self.sessions[0]
        if stacked and len(stacked) < _MOST_GROWTH * size:
            self._lone = Session(stacked, self.members, options)

    def run(self, tensors: Sequence[Array]) -> Array:
        rows, step = len(tensors[0]), self._tile_rows
        if rows <= step and rows <= self.quick_rows:
            return (self._lone if rows == 1 else self.sessions[0]).run(tensors)
        threads = 1 if rows <= self.quick_rows else self._at_once
        # As many tiles as give every thread the same work.
        even = threads // math.gcd(threads, len(self.sessions))
        step = math.ceil(rows / (math.ceil(rows / step / even) * even))
        tiles = [[tensor[at : at + step] for tensor in tensors] for at in range(0, rows, step)]
        work = [(session, tile) for session in self.sessions for tile in tiles]
        rounds = math.ceil(rows * self.row_seconds / threads / _WORTH_THE_POOL_S)
        size = math.ceil(len(work) / rounds / threads)
        tasks = [work[at : at + size] for at in range(0, len(work), size)]
        # In short work the caller takes a share, since waking threads would be a good part of it.
        own = tasks.pop(0) if rounds == 1 else []
        futures = self._submitted(tasks)
        results = _in_turn(own) + [result for future in futures for result in future.result()]
        by_session = [results[at : at + len(tiles)] for at in range(0, len(work), len(tiles))]
        return np.concatenate([np.concatenate(parts, axis=1) for parts in by_session])

    def check(self) -> None:
        """A CPU isn't lost."""

    require_device = check

    def _submitted(self, tasks: Sequence[_Task]) -> list[Future[list[Array]]]:
        # Only a little is queued at a time, so that another model's work gets its turn.
        room = threading.Semaphore(self._at_once + (self._at_once == self._threads))
        futures = []
        for task in tasks:
            room.acquire()
            futures.append(_pool(self._threads).submit(_in_turn, task))
            futures[-1].add_done_callback(lambda _: room.release())
        return futures

    def _open(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> tuple[Fanout, list[Session]]:
        fanout, large = options.fanout, False
        if fanout is Fanout.AUTO:
            largest = Session(max(graphs, key=len), 1, options)
            large = best_time(lambda: largest.run([it[:1] for it in sample])) > _WORTH_A_THREAD_S
        if fanout is not Fanout.THREADS and (options.overlapping or not large):
            try:
                graph, threads = fuse(graphs), self._share(1) if large else 1
                return Fanout.FUSED, [Session(graph, len(graphs), options, threads)]
            except CannotFuseError:
                if fanout is Fanout.FUSED:
                    raise
        share = self._share(len(graphs))
        return Fanout.THREADS, [Session(simplified(it, sample), 1, options, share) for it in graphs]

    def _share(self, sessions: int) -> int:
        """With more cores than sessions, each gets several, and so fewer run at once."""
        share = max(1, self._threads // sessions)
        self._at_once = self._threads // share
        return share


def _in_turn(task: _Task) -> list[Array]:
    return [session.run(tile) for session, tile in task]


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Shared between models, so that together they stay within the allowed cores."""
    return ThreadPoolExecutor(threads, thread_name_prefix="demur-compute")
