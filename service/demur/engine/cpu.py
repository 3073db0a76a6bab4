"""Runs members on the CPU: inside one graph when they are small, on threads when they are large.

A large batch is cut into tiles of rows. One session's run on one tile is the unit of work.
"""

import functools
import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

from demur.arrays import Array
from demur.engine.choices import Chosen, EngineOptions, Fanout
from demur.engine.cores import available_cores
from demur.engine.engine import Engine
from demur.engine.fusion import CannotFuseError, fuse
from demur.engine.lengths import SampleLength
from demur.engine.session import Session, best_time, resized, slice_rows
from demur.engine.stacking import simplified, stack
from demur.parts import by_weight, in_parts

_WORTH_A_THREAD_S = 250e-6  # handing work to a thread costs about a fifth of this
_WORTH_SHARING_S = 4 * _WORTH_A_THREAD_S
_WORTH_THE_POOL_S = 5e-3
_MOST_BYTES_TO_STACK = 2**22
_MOST_STACKED_GROWTH = 1.5  # recurrent layers grow when they are stacked
_TILE_ROWS = 256  # a tile's activations stay in the cache
# A shorter tile spends too much on its call, so the cheapest members get up to four times the rows.
_LEAST_TILE_S = 4e-3
_MOST_TILE_ROWS = 1024
_TILE_BYTES = 2**24  # of inputs. The runtime never gives back the memory of its largest run.
_TILE_S = 0.05  # bounds a large member's activations, and its hold on a thread

# What one thread runs in turn: sessions, each with a tile's tensors.
_Task = Sequence[tuple[Session, list[Array]]]


class CpuEngine(Engine):
    """Times the members at load, and from that chooses the fan-out and the size of a tile."""

    chosen = Chosen()
    sessions: Sequence[Session]

    def __init__(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> None:
        self.provider = options.provider
        self.members = len(graphs)
        self._threads = options.threads or available_cores()
        self._tasks_at_once = self._threads
        self.fanout, self.sessions = self._open(graphs, sample, options)

        lone_row = slice_rows(sample, 0, 1)
        lone_row_seconds = self._seconds_for(lone_row)
        rows_that_fit = _TILE_BYTES // sum(tensor.nbytes for tensor in lone_row)
        # Enough rows that the fixed cost of a call doesn't blur the cost of a row.
        timed_rows = max(2, min(_TILE_ROWS, int(_TILE_S / lone_row_seconds), rows_that_fit))
        self.row_seconds = self._seconds_for(resized(sample, timed_rows)) / timed_rows
        rows_in_time = math.ceil(_TILE_S * len(self.sessions) / self.row_seconds)
        rows_worth_a_call = min(int(_LEAST_TILE_S / self.row_seconds), _MOST_TILE_ROWS)
        usual_rows = max(_TILE_ROWS, rows_worth_a_call)
        self._tile_rows = min(usual_rows, rows_in_time, max(rows_that_fit, 1))

        self.quick_rows = 0
        self._lone_row_session = self.sessions[0]
        self._length = SampleLength(sample, options.steps_axes) if options.lengths_vary else None
        is_one_graph = self.fanout is Fanout.FUSED
        if is_one_graph and not self._length and lone_row_seconds < _WORTH_THE_POOL_S:
            self.quick_rows = int(_WORTH_THE_POOL_S / self.row_seconds)
            # A lone row's time goes on the count of steps, and a stacked graph has the fewest.
            if stacked := _stacked_if_small(graphs, sample):
                self._lone_row_session = Session(stacked, self.members, options)

    def run(self, tensors: Sequence[Array]) -> Array:
        if self._length:
            return self.run_each([tensors])[0]
        rows = len(tensors[0])
        if rows > self.quick_rows:
            return self._run_in_tiles(tensors)
        # Only fused members are ever quick, so one session holds them all.
        session = self._lone_row_session if rows == 1 else self.sessions[0]
        if rows <= self._tile_rows:
            return session.run(tensors)
        return np.concatenate([session.run(tile) for tile in self._tiles(tensors, 1)], axis=1)

    def run_each(self, runs: Sequence[Sequence[Array]]) -> list[Array]:
        """Shares the tiles of all the runs among the threads, since one run may have few rows."""
        length = self._length
        if length is None:
            return super().run_each(runs)

        def microseconds(tensors: Sequence[Array]) -> int:
            return math.ceil(1e6 * self.row_seconds * len(tensors[0]) * length.stretch(tensors))

        total = sum(map(microseconds, runs))
        threads = self._tasks_at_once if total > 1e6 * _WORTH_SHARING_S else 1
        share = math.ceil(total / threads) * len(self.sessions)  # of one session, on one thread
        tiles_by_run = []
        for tensors in runs:
            rows = len(tensors[0])
            tile_rows = min(
                length.rows_at_once(tensors, self._tile_rows),
                math.ceil(rows / math.ceil(microseconds(tensors) / share)),
            )
            starts = range(0, rows, tile_rows)
            tiles_by_run.append([slice_rows(tensors, start, tile_rows) for start in starts])
        work = [
            (session, tile) for tiles in tiles_by_run for session in self.sessions for tile in tiles
        ]
        if threads == 1 and total < 1e6 * _WORTH_THE_POOL_S:
            outputs = iter(_run_task(work))
        else:
            most = min(share // 2, int(1e6 * _WORTH_THE_POOL_S) * len(self.sessions))
            tasks = list(by_weight(work, lambda unit: microseconds(unit[1]), most))
            outputs = (output for future in self._start_tasks(tasks) for output in future.result())
        return [
            _joined(list(islice(outputs, len(self.sessions) * len(tiles))), len(tiles))
            for tiles in tiles_by_run
        ]

    def check(self) -> None:
        """Does nothing, since a CPU can't be lost."""

    def require_device(self) -> None:
        """Does nothing, since a CPU can't be lost."""

    def _run_in_tiles(self, tensors: Sequence[Array]) -> Array:
        rows = len(tensors[0])
        threads = self._tasks_at_once
        tiles = self._tiles(tensors, threads)
        runs = [(session, tile) for session in self.sessions for tile in tiles]
        rounds = math.ceil(rows * self.row_seconds / threads / _WORTH_THE_POOL_S)
        tasks = list(in_parts(runs, math.ceil(len(runs) / rounds / threads)))
        # In short work the caller takes a share, since waking threads would be a good part of it.
        callers_task = tasks.pop(0) if rounds == 1 else []
        futures = self._start_tasks(tasks)
        outputs = _run_task(callers_task)
        for future in futures:
            outputs += future.result()
        return _joined(outputs, len(tiles))

    def _tiles(self, tensors: Sequence[Array], threads: int) -> list[list[Array]]:
        """Cuts a batch into as many tiles as give every thread the same work."""
        rows = len(tensors[0])
        multiple = threads // math.gcd(threads, len(self.sessions))
        count = math.ceil(rows / self._tile_rows / multiple) * multiple
        tile_rows = math.ceil(rows / count)
        return [slice_rows(tensors, start, tile_rows) for start in range(0, rows, tile_rows)]

    def _start_tasks(self, tasks: Sequence[_Task]) -> list[Future[list[Array]]]:
        # Only a little is queued at a time, so that another model's work gets its turn.
        queued = 1 if self._tasks_at_once == self._threads else 0
        room = threading.Semaphore(self._tasks_at_once + queued)
        futures = []
        for task in tasks:
            room.acquire()
            future = _pool(self._threads).submit(_run_task, task)
            future.add_done_callback(lambda _: room.release())
            futures.append(future)
        return futures

    def _seconds_for(self, tensors: Sequence[Array]) -> float:
        return best_time(lambda: [session.run(tensors) for session in self.sessions])

    def _open(
        self, graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
    ) -> tuple[Fanout, list[Session]]:
        """Opens one session for all members, or else one for each."""
        large = options.fanout is Fanout.AUTO and _is_worth_threads(graphs, sample, options)
        if options.fanout is not Fanout.THREADS and (options.overlapping or not large):
            try:
                fused = fuse(graphs)
            except CannotFuseError:
                if options.fanout is Fanout.FUSED:
                    raise
            else:
                threads = self._divide_threads(sessions=1) if large else 1
                return Fanout.FUSED, [Session(fused, len(graphs), options, threads)]
        threads = self._divide_threads(sessions=len(graphs))
        if not options.lengths_vary:
            graphs = [simplified(graph, sample) for graph in graphs]
        sessions = [Session(graph, members=1, options=options, threads=threads) for graph in graphs]
        return Fanout.THREADS, sessions

    def _divide_threads(self, sessions: int) -> int:
        """Returns the threads that each session gets. If that is several, fewer run at once."""
        threads_each = max(1, self._threads // sessions)
        self._tasks_at_once = self._threads // threads_each
        return threads_each


def _is_worth_threads(
    graphs: Sequence[bytes], sample: Sequence[Array], options: EngineOptions
) -> bool:
    """Tells whether the largest member takes long enough on one row to repay a thread."""
    largest = Session(max(graphs, key=len), 1, options)
    return best_time(lambda: largest.run(slice_rows(sample, 0, 1))) > _WORTH_A_THREAD_S


def _stacked_if_small(graphs: Sequence[bytes], sample: Sequence[Array]) -> bytes | None:
    size = sum(map(len, graphs))
    if size >= _MOST_BYTES_TO_STACK:
        return None
    stacked = stack(graphs, sample)
    return stacked if stacked and len(stacked) < _MOST_STACKED_GROWTH * size else None


def _joined(outputs: Sequence[Array], tiles: int) -> Array:
    """Joins the outputs of each session in turn, for so many tiles."""
    return np.concatenate([np.concatenate(parts, axis=1) for parts in in_parts(outputs, tiles)])


def _run_task(task: _Task) -> list[Array]:
    return [session.run(tile) for session, tile in task]


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """Returns the pool that all models share, so that together they stay within the cores."""
    return ThreadPoolExecutor(threads, thread_name_prefix="demur-compute")
