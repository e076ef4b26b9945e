"""Generated data, cached, and the loader that sends Nexmark's events in order."""

import os
import re
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from .options import CACHE, SOURCES
from .servers import Server
from .wire import Wire

SCHEMA = (SOURCES / "nexmark" / "schema.sql").read_text()
COLUMNS = {name: " ".join(body.split()) for name, body in re.findall(r"CREATE \w+ (\w+) \((.*?)\)", SCHEMA, re.DOTALL)}
EVENT_TABLES = ("person", "auction", "bid")
COMMIT_ROWS = 50_000
SIDE_INPUT_ROWS = 10_000
SIDE_INPUT = f"SELECT n, 'label ' || n FROM generate_series(0, {SIDE_INPUT_ROWS - 1}) g(n)"


def generated(kind: str, size: str) -> Path:
    directory = CACHE / f"{kind}-{size}"
    if not directory.exists():
        partial = CACHE / f"{kind}-{size}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        subprocess.run([os.environ["FRESHET_BENCH_BIN"], kind, size, partial], check=True)
        # Otherwise the first engine to sync pays for writing these files.
        os.sync()
        partial.rename(directory)
    return directory


class Piece(NamedTuple):
    block: int
    table: str
    file: int
    offset: int
    length: int
    rows: int


class Events:
    """The first `count` events of Nexmark."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.directory = generated("nexmark", str(count))
        lines = (line.split(",") for line in (self.directory / "blocks.csv").read_text().splitlines())
        self._pieces = [Piece(int(block), table, *map(int, rest)) for block, table, *rest in lines]

    def rows(self, tables: Sequence[str] = ("bid",)) -> int:
        return sum(piece.rows for piece in self._pieces if piece.table in tables)

    def warm(self, tables: Sequence[str]) -> None:
        """Brings the files into the page cache, so that no engine is the one to read them from disk."""
        files = [file for table in tables for file in (self.directory / table).iterdir()]
        subprocess.run(["cat", *files], stdout=subprocess.DEVNULL, check=True)

    def load(
        self,
        server: Server,
        tables: Sequence[str] = ("bid",),
        *,
        commit_rows: int = COMMIT_ROWS,
        connections: int = 1,
        then: Sequence[str] = (),
        after_commit: Callable[[], None] = lambda: None,
    ) -> float:
        """COPYs the tables' events and runs `then`. Gives the rows a second, from the first byte to the last reply.

        Connections take the commits in turn. They send at once, but commit in order, so that no row is late.
        """
        commits = self._commits(tables, commit_rows)
        may_end = [threading.Event() for _ in range(len(commits) + 1)]
        may_end[0].set()
        self.warm(tables)

        def ranges(at: int, table: str) -> Iterator[tuple[int, int, int]]:
            yield from ((files[table, p.file], p.offset, p.length) for p in commits[at] if p.table == table)
            may_end[at].wait()

        def send(connection: int) -> None:
            wire, turns = wires[connection], range(connection, len(commits), connections)
            try:
                for at in turns:
                    if len(tables) > 1:
                        wire.run("BEGIN")
                    for table in tables:
                        wire.copy(table, ranges(at, table))
                    if len(tables) > 1:
                        wire.run("COMMIT")
                    may_end[at + 1].set()
                    after_commit()
            finally:
                # A failure must not leave the other connections waiting.
                for at in turns:
                    may_end[at + 1].set()

        with ExitStack() as stack:
            wires = [stack.enter_context(Wire(server.port)) for _ in range(connections)]
            files = {
                (table, file): stack.enter_context((self.directory / table / f"{file}.csv").open("rb")).fileno()
                for table in tables
                for file in (0, 1)
            }
            pool = stack.enter_context(ThreadPoolExecutor())
            started = time.perf_counter()
            others = [pool.submit(send, connection) for connection in range(1, connections)]
            send(0)
            for other in others:
                other.result()
            for statement in then:
                wires[0].run(statement)
            seconds = time.perf_counter() - started
        return self.rows(tables) / seconds

    def _commits(self, tables: Sequence[str], commit_rows: int) -> list[list[Piece]]:
        commits: list[list[Piece]] = []
        room = 0
        for _, group in groupby((piece for piece in self._pieces if piece.table in tables), lambda piece: piece.block):
            block = list(group)
            rows = sum(piece.rows for piece in block)
            if rows > room or not commits:
                commits.append([])
                room = commit_rows
            commits[-1] += block
            room -= rows
        return commits
