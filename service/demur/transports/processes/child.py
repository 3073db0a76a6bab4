"""A worker under a supervisor, which hands it connections instead of a listening socket."""

import asyncio
import mmap
import os
import socket
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle
from pathlib import Path

from demur.errors import DemurError
from demur.pipeline.stale import RecentRows
from demur.server.monitoring.counters import MEMORY_BYTES, Counters, Ledger
from demur.server.monitoring.logs import configure_logs
from demur.server.settings import Settings
from demur.server.shared_state import Roster, SharedState
from demur.transports.processes.rpc import RpcClient
from demur.transports.processes.worker import Worker


@dataclass(frozen=True)
class Channels:
    """A worker's ends of its connections with the supervisor."""

    handoff: socket.socket  # callers' connections come in by it, and heartbeats go out
    reports: Connection  # for what it loaded, or why it can't serve
    calls: Connection  # for the methods that it calls on the supervisor's shared state


class _SupervisedWorker(Worker):
    """Takes its connections from the supervisor, and sends it heartbeats."""

    handoff: socket.socket
    is_replaceable = True

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._opening: set[asyncio.Task[None]] = set()
        self.handoff.setblocking(False)
        asyncio.get_running_loop().add_reader(self.handoff, self._take_connection)

    async def on_tick(self, counter: int) -> bool:
        """Sends a heartbeat.

        uvicorn calls this ten times a second, from the event loop, until it begins to stop.
        """
        try:
            self.handoff.send(b".")
        except ConnectionError:
            # The supervisor has closed the channel. If a connection was still on its way, the
            # loop may have stopped watching before `_take_connection` could read the end.
            self.should_exit = True
        except OSError:  # such as a channel that is full
            pass
        return await super().on_tick(counter)

    def _take_connection(self) -> None:
        try:
            # Each connection comes with one byte, so there is none only once the channel closes.
            marker, descriptors, _, _ = socket.recv_fds(self.handoff, 1, 1)
        except BlockingIOError:  # the supervisor took it back, for a quicker worker
            return
        except ConnectionResetError:  # the supervisor closed it, with heartbeats unread
            marker = b""
            descriptors = []
        if not marker:  # the supervisor is stopping, or dead
            asyncio.get_running_loop().remove_reader(self.handoff)
            self.should_exit = True
        for descriptor in descriptors:
            task = asyncio.create_task(self._open(socket.socket(fileno=descriptor)))
            self._opening.add(task)
            task.add_done_callback(self._opening.discard)

    async def _open(self, connection: socket.socket) -> None:
        def protocol() -> asyncio.Protocol:
            return self.config.http_protocol_class(  # type: ignore[call-arg]
                config=self.config, server_state=self.server_state, app_state={}
            )

        try:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await asyncio.get_running_loop().connect_accepted_socket(
                protocol, connection, ssl=self.config.ssl
            )
        except OSError:  # the caller has already gone
            connection.close()


def run_child(settings: Settings, directories: list[Path], channels: Channels) -> None:
    """Runs a worker's process until it stops, or tells the supervisor why it can't serve."""
    configure_logs(settings.json_logs)
    try:
        worker = _SupervisedWorker(
            settings, directories, _connect_shared_state(channels.calls), channels.reports.send
        )
        worker.handoff = channels.handoff
        worker.work(listeners=[])
    except DemurError as error:
        channels.reports.send(error)


def _connect_shared_state(calls: Connection) -> SharedState:
    """Maps the memory for this worker's counters, and makes proxies for the rest."""
    descriptor = recv_handle(calls)
    memory = mmap.mmap(descriptor, MEMORY_BYTES)
    os.close(descriptor)
    supervisor = RpcClient(calls)
    return SharedState(
        roster=supervisor.proxy(Roster),
        counters=Counters(supervisor.proxy(Ledger), memory),
        recent_rows=supervisor.proxy(RecentRows),
    )
