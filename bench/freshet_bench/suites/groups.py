"""An aggregate whose groups are far larger than memory: updating them, and recovering them."""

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


def _key(group: int) -> str:
    return hashlib.shake_128(b"%d" % group).hexdigest(KEY_BYTES // 2)


def _load(server: Freshet, groups: Sequence[int]) -> float:
    """COPYs a row for each group, whose amount is its number. Gives the server's CPU until they are aggregated."""
    with TemporaryFile(dir=server.directory) as file:
        commits = []
        for first in range(0, len(groups), COMMIT_ROWS):
            rows = "".join(f"{_key(group)},{group}\n" for group in groups[first : first + COMMIT_ROWS])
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
