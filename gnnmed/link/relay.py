"""The pipe between the coordinator and the process of one study. It has no address."""

import socket
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress

_HEADER = struct.Struct("<QII")


class Relay:
    """Carries messages, each with a ticket and a node. An empty reply means that none will come."""

    def __init__(self, end: socket.socket) -> None:
        end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 << 20)
        self._end, self._lock = end, threading.Lock()

    def send(self, ticket: int, node: int, content: bytes | memoryview = b"") -> None:
        with self._lock, suppress(OSError):  # The reader finds out that the other end is gone.
            self._end.sendall(_HEADER.pack(ticket, node, len(content)))
            self._end.sendall(content)

    def __iter__(self) -> Iterator[tuple[int, int, bytes]]:
        """Ends when the other process does."""
        with self._end, self._end.makefile("rb") as stream, suppress(OSError):
            while len(header := stream.read(_HEADER.size)) == _HEADER.size:
                ticket, node, size = _HEADER.unpack(header)
                if len(content := stream.read(size)) == size:
                    yield ticket, node, content
