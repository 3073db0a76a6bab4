"""Members on other nodes, for an ensemble that is too large for one device."""

import hashlib
import threading
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError
from ray.serve.exceptions import RayServeException

from demur.arrays import Array
from demur.engine.choices import Chosen, EngineOptions, Fanout
from demur.engine.engine import Engine, placement
from demur.engine.lengths import SampleLength
from demur.engine.placement import open_engine
from demur.errors import DemurError, MemberLostError
from demur.server.batcher import HUNG_S

_ENGINES_KEPT = 16
_LOAD_SECONDS = 600
# Beyond ten times what the rows should take. A lost host must not pass for a hang of this replica.
_ANSWER_SECONDS = HUNG_S - 2


@dataclass(frozen=True)
class _Share:
    """One host's members. Every call carries it, so that a restarted host can load them again."""

    digest: str
    parcel: "ray.ObjectRef[Any]"  # the arguments of open_engine


@dataclass(frozen=True)
class _LoadedShare:
    """What a host reports once it has loaded a share. It stands in for a local session."""

    placement: dict[str, int]
    row_seconds: float

    def nodes(self) -> Counter[str]:
        return Counter(self.placement)


@dataclass(frozen=True)
class _Assignment:
    """A host, with its share and the numbers of the members in it."""

    host: Any
    share: _Share
    members: list[int]


class MemberHost:
    """A deployment that runs some of an ensemble's members.

    Demur's errors are returned, not raised, so that whatever Ray raises means a lost host.
    """

    def __init__(self) -> None:
        self._engines: dict[str, Engine] = {}
        self._lock = threading.Lock()

    def serve(
        self, share: _Share, tensors: Sequence[Array] | None
    ) -> Array | _LoadedShare | DemurError:
        """Runs a share on the tensors. Without tensors, it only loads the share."""
        try:
            engine = self._engine(share)
            if tensors is None:
                return _LoadedShare(placement(engine), engine.row_seconds)
            return engine.run(tensors)
        except DemurError as error:
            return error

    def check_health(self) -> None:
        for engine in list(self._engines.values()):
            engine.check()
            engine.require_device()

    def _engine(self, share: _Share) -> Engine:
        with self._lock:
            # Put back last, so that the least recently used is the first to go.
            engine = self._engines.pop(share.digest, None)
            if engine is None:
                graphs, sample, options = ray.get(share.parcel)
                engine = open_engine(graphs, sample, options)
            self._engines[share.digest] = engine
            if len(self._engines) > _ENGINES_KEPT:
                del self._engines[next(iter(self._engines))]
        return engine


class RemoteEngine(Engine):
    """An engine that divides the members among hosts. It answers with all of them, or fails."""

    fanout = Fanout.THREADS
    quick_rows = 0
    chosen = Chosen()

    def __init__(
        self,
        hosts: Sequence[Any],
        graphs: Sequence[bytes],
        sample: Sequence[Array],
        options: EngineOptions,
    ) -> None:
        self.provider = options.provider
        self.members = len(graphs)
        self._length = SampleLength(sample, options.steps_axes)
        self._assignments: list[_Assignment] = []
        members_by_host = np.array_split(range(len(graphs)), len(hosts))
        for host, members in zip(hosts, members_by_host, strict=True):
            host_graphs = [graphs[member] for member in members]
            if host_graphs:
                digest = "".join(hashlib.sha256(graph).hexdigest() for graph in host_graphs)
                share = _Share(digest, parcel=ray.put((host_graphs, sample, options)))
                self._assignments.append(_Assignment(host, share, members.tolist()))
        shares: list[_LoadedShare] = self._ask_all(None, _LOAD_SECONDS)
        self.sessions = shares
        self.row_seconds = max(loaded.row_seconds for loaded in shares)

    def run(self, tensors: Sequence[Array]) -> Array:
        work = len(tensors[0]) * self._length.stretch(tensors)
        patience = _ANSWER_SECONDS + 10 * work * self.row_seconds
        return np.concatenate(self._ask_all(tensors, patience))

    def check(self) -> None:
        """Ray checks the hosts, and replaces any that fails."""

    require_device = check

    def _ask_all(self, tensors: Sequence[Array] | None, seconds: float) -> list[Any]:
        """Calls every host at once, and returns their answers in the order of the members."""
        deadline = time.monotonic() + seconds
        calls = [
            assignment.host.serve.remote(assignment.share, tensors)
            for assignment in self._assignments
        ]
        answers = []
        for call, assignment in zip(calls, self._assignments, strict=True):
            try:
                answer = call.result(timeout_s=max(deadline - time.monotonic(), 0.01))
            except (TimeoutError, RayError, RayServeException) as error:
                for other in calls:
                    other.cancel()
                raise MemberLostError(
                    f"The host of members {assignment.members} didn't answer, and an average "
                    "without them would understate the uncertainty. Retry."
                ) from error
            if isinstance(answer, DemurError):
                raise answer
            answers.append(answer)
        return answers
