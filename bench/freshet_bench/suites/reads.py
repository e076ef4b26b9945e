"""How fast answers come out: pushed to one client, pushed to many, and pulled."""

from collections.abc import Iterator

from ..checks import expect_rows
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet, Postgres, Server, wait_until
from ..wire import Wire, push_clients
from .writes import INSERT_READING, INSERT_SCRIPT, READING_TOTALS, READINGS, add_readings, latencies_ms

# A DataRow of two columns has 15 bytes besides their text.
PUSHED_BYTES = "SELECT coalesce(sum(15 + length(sensor::text || amount::text)), 0) FROM readings"


def push_latency(options: Options) -> Iterator[Figure]:
    """from an INSERT until its aggregate reaches a push client, against PostgreSQL's commit"""
    count = options.rows(5000)
    with Postgres() as postgres:
        postgres.sql(f"CREATE TABLE {READINGS}")
        theirs = latencies_ms(postgres, INSERT_READING, count)
    with Freshet() as server, Wire(server.port) as reader:
        server.sql(f"CREATE STREAM {READINGS}; {INSERT_READING}")
        reader.follow(f"{READING_TOTALS} EMIT CHANGES")
        reader.until(b"D")
        ours = latencies_ms(server, INSERT_READING, count, reader)
    for label, share, target in (("median", 0.5, 1.2), ("p99", 0.99, 3)):
        place = int(share * len(ours))
        measure = f"INSERT to pushed aggregate, against PostgreSQL's bare INSERT: {label}"
        yield ratio(measure, ours[place], theirs[place], "ms", at_most=target)


def fan_out(options: Options) -> Iterator[Figure]:
    """a writer with 1,000 push clients that each filter for their own key, against one with none"""
    clients = min(1000, options.rows(1000))
    queries = (f"SELECT * FROM readings WHERE sensor = {key + 1} EMIT CHANGES FROM NOW" for key in range(clients))
    with Freshet() as server:
        server.sql(f"CREATE STREAM {READINGS}")
        alone = server.pgbench(1, options.seconds(3), script=INSERT_SCRIPT)
        earlier = server.value(f"{PUSHED_BYTES} WHERE sensor <= {clients}")
        with push_clients(server.port, queries) as received:
            followed = server.pgbench(1, options.seconds(3), script=INSERT_SCRIPT)
            expect_rows(server, "readings", server.transactions)
            owed = server.value(f"{PUSHED_BYTES} WHERE sensor <= {clients}") - earlier
            wait_until("the clients have their rows and no others", lambda: received.total() == owed)
    yield ratio(f"a writer with {clients:,} push clients, against none", followed, alone, "INSERTs/s", at_least=0.5)


def pull(options: Options) -> Iterator[Figure]:
    """count(*) and a GROUP BY over ten million stored rows, against PostgreSQL"""
    rows = options.rows(10_000_000)
    queries = {"count(*)": "SELECT count(*) FROM readings", "GROUP BY": READING_TOTALS}

    def best(server: Server, query: str) -> tuple[float, list[tuple[int, ...]]]:
        answer = sorted(server.sql(query))
        return min(server.timed(query) for _ in range(2)), answer

    with Postgres() as postgres:
        # Unlogged only to load sooner: it is read as any table is.
        postgres.sql(f"CREATE UNLOGGED TABLE {READINGS}")
        add_readings(postgres, rows)
        postgres.sql("VACUUM ANALYZE readings")
        expected = {label: best(postgres, query) for label, query in queries.items()}
    with Freshet() as server:
        server.sql(f"CREATE STREAM {READINGS}")
        add_readings(server, rows)
        for label, query in queries.items():
            (ours, answer), (theirs, their_answer) = best(server, query), expected[label]
            measure = f"{label} over {rows:,} rows, against PostgreSQL"
            if answer == their_answer:
                yield ratio(measure, rows / ours, rows / theirs, "rows/s", at_least=5)
            else:
                yield Figure(measure, None, "x", at_least=5, detail="the answers differ")
