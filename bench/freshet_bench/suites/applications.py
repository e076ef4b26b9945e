"""What an application asks of its tables: pages of an index, foreign keys, and the latest rows of a long stream."""

from bisect import bisect_left
from collections.abc import Iterator

from ..checks import expect, expect_balanced
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet, Postgres, Server

PAGES = {
    "a page of 20 rows by an index": "SELECT * FROM items WHERE rank >= :start ORDER BY rank LIMIT 20",
    "the last 20 rows by the key": "SELECT * FROM items ORDER BY id DESC LIMIT 20",
    "a range of 100 keys": "SELECT * FROM items WHERE id BETWEEN :start AND :start + 99",
}


def indexes(options: Options) -> Iterator[Figure]:
    """a page by an index, and a range of keys, from ten million rows, against PostgreSQL"""
    rows = options.rows(10_000_000)
    answers = []

    def micros(server: Server, kind: str) -> list[float]:
        server.sql(f"CREATE {kind} items (id int, rank int, name text)")
        values = f"n, n * 7919::bigint % {rows}, 'item ' || n"
        server.sql(f"INSERT INTO items SELECT {values} FROM generate_series(1, {rows}) n")
        server.sql("ALTER TABLE items ADD PRIMARY KEY (id); CREATE INDEX ON items (rank)")
        server.sql("VACUUM ANALYZE items")
        server.sql("CHECKPOINT")
        answers.append([sorted(server.sql(query.replace(":start", str(rows // 2)))) for query in PAGES.values()])
        scripts = (f"\\set start random(1, {rows - 100})\n{query}" for query in PAGES.values())
        return [1e6 / server.pgbench(1, options.seconds(3), script=script) for script in scripts]

    with Postgres() as postgres:
        # Unlogged only to load sooner: it is read as any table is.
        theirs = micros(postgres, "UNLOGGED TABLE")
    with Freshet() as server:
        ours = micros(server, "TABLE")
    expect("the pages", answers[1], answers[0])
    for label, our, their in zip(PAGES, ours, theirs, strict=True):
        yield ratio(f"{label}, of {rows:,} rows, against PostgreSQL's time", our, their, "µs", at_most=1)


def foreign_keys(options: Options) -> Iterator[Figure]:
    """the share of pgbench's rate that is left with --foreign-keys, against PostgreSQL's share"""
    scale = max(1, round(10 * options.size))

    def share(server: Server) -> float:
        server.client("pgbench", "--initialize", "--quiet", f"--scale={scale}")
        without = server.pgbench(4, options.seconds(5))
        server.client("pgbench", "--initialize", "--quiet", f"--scale={scale}", "--foreign-keys")
        earlier = server.transactions
        with_keys = server.pgbench(4, options.seconds(5))
        expect_balanced(server, server.transactions - earlier)
        return with_keys / without

    with Postgres() as postgres:
        theirs = share(postgres)
    with Freshet() as server:
        ours = share(server)
    yield ratio("pgbench with foreign keys, against PostgreSQL", ours, theirs, "of the rate without", at_least=1)


def last_hour(options: Options) -> Iterator[Figure]:
    """the last hour of a stream of 30 days, against a scan of all of it"""
    rows, seconds = options.rows(20_000_000), 30 * 24 * 3600
    query = "SELECT count(*), sum(value) FROM events WHERE at >= to_timestamp({})"
    with Freshet() as server:
        server.sql("CREATE STREAM events (at timestamptz, value int) APPEND ONLY")
        server.sql(
            f"INSERT INTO events SELECT to_timestamp(n * {seconds / rows}::float8), n % 1000 "
            f"FROM generate_series(1, {rows}) n"
        )
        server.sql("CHECKPOINT")
        for start in (0, seconds - 3600):
            first = bisect_left(range(rows + 1), float(start), lo=1, key=lambda n: round(n * (seconds / rows), 6))
            wanted = (rows + 1 - first, sum(n % 1000 for n in range(first, rows + 1)))
            expect(f"the events from second {start}", server.row(query.format(start)), wanted)
        whole, hour = (min(server.timed(query.format(start)) for _ in range(5)) for start in (0, seconds - 3600))
    yield ratio(f"all of {rows:,} rows, against their last hour", whole * 1000, hour * 1000, "ms", at_least=50)
