"""State that is far larger than memory: updating it at random, and recovering it."""

import hashlib
import random
from collections.abc import Iterator, Sequence
from tempfile import TemporaryFile

from ..checks import expect
from ..datasets import COMMIT_ROWS
from ..options import Options
from ..results import Figure
from ..servers import Freshet
from ..wire import Wire

KEY_BYTES = 100
LIMIT = "256MB"

SHAPES_KEY_BYTES = 36
SHAPES_LIMIT = "64MB"

# Each query, and a sum over its result that comes to the sum of the keys' numbers once each key has had two rows.
SHAPES = {
    "GROUP BY": ("SELECT k, sum(amount) AS total FROM events GROUP BY k", "sum(total) / 2"),
    "two DISTINCT aggregates": ("SELECT count(DISTINCT k), sum(DISTINCT amount) FROM events", "sum(sum)"),
    "the first row of each key": ("SELECT DISTINCT ON (k) * FROM events", "sum(amount)"),
    "the last row of each key": (
        "SELECT DISTINCT ON (k) *, ingest_time() AS at FROM events ORDER BY k, at DESC",
        "sum(amount)",
    ),
    "lag": ("SELECT k, lag(amount) OVER (PARTITION BY k ORDER BY ingest_time()) FROM events", "sum(lag)"),
    "a join to itself": ("SELECT sum(a.amount) FROM events a JOIN events b USING (k)", "sum(sum) / 4"),
}


def _key(group: int, length: int = KEY_BYTES) -> str:
    return hashlib.shake_128(b"%d" % group).hexdigest(length // 2)


def _load(server: Freshet, groups: Sequence[int], key_bytes: int = KEY_BYTES) -> float:
    """COPYs a row for each group, whose amount is its number. Gives the server's CPU until they are aggregated."""
    with TemporaryFile(dir=server.directory) as file:
        commits = []
        for first in range(0, len(groups), COMMIT_ROWS):
            rows = "".join(f"{_key(group, key_bytes)},{group}\n" for group in groups[first : first + COMMIT_ROWS])
            commits.append((file.fileno(), file.tell(), file.write(rows.encode())))
        file.flush()
        with Wire(server.port) as wire:
            before = server.usage.cpu_seconds()
            for commit in commits:
                wire.copy("events", [commit])
            wire.run("FLUSH")
            return server.usage.cpu_seconds() - before


def many_groups(options: Options) -> Iterator[Figure]:
    """CPU to update 4 million groups with 100-byte keys in 256 MB, and to answer after kill -9"""
    count = options.rows(4_000_000)
    groups = list(range(count))
    with Freshet("--memory-limit", LIMIT) as server:
        server.sql("CREATE STREAM events (k text, amount bigint) APPEND ONLY")
        server.sql("CREATE STREAM totals AS SELECT k, count(*) AS events, sum(amount) AS total FROM events GROUP BY k")
        making = _load(server, groups)
        server.sql("CHECKPOINT")
        random.Random(0).shuffle(groups)
        # No checkpoint follows: what the updates leave owing is paid by the recovery.
        updating = _load(server, groups)
        peak = server.usage.peak_mb()
        server.stop()
        server.start()
        answer = server.row(f"SELECT events, total FROM totals WHERE k = '{_key(groups[-1])}'")
        recovering = server.usage.cpu_seconds()
        expect("the last group updated", answer, (2, 2 * groups[-1]))
        summary = server.row("SELECT count(*), min(events), max(events), sum(total * ascii(k)) FROM totals")
        expect("the groups", summary, (count, 2, 2, sum(2 * group * ord(_key(group)[0]) for group in groups)))
    measure = f"CPU a row to update {count:,} groups with {KEY_BYTES}-byte keys in {LIMIT}"
    detail = f"{1e6 * making / count:.1f} µs to make them; peak memory {peak:,.0f} MB"
    yield Figure(measure, 1e6 * updating / count, " µs", at_most=5, detail=detail)
    yield Figure("CPU until the first answer after kill -9 at the end of that load", recovering, " s", at_most=5)


def many_keys(options: Options) -> Iterator[Figure]:
    """CPU for a second row of each of a million keys, at random and in 64 MB, under six kinds of query"""
    count = options.rows(1_000_000)
    shuffled = random.Random(0).sample(range(count), count)
    for name, (query, total) in SHAPES.items():
        with Freshet("--memory-limit", SHAPES_LIMIT) as server:
            server.sql("CREATE STREAM events (k text, amount bigint) APPEND ONLY")
            server.sql(f"CREATE STREAM result AS {query}")
            making = _load(server, range(count), SHAPES_KEY_BYTES)
            updating = _load(server, shuffled, SHAPES_KEY_BYTES)
            detail = f"{1e6 * making / count:.1f} µs for the first; peak memory {server.usage.peak_mb():,.0f} MB"
            expect(name, server.value(f"SELECT {total} FROM result"), sum(shuffled))
        yield Figure(f"CPU for a key's second row under {name}", 1e6 * updating / count, " µs", detail=detail)
