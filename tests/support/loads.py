"""Clients that are slow, absent or greedy, for a server of our own on loopback."""

import contextlib
import http.client
import json
import select
import socket
import threading
from collections.abc import Iterator
from typing import Any

from support.service import Server

# More than the server's limit on connections.
CROWD = 410
SMALL_PROBLEM = "minimize x + 1/x"
# Each point is a search over integers, so this takes many minutes.
LONG_PROBLEM = """
const total = 1000
minimize sum((1 + i/7) / n[i] for i in 1..30)
sum((1 + i/11) * n[i] for i in 1..30) <= total
integer n
"""
LONG_QUERY = "sweep=total=1000:2000:10000"


def head(method: str, path: str, length: int = 0) -> bytes:
    lines = [f"{method} {path} HTTP/1.1", "Host: localhost", f"Content-Length: {length}", "", ""]
    return "\r\n".join(lines).encode()


def long_sweep() -> bytes:
    return head("POST", f"/solve?{LONG_QUERY}", len(LONG_PROBLEM)) + LONG_PROBLEM.encode()


@contextlib.contextmanager
def crowd(server: Server, first_bytes: bytes, count: int = CROWD) -> Iterator[list[socket.socket]]:
    """Clients that each send these bytes, read nothing, and leave at the end."""
    with contextlib.ExitStack() as stack:
        clients = []
        for _ in range(count):
            client = stack.enter_context(socket.socket())
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
            client.settimeout(60)
            client.connect(("127.0.0.1", server.port))
            with contextlib.suppress(ConnectionError):
                client.sendall(first_bytes)
            clients.append(client)
        yield clients


@contextlib.contextmanager
def trickling(clients: list[socket.socket]) -> Iterator[None]:
    """Each sends five bytes a second, until it has an answer."""
    finished = threading.Event()

    def trickle() -> None:
        while not finished.wait(0.2):
            for client in set(clients) - set(answered(clients)):
                with contextlib.suppress(ConnectionError):
                    client.send(b"x")

    thread = threading.Thread(target=trickle)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def answered(clients: list[socket.socket]) -> list[socket.socket]:
    poll = select.poll()
    for client in clients:
        poll.register(client, select.POLLIN)
    ready = {descriptor for descriptor, _ in poll.poll(0)}
    return [client for client in clients if client.fileno() in ready]


def answer_of(client: socket.socket) -> tuple[int, Any]:
    """The status and the JSON."""
    with http.client.HTTPResponse(client) as response:
        response.begin()
        return response.status, json.load(response)
