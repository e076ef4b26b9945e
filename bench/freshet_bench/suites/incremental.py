"""Work follows the change, not the data."""

import csv
import os
import tempfile
import time
from collections.abc import Iterator
from statistics import geometric_mean, median

from ..checks import expect_maintained, expect_rows
from ..datasets import generated
from ..options import SOURCES, Options
from ..results import Figure, describe, number, ratio
from ..servers import Freshet, Postgres, Server
from ..wire import Wire

SHAPES = {
    "join": "SELECT f.id, f.v, d.label FROM facts f JOIN labels d ON f.k = d.k",
    "max under deletes": "SELECT k, max(v) FROM facts GROUP BY k",
    "count distinct": "SELECT k, count(DISTINCT v) FROM facts GROUP BY k",
    "top-N": "SELECT * FROM (SELECT k, v, row_number() OVER (PARTITION BY k ORDER BY v DESC) AS place FROM facts) f"
    " WHERE place <= 10",
    "lag": "SELECT id, v - lag(v) OVER (PARTITION BY k ORDER BY id) AS step FROM facts",
}
TPCH_TABLES = ("region", "nation", "part", "supplier", "partsupp", "customer", "orders", "lineitem")
CHANGED_ROWS = 100


def small_change(options: Options) -> Iterator[Figure]:
    """a one-row commit with ten times the data stored, over many keys and in one"""
    for layout, key, rows in (("many keys", "n / 100", 200_000), ("one key", "0", 1_000_000)):
        many = options.rows(rows)
        for shape, query in SHAPES.items():
            with Freshet() as server:
                server.sql("CREATE STREAM facts (id bigint, k bigint, v bigint); CREATE INDEX ON facts (id)")
                server.sql("CREATE TABLE labels (k bigint PRIMARY KEY, label text)")
                server.sql(f"INSERT INTO labels SELECT n, 'label ' || n FROM generate_series(0, {many // 100}) n")
                server.sql(f"CREATE STREAM result AS {query}")
                times = []
                for first, last in ((1, many // 10), (many // 10 + 1, many)):
                    server.sql(f"INSERT INTO facts SELECT n, {key}, n FROM generate_series({first}, {last}) n")
                    times.append(_one_row_ms(server, last + 1))
                expect_rows(server, "facts", many)
                expect_maintained(server, "result", query)
            measure = f"{shape}: a one-row commit with {many:,} rows in {layout}, against a tenth"
            yield ratio(measure, times[1], times[0], "ms", at_most=2)


def _one_row_ms(server: Freshet, row: int) -> float:
    """Adds and removes a row that is its key's greatest, and so changes every shape's result both times."""
    server.sql("FLUSH")
    statements = (
        f"INSERT INTO facts VALUES ({row}, 0, {row})",
        "FLUSH",
        f"DELETE FROM facts WHERE id = {row}",
        "FLUSH",
    )
    return 1000 * median(sum(map(server.timed, statements)) / 2 for _ in range(50))


def tpch(options: Options) -> Iterator[Figure]:
    """a 100-row change to TPC-H at scale 0.1, against PostgreSQL's REFRESH MATERIALIZED VIEW"""
    scale = f"{max(0.001, 0.1 * options.size):g}"
    files = {f"q{int(file.stem[1:])}": file for file in sorted((SOURCES / "tpch").glob("q*.sql"))}
    gains, failures = {}, []
    with Postgres() as postgres, Freshet("--memory-limit", "8GB") as server:
        for each in (postgres, server):
            _load_tpch(each, scale)
        # Without these, PostgreSQL takes minutes over the correlated subqueries.
        postgres.sql("CREATE INDEX ON lineitem (l_partkey, l_suppkey); CREATE INDEX ON orders (o_custkey)")
        postgres.sql("CREATE INDEX ON partsupp (ps_partkey, ps_suppkey); SET jit = off; SET work_mem = '64MB'")
        postgres.sql("VACUUM ANALYZE")
        for name, file in files.items():
            if options.queries and name not in options.queries:
                continue
            try:
                gains[name] = _tpch_gain(postgres, server, file.read_text().strip().removesuffix(";"))
            except Exception as error:
                failures.append(Figure(f"TPC-H {name}", None, detail=describe(error)))
    yield from failures
    least, most = min(gains, key=lambda name: gains[name]), max(gains, key=lambda name: gains[name])
    mean = geometric_mean(gains.values())
    detail = f"{number(mean)}x over {len(gains)} queries, from {number(gains[least])}x ({least})"
    detail += f" to {number(gains[most])}x ({most})"
    measure = f"a {CHANGED_ROWS}-row change to TPC-H at scale {scale}, against PostgreSQL's REFRESH"
    yield Figure(measure, None if failures else mean, "x", at_least=20, detail=detail)


def _load_tpch(server: Server, scale: str) -> None:
    directory = generated("tpch", scale)
    server.sql((SOURCES / "tpch" / "schema.sql").read_text())
    with Wire(server.port) as wire:
        for table in TPCH_TABLES:
            with (directory / f"{table}.csv").open("rb") as file:
                size, step = os.fstat(file.fileno()).st_size, 1 << 18
                wire.copy(table, ((file.fileno(), at, min(step, size - at)) for at in range(0, size, step)))


def _tpch_gain(postgres: Postgres, server: Freshet, query: str) -> float:
    """COPYs rows into the largest table that the query reads. Our time has the commit in it; theirs has not."""
    table, key = next(
        (table, key)
        for table, key in (("lineitem", "l_orderkey"), ("orders", "o_orderkey"), ("partsupp", "ps_partkey"))
        if table in query
    )
    rounds = 3
    for each in (postgres, server):
        each.sql("DROP MATERIALIZED VIEW IF EXISTS result")
    # The rows are taken out before the view is made and put back as the change, so they join as real rows do.
    order = "l_orderkey, l_linenumber" if table == "lineitem" else key
    last = postgres.value(f"SELECT {key} FROM {table} ORDER BY {order} OFFSET {rounds * CHANGED_ROWS} LIMIT 1")
    rows = postgres.sql(f"SELECT * FROM {table} WHERE {key} <= {last}").fetchall()
    changes = [rows[at : at + CHANGED_ROWS] for at in range(0, len(rows), CHANGED_ROWS)]
    server.sql(f"DELETE FROM {table} WHERE {key} <= {last}")
    try:
        server.sql(f"CREATE MATERIALIZED VIEW result AS {query}")
    finally:
        times = [_change_seconds(server, table, change) for change in changes]
    postgres.sql(f"CREATE MATERIALIZED VIEW result AS {query}")
    refresh = postgres.timed("REFRESH MATERIALIZED VIEW result")
    if _answer(server) != _answer(postgres):
        raise ValueError("the result differs from PostgreSQL's")
    return refresh / median(times[:rounds])


def _change_seconds(server: Freshet, table: str, rows: list[tuple[object, ...]]) -> float:
    with tempfile.TemporaryFile("w+") as file, Wire(server.port) as wire:
        # A session's first statement pays for setting the session up.
        wire.run("FLUSH")
        csv.writer(file, lineterminator="\n").writerows(rows)
        file.flush()
        started = time.perf_counter()
        wire.copy(table, [(file.fileno(), 0, file.tell())])
        wire.run("FLUSH")
        return time.perf_counter() - started


def _answer(server: Server) -> list[str]:
    return sorted(map(str, server.sql("SELECT * FROM result")))
