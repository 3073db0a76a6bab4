"""A worker under a supervisor, which hands it connections instead of a listening socket."""

import asyncio
import socket
from multiprocessing.connection import Connection
from pathlib import Path

from demur.edges.processes.worker import Worker
from demur.errors import DemurError
from demur.server.monitoring.logs import configure_logs
from demur.server.settings import Settings


class _Child(Worker):
    handoff: socket.socket

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        self._opening: set[asyncio.Task[None]] = set()
        self.handoff.setblocking(False)
        asyncio.get_running_loop().add_reader(self.handoff, self._take)

    def _take(self) -> None:
        marker, descriptors, _, _ = socket.recv_fds(self.handoff, 1, 1)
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


def run_child(
    settings: Settings,
    directories: list[Path],
    shared: Path,
    handoff: socket.socket,
    reports: Connection,
) -> None:
    """Sends `reports` one message: what it loaded, or why it can't serve."""
    configure_logs(settings.json_logs)
    child = _Child(settings, directories, shared, reports.send)
    child.handoff = handoff
    try:
        child.work([])
    except DemurError as error:
        reports.send(error)
