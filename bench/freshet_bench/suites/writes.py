"""How fast rows go in, beside PostgreSQL. Both are durable."""

import time
from collections.abc import Iterator
from itertools import pairwise
from statistics import median

from ..checks import expect, expect_balanced, expect_maintained, expect_rows
from ..datasets import COLUMNS, SCHEMA, Events
from ..options import Options
from ..results import Figure, ratio
from ..servers import NO_CHECKPOINTS, Freshet, Postgres, Server
from ..wire import Wire, fields

DERIVED = {
    "dear": "SELECT auction, bidder, price FROM bid WHERE price > 50000000",
    "totals": "SELECT auction, count(*) AS bids, sum(price) AS total FROM bid GROUP BY auction",
    "recent": "SELECT auction, count(*) AS bids, window_end(*) FROM bid GROUP BY auction"
    " HOP(date_time, INTERVAL '10 seconds', INTERVAL '2 seconds') WATERMARK INTERVAL '4 seconds'",
}
BID_SUMMARY = (
    "SELECT count(*), sum(auction), sum(bidder), sum(price), max(date_time), sum(length(channel || url || extra))"
    " FROM bid"
)
COPY_CONNECTIONS = 2

READINGS = "readings (sensor integer, amount bigint)"
READING_TOTALS = "SELECT sensor, count(*) AS readings, sum(amount) AS total FROM readings GROUP BY sensor"
INSERT_READING = "INSERT INTO readings VALUES (1, 1)"
INSERT_SCRIPT = "\\set sensor random(1, 1000)\nINSERT INTO readings VALUES (:sensor, 1);\n"


def add_readings(server: Server, rows: int) -> None:
    for done in range(0, rows, 500_000):
        server.sql(
            f"INSERT INTO readings SELECT n % 1000, n FROM generate_series({done + 1}, {min(rows, done + 500_000)}) n"
        )


def expect_totals(server: Server, rows: int) -> None:
    expect_rows(server, "readings", rows)
    expect_maintained(server, "totals", READING_TOTALS)


def expect_windowed(server: Server, stream: str, column: str, total: int) -> None:
    """Closes every window over `bid`, and adds up their counts."""
    server.sql("ALTER STREAM bid ADVANCE TO '2025-01-01'")
    expect(f"the bids counted by {stream}", server.value(f"SELECT sum({column}) FROM {stream}"), total)


def latencies_ms(server: Server, statement: str, count: int, reader: Wire | None = None) -> list[float]:
    """Of a prepared statement, in order of size: until it returns, or until `reader` is sent a row.

    The statement must add one to the last column of the row that is pushed.
    """
    times, totals = [], []
    with Wire(server.port) as writer:
        execute = writer.prepare(statement)
        for _ in range(count):
            started = time.perf_counter()
            writer.socket.sendall(execute)
            row = (reader or writer).until(b"D" if reader else b"Z")
            times.append(1000 * (time.perf_counter() - started))
            if reader:
                writer.until(b"Z")
                totals.append(int(fields(row)[-1]))
    for earlier, later in pairwise(totals):
        expect("the total pushed", later, earlier + 1)
    return sorted(times[count // 10 :])


def copy(options: Options) -> Iterator[Figure]:
    """COPY into a stream with derived streams, against PostgreSQL's into a bare table"""
    events = Events(options.rows(2_000_000))
    with Postgres(*NO_CHECKPOINTS) as postgres:
        postgres.sql(f"CREATE TABLE bid ({COLUMNS['bid']})")
        theirs = events.load(postgres, connections=COPY_CONNECTIONS)
        summary = postgres.row(BID_SUMMARY)
    for count, label, target in ((2, "a filter and a GROUP BY", 1.0), (3, "a filter, a GROUP BY and a HOP", 1.5)):
        with Freshet() as server:
            server.sql(SCHEMA)
            for name, query in list(DERIVED.items())[:count]:
                server.sql(f"CREATE STREAM {name} AS {query}")
            ours = events.load(server, connections=COPY_CONNECTIONS, then=["FLUSH"])
            expect("the bids", server.row(BID_SUMMARY), summary)
            for name in ("dear", "totals"):
                expect_maintained(server, name, DERIVED[name])
            if count == len(DERIVED):
                expect_windowed(server, "recent", "bids", 5 * events.rows())
        yield ratio(f"COPY with {label}, against PostgreSQL with none", ours, theirs, "rows/s", at_least=target)


def insert_cost(options: Options) -> Iterator[Figure]:
    """one INSERT with ten million rows stored, against ten thousand"""
    few, many = options.rows(10_000), options.rows(10_000_000)
    times = []
    with Freshet() as server:
        server.sql(f"CREATE STREAM {READINGS}; CREATE STREAM totals AS {READING_TOTALS}")
        for rows in (few, many - few):
            add_readings(server, rows)
            server.sql("FLUSH")
            times.append(median(latencies_ms(server, INSERT_READING, options.rows(2000))))
        expect_totals(server, many + 2 * options.rows(2000))
    yield ratio(f"one INSERT with {many:,} rows stored, against {few:,}", times[1], times[0], "ms", at_most=1.5)


def inserts(options: Options) -> Iterator[Figure]:
    """one-row INSERTs from 1 and 16 clients with a derived aggregate, against PostgreSQL with none"""
    for clients, label, target in ((1, "1 client", 1.0), (16, "16 clients", 1.5)):
        with Postgres() as postgres:
            postgres.sql(f"CREATE TABLE {READINGS}")
            theirs = postgres.pgbench(clients, options.seconds(3), script=INSERT_SCRIPT)
        with Freshet() as server:
            server.sql(f"CREATE STREAM {READINGS}; CREATE STREAM totals AS {READING_TOTALS}")
            ours = server.pgbench(clients, options.seconds(3), script=INSERT_SCRIPT)
            expect_totals(server, server.transactions)
        measure = f"INSERTs from {label} with a derived aggregate, against PostgreSQL with none"
        yield ratio(measure, ours, theirs, "a second", at_least=target)


def pgbench(options: Options) -> Iterator[Figure]:
    """pgbench's default script and -S, at 1 and 16 clients, against PostgreSQL"""
    scale = max(1, round(10 * options.size))
    cases = [(script, clients) for script in ("tpcb-like", "select-only") for clients in (1, 16)]

    def rates(server: Server) -> list[float]:
        server.client("pgbench", "--initialize", "--quiet", f"--scale={scale}")
        measured = []
        for script, clients in cases:
            measured.append(server.pgbench(clients, options.seconds(3), "-b", script))
            if script == "tpcb-like":
                expect_balanced(server, server.transactions)
        return measured

    with Postgres() as postgres:
        theirs = rates(postgres)
    with Freshet() as server:
        ours = rates(server)
    for (script, clients), our, their in zip(cases, ours, theirs, strict=True):
        yield ratio(f"pgbench {script}, -c {clients}, against PostgreSQL", our, their, "tps", at_least=1.1)
