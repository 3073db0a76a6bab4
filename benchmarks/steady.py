"""Requests at a fixed rate. Each is timed from when it was due, so that no stall is hidden."""

import select
import socket
import time
from collections import deque
from contextlib import ExitStack
from urllib.parse import urlsplit

_CONNECTIONS = 16


def latencies(url: str, body: bytes, per_second: int, seconds: float) -> list[float]:
    target = urlsplit(url)
    head = f"POST {target.path} HTTP/1.1\r\nhost: {target.netloc}\r\n"
    head += "content-type: application/json\r\n"
    request = f"{head}content-length: {len(body)}\r\n\r\n".encode() + body
    with ExitStack() as stack:
        address = (target.hostname, target.port)
        free = deque(
            stack.enter_context(socket.create_connection(address)) for _ in range(_CONNECTIONS)
        )
        start = time.perf_counter() + 0.2
        seconds_taken = []
        due = deque(start + index / per_second for index in range(int(per_second * seconds)))
        waiting: dict[socket.socket, tuple[float, bytearray]] = {}
        while due or waiting:
            while due and free and due[0] <= time.perf_counter():
                connection = free.popleft()
                waiting[connection] = due.popleft(), bytearray()
                connection.sendall(request)
            pause = max(due[0] - time.perf_counter(), 0) if due and free else None
            for connection in select.select(list(waiting), [], [], pause)[0]:
                if _is_whole(waiting[connection][1], connection.recv(2**16)):
                    seconds_taken.append(time.perf_counter() - waiting.pop(connection)[0])
                    free.append(connection)
    return seconds_taken


def _is_whole(reply: bytearray, more: bytes) -> bool:
    reply += more
    if not more or not reply.startswith(b"HTTP/1.1 200"):
        raise SystemExit(f"A request at a fixed rate failed: {bytes(reply[:200])!r}")
    head, ended, content = reply.partition(b"\r\n\r\n")
    return bool(ended) and len(content) == int(head.lower().split(b"content-length:")[1].split()[0])
