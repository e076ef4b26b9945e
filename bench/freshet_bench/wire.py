"""Just enough of the PostgreSQL protocol for the paths on which a driver's own cost would show in the figure."""

import os
import select
import socket
import struct
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

# No statement of a benchmark is silent for this long unless the server hangs.
TIMEOUT_SECONDS = 300


class ServerError(Exception):
    pass


def message(kind: bytes, body: bytes = b"") -> bytes:
    return kind + struct.pack("!I", len(body) + 4) + body


def fields(row: bytes) -> list[bytes]:
    """Of the body of a DataRow that has no NULL."""
    values, at = [], 2
    while at < len(row):
        end = at + 4 + int.from_bytes(row[at : at + 4], "big")
        values.append(row[at + 4 : end])
        at = end
    return values


class Wire:
    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # The kernel's timeouts leave the socket blocking, so that one sendfile sends a whole piece.
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            self.socket.setsockopt(socket.SOL_SOCKET, option, struct.pack("ll", TIMEOUT_SECONDS, 0))
        self._reader = self.socket.makefile("rb")
        self.socket.sendall(message(b"", struct.pack("!HH", 3, 0) + b"user\0postgres\0database\0postgres\0\0"))
        self.until(b"Z")

    def __enter__(self) -> "Wire":
        return self

    def __exit__(self, *_: object) -> None:
        self._reader.close()
        self.socket.close()

    def until(self, wanted: bytes) -> bytes:
        """Passes over messages up to one of that kind, and gives its body."""
        while True:
            head = self._reader.read(5)
            if not head:
                raise ServerError("the server closed the connection or fell silent")
            kind, body = head[:1], self._reader.read(int.from_bytes(head[1:], "big") - 4)
            if kind == wanted:
                return body
            if kind == b"E":
                fields = {field[:1]: field[1:].decode() for field in body.split(b"\0")}
                raise ServerError(f"{fields[b'C']} {fields[b'M']}")

    def send(self, sql: str) -> None:
        self.socket.sendall(message(b"Q", sql.encode() + b"\0"))

    def run(self, sql: str) -> None:
        self.send(sql)
        self.until(b"Z")

    def follow(self, push_query: str) -> None:
        self.send(push_query)
        self.until(b"T")

    def prepare(self, sql: str) -> bytes:
        """Gives the bytes that execute the statement once."""
        self.socket.sendall(message(b"P", b"s\0" + sql.encode() + b"\0\0\0") + message(b"S"))
        self.until(b"Z")
        return message(b"B", b"\0s\0" + bytes(6)) + message(b"E", bytes(5)) + message(b"S")

    def copy(self, table: str, pieces: Iterable[tuple[int, int, int]]) -> None:
        """COPYs (descriptor, offset, length) ranges of CSV files, which the kernel sends without our reading them."""
        self.send(f"COPY {table} FROM STDIN (FORMAT csv)")
        self.until(b"G")
        for descriptor, offset, length in pieces:
            self.socket.sendall(b"d" + struct.pack("!I", length + 4), socket.MSG_MORE)
            end = offset + length
            while offset < end:
                sent = os.sendfile(self.socket.fileno(), descriptor, offset, end - offset)
                if sent == 0:
                    raise EOFError(f"the cached data of {table} is shorter than its index says")
                offset += sent
        self.socket.sendall(message(b"c"))
        self.until(b"Z")

    def discard(self, sql: str) -> int:
        """Runs a statement with a large result, without parsing it. Gives the number of rows."""
        self.send(sql)
        ready, tail, buffer = message(b"Z", b"I"), b"", bytearray(1 << 20)
        while not tail.endswith(ready):
            length = self.socket.recv_into(buffer)
            if length == 0:
                raise ServerError("the server closed the connection")
            tail = tail[-256:] + buffer[max(0, length - 256) : length]
        count = tail[: -len(ready) - 1].rpartition(b"SELECT ")[2]
        if not count.isdigit():
            raise ServerError(repr(tail[-200:]))
        return int(count)


@contextmanager
def push_clients(port: int, queries: Iterable[str]) -> Iterator[Counter[int]]:
    """Keeps a connection on each push query, and reads all that it is sent. Gives the bytes that each has read."""
    received: Counter[int] = Counter()
    wires: dict[int, Wire] = {}
    is_done = threading.Event()
    poller = select.epoll()

    def drain() -> None:
        # Reading in rounds leaves the cores to the server, as clients on other machines would.
        while not is_done.wait(0.1):
            for descriptor, _ in poller.poll(0, len(wires)):
                received[descriptor] += len(os.read(descriptor, 1 << 20))

    reader = threading.Thread(target=drain)
    try:
        for query in queries:
            wire = Wire(port)
            wires[wire.socket.fileno()] = wire
            wire.follow(query)
            poller.register(wire.socket, select.EPOLLIN)
        reader.start()
        yield received
    finally:
        is_done.set()
        if reader.is_alive():
            reader.join()
        poller.close()
        for wire in wires.values():
            wire.__exit__()
