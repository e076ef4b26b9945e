"""How fast rows go in, beside PostgreSQL. Both are durable."""

import time
from collections.abc import Iterator
from statistics import median

from ..datasets import COLUMNS, SCHEMA, Events
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet, Postgres, Server
from ..wire import Wire

DERIVED = {
    "dear": "SELECT auction, bidder, price FROM bid WHERE price > 50000000",
    "totals": "SELECT auction, count(*) AS bids, sum(price) AS total FROM bid GROUP BY auction",
    "recent": "SELECT auction, count(*) AS bids, window_end(*) FROM bid GROUP BY auction"
    " HOP(date_time, INTERVAL '10 seconds', INTERVAL '2 seconds') WATERMARK INTERVAL '4 seconds'",
}

READINGS = "readings (sensor integer, amount bigint)"
READING_TOTALS = "SELECT sensor, count(*) AS readings, sum(amount) AS total FROM readings GROUP BY sensor"
INSERT_READING = "INSERT INTO readings VALUES (1, 1)"
INSERT_SCRIPT = "\\set sensor random(1, 1000)\nINSERT INTO readings VALUES (:sensor, 1);\n"


def add_readings(server: Server, rows: int) -> None:
    for done in range(0, rows, 500_000):
        server.sql(
            f"INSERT INTO readings SELECT n % 1000, n FROM generate_series({done + 1}, {min(rows, done + 500_000)}) n"
        )


def latencies_ms(server: Server, statement: str, count: int, reader: Wire | None = None) -> list[float]:
    """Of a prepared statement, in order of size: until it returns, or until `reader` is sent a row."""
    times = []
    with Wire(server.port) as writer:
        execute = writer.prepare(statement)
        for _ in range(count):
            started = time.perf_counter()
            writer.socket.sendall(execute)
            (reader or writer).until(b"D" if reader else b"Z")
            times.append(1000 * (time.perf_counter() - started))
            if reader:
                writer.until(b"Z")
    return sorted(times[count // 10 :])


def copy(options: Options) -> Iterator[Figure]:
    """COPY into a stream with derived streams, against PostgreSQL's into a bare table"""
    events = Events(options.rows(2_000_000))
    with Postgres() as postgres:
        postgres.sql(f"CREATE TABLE bid ({COLUMNS['bid']})")
        theirs = events.load(postgres)
    for count, label, target in ((2, "a filter and a GROUP BY", 1.0), (3, "a filter, a GROUP BY and a HOP", 1.5)):
        with Freshet() as server:
            server.sql(SCHEMA)
            for name, query in list(DERIVED.items())[:count]:
                server.sql(f"CREATE STREAM {name} AS {query}")
            ours = events.load(server, then=["FLUSH"])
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
    yield ratio(f"one INSERT with {many:,} rows stored, against {few:,}", times[1], times[0], "ms", at_most=1.5)


def inserts(options: Options) -> Iterator[Figure]:
    """one-row INSERTs from 16 clients with a derived aggregate, against PostgreSQL with none"""
    with Postgres() as postgres:
        postgres.sql(f"CREATE TABLE {READINGS}")
        theirs = postgres.pgbench(16, options.seconds(3), script=INSERT_SCRIPT)
    with Freshet() as server:
        server.sql(f"CREATE STREAM {READINGS}; CREATE STREAM totals AS {READING_TOTALS}")
        ours = server.pgbench(16, options.seconds(3), script=INSERT_SCRIPT)
    measure = "INSERTs from 16 clients with a derived aggregate, against PostgreSQL with none"
    yield ratio(measure, ours, theirs, "a second", at_least=1)


def pgbench(options: Options) -> Iterator[Figure]:
    """pgbench's default script and -S, at 1 and 16 clients, against PostgreSQL"""
    scale = max(1, round(10 * options.size))
    cases = [(script, clients) for script in ("tpcb-like", "select-only") for clients in (1, 16)]

    def rates(server: Server) -> list[float]:
        server.client("pgbench", "--initialize", "--quiet", f"--scale={scale}")
        return [server.pgbench(clients, options.seconds(3), "-b", script) for script, clients in cases]

    with Postgres() as postgres:
        theirs = rates(postgres)
    with Freshet() as server:
        ours = rates(server)
    for (script, clients), our, their in zip(cases, ours, theirs, strict=True):
        yield ratio(f"pgbench {script}, -c {clients}, against PostgreSQL", our, their, "tps", at_least=0.7)
