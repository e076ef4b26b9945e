"""What one derived stream costs the others: when it runs away, when its state is large, and when it has many peers."""

import threading
import time
from collections.abc import Iterator
from statistics import median

from ..checks import expect, expect_maintained, expect_rows
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet
from ..wire import Wire
from .writes import INSERT_READING, READING_TOTALS, READINGS, latencies_ms

RUNAWAY = "SELECT count(*) FROM a l JOIN a r ON l.k = r.k AND l.v + r.v = 7"
DIMENSIONS = ("d1", "d2", "d3", "d4")
COMMITS = 200


def runaway(options: Options) -> Iterator[Figure]:
    """from an INSERT until a cheap derived stream pushes it, beside a join that will take hours"""
    count = options.rows(5000)
    with Freshet() as server, Wire(server.port) as reader:
        server.sql(f"CREATE STREAM {READINGS}; {INSERT_READING}; CREATE STREAM a (k int, v int)")
        server.sql(f"CREATE STREAM totals AS {READING_TOTALS}; CREATE STREAM bad AS {RUNAWAY}")
        reader.follow("SELECT * FROM totals EMIT CHANGES")
        reader.until(b"D")
        idle = latencies_ms(server, INSERT_READING, count, reader)
        server.sql("INSERT INTO a SELECT 1, generate_series(1, 300000)")
        beside = latencies_ms(server, INSERT_READING, count, reader)
    place = int(0.99 * len(idle))
    yield ratio("INSERT to push beside a runaway, against idle: p99", beside[place], idle[place], "ms", at_most=3)


def checkpoint_pause(options: Options) -> Iterator[Figure]:
    """the longest wait for a write and a read of a stream with 1 GB of state, while checkpoints are taken"""
    groups, step = options.rows(5_500_000), options.rows(250_000)
    key = "repeat(md5(n::text), 6)"
    with Freshet() as server, Wire(server.port) as loader:
        server.sql("CREATE STREAM events (k text) APPEND ONLY")
        server.sql("CREATE STREAM counts AS SELECT k, count(*) FROM events GROUP BY k HAVING count(*) > 2")
        for first in range(0, groups, step):
            server.sql(f"INSERT INTO events SELECT {key} FROM generate_series({first}, {first + step - 1}) n")
        server.sql("FLUSH")
        state_mb = server.value("SELECT state_bytes FROM freshet.streams WHERE name = 'counts'") / 1e6
        longest, ones = 0.0, 0
        for first in range(0, 3 * step, step):
            server.sql(f"INSERT INTO events SELECT {key} FROM generate_series({first}, {first + step - 1}) n")
            server.sql("FLUSH")
            checkpoint = threading.Thread(target=loader.run, args=["CHECKPOINT"])
            checkpoint.start()
            while checkpoint.is_alive():
                server.sql("INSERT INTO events VALUES ('one')")
                ones += 1
                longest = max(longest, server.timed("SELECT count(*) FROM counts"))
        expect("the frequent keys", server.sql("TABLE counts").fetchall(), [("one", ones)] if ones > 2 else [])
    detail = f"state_bytes is {state_mb:,.0f} MB"
    yield Figure("the longest read during three checkpoints", 1000 * longest, " ms", at_most=50, detail=detail)


def unread_column(options: Options) -> Iterator[Figure]:
    """updating a dimension's column that a five-way join does not read"""
    rows = options.rows(500_000)
    with Freshet() as server:
        server.sql("CREATE STREAM facts (id int, d1 int, d2 int, d3 int, d4 int)")
        for name in DIMENSIONS:
            server.sql(f"CREATE TABLE {name} (id int PRIMARY KEY, label text, note int)")
            server.sql(f"INSERT INTO {name} SELECT n, 'label ' || n, 0 FROM generate_series(0, 4) n")
        server.sql(f"INSERT INTO facts SELECT n, n % 2, n % 3, n % 4, n % 5 FROM generate_series(1, {rows}) n")
        labels = ", ".join(f"{name}.label AS {name}" for name in DIMENSIONS)
        joins = " ".join(f"JOIN {name} ON {name}.id = f.{name}" for name in DIMENSIONS)
        query = f"SELECT f.id, {labels} FROM facts f {joins}"
        server.sql(f"CREATE STREAM wide AS {query}")
        seconds = commit_seconds(server, "UPDATE d1 SET note = note + 1 WHERE id = 0")
        expect("the updates", server.value("SELECT sum(note) FROM d1"), COMMITS)
        expect_rows(server, "wide", rows)
        expect_maintained(server, "wide", query)
    yield Figure(f"an update of an unread column in a join of {rows:,} rows", 1000 * seconds, " ms", at_most=1)


def many_streams(options: Options) -> Iterator[Figure]:
    """a one-row commit under 1,000 filtered aggregates, against one; and creating them"""
    count = min(1000, options.rows(1000))
    create = "CREATE STREAM total_{0} AS SELECT count(*), sum(v) FROM events WHERE k = {0}".format
    insert = "INSERT INTO events VALUES (0, 1)"
    with Freshet() as server:
        server.sql(f"CREATE STREAM events (k int, v int); {create(0)}")
        one = commit_seconds(server, insert)
        creating = sum(server.timed(create(key)) for key in range(1, count))
        many = commit_seconds(server, insert)
        for key in range(count):
            expect(f"total_{key}", server.row(f"TABLE total_{key}"), (0, None) if key else (2 * COMMITS, 2 * COMMITS))
    measure = f"a one-row commit under {count:,} filtered aggregates, against one"
    yield ratio(measure, 1000 * many, 1000 * one, "ms", at_most=2)
    yield Figure(f"creating {count:,} filtered aggregates", creating, " s", at_most=3)


def commit_seconds(server: Freshet, write: str) -> float:
    """The median time until the write is in every derived stream."""
    times = []
    with Wire(server.port) as wire:
        for _ in range(COMMITS):
            started = time.perf_counter()
            wire.run(write)
            wire.run("FLUSH")
            times.append(time.perf_counter() - started)
    return median(times)
