"""Operating a pipeline: replacing a query while it serves, bounded state, and ASOF joins."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import median

import duckdb

from ..checks import expect, expect_maintained
from ..options import SOURCES, Options
from ..results import Figure, ratio
from ..servers import Freshet
from ..usage import disk_mb
from ..wire import ServerError, Wire, fields
from .isolation import commit_seconds

WRITER, OLD_READER, NEW_READER = "writer", "reader of the old result", "reader of the new result"

# The fraud pipeline's TTL and retention, and what it is sent each second.
KEPT_SECONDS = 2
PAYMENTS_A_SECOND = 20_000


def replace(options: Options) -> Iterator[Figure]:
    """REPLACE over 10 million rows against a fresh CREATE, and the longest wait of a writer and a reader meanwhile"""
    rows = options.rows(10_000_000)
    with Freshet() as server:
        server.sql("CREATE STREAM sales (id int, amount int)")
        for first in range(0, rows, 1_000_000):
            last = min(rows, first + 1_000_000) - 1
            server.sql(f"INSERT INTO sales SELECT n, n % 97 FROM generate_series({first}, {last}) n")
        for groups in (options.rows(10_000), options.rows(1_000_000)):
            query = f"SELECT id % {groups} AS item, sum(amount) AS total{{}} FROM sales GROUP BY 1"
            old, new = query.format(""), query.format(", count(*), max(amount)")
            server.sql(f"CREATE STREAM totals AS {old}")
            fresh, _ = _beside_clients(server, f"CREATE STREAM fresh AS {new}")
            server.sql("DROP STREAM fresh")
            replacing, waits = _beside_clients(server, f"CREATE OR REPLACE STREAM totals AS {new}")
            expect_maintained(server, "totals", new)
            server.sql("DROP STREAM totals")
            case = f"a result of {groups:,} rows"
            yield ratio(f"REPLACE against CREATE, {case}", replacing, fresh, "s", at_most=1.5)
            for who, wait in waits.items():
                # That one must see the commit, and so waits for the difference to be taken.
                most = None if who == NEW_READER else 100
                yield Figure(f"the longest wait of a {who}, {case}", 1000 * wait, " ms", at_most=most)


def _beside_clients(server: Freshet, statement: str) -> tuple[float, dict[str, float]]:
    """The time until the statement's work is done, and the longest that each kind of client waited."""
    waits, is_done = dict.fromkeys((WRITER, OLD_READER, NEW_READER), 0.0), threading.Event()

    def write(wire: Wire) -> str:
        wire.run("INSERT INTO sales VALUES (1, 1)")
        return WRITER

    def read(wire: Wire) -> str:
        wire.send("SELECT * FROM totals WHERE item = 1")
        columns = len(fields(wire.until(b"D")))
        wire.until(b"Z")
        return OLD_READER if columns == 2 else NEW_READER

    def work(act: Callable[[Wire], str]) -> None:
        with Wire(server.port) as wire:
            while not is_done.wait(0.005):
                started = time.perf_counter()
                who = act(wire)
                waits[who] = max(waits[who], time.perf_counter() - started)

    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(work, act) for act in (write, read)]
        try:
            seconds = server.timed(statement) + server.timed("FLUSH")
        finally:
            is_done.set()
        for client in clients:
            client.result()
    return seconds, waits


def fraud(options: Options) -> Iterator[Figure]:
    """the state and disk of examples/fraud.sql under a steady load, after ten times the events"""
    pipeline = (SOURCES.parent / "examples" / "fraud.sql").read_text().partition("CREATE SUBSCRIPTION")[0]
    kept, batch = f"'{KEPT_SECONDS} seconds'", PAYMENTS_A_SECOND // 10
    tenth = max(options.seconds(40), 6 * KEPT_SECONDS) * 10
    body = (
        "jsonb_build_object('id', n - n % 10 / 9, 'card', 'card ' || n * 7919 % 5000, 'amount', n % 5100,"
        " 'currency', 'USD', 'at', 1.7e9 + n / 100)"
    )
    states, disks = [], []
    with Freshet() as server:
        server.sql(pipeline.replace("'1 day'", kept).replace("'1 hour'", kept))
        started = time.perf_counter()
        for step in range(10 * tenth):
            numbers = f"generate_series({step * batch}::bigint, {(step + 1) * batch - 1}) n"
            server.sql(f"INSERT INTO raw_payments SELECT {body} FROM {numbers}; FLUSH")
            states.append(int(server.value("SELECT sum(state_bytes) FROM freshet.streams")) / 1e6)
            disks.append(disk_mb(server.data) if step % 5 == 0 else 0)
            time.sleep(max(0, started + (step + 1) / 10 - time.perf_counter()))
        # One payment in ten is a repeat.
        priced = server.value("SELECT next_offset FROM freshet.streams WHERE name = 'priced'")
        expect("the payments priced", priced, 9 * tenth * batch)
    for name, sizes in (("state", states), ("disk", disks)):
        measure = f"peak {name} after {10 * tenth * batch:,} payments, against a tenth of them"
        yield ratio(measure, max(sizes[-tenth:]), max(sizes[:tenth]), "MB", at_most=1.2)


def asof(options: Options) -> Iterator[Figure]:
    """a one-row commit to either side of an ASOF join with ten times the data; its answers are checked with DuckDB"""
    trades = "SELECT n % 10 AS k, n * 7 % {0} AS t FROM generate_series(1, {0}) AS numbers (n)"
    quotes = "SELECT n % 7 AS k, n AS t, n % 89 AS price FROM generate_series(1, {0}) AS numbers (n)"
    join = "SELECT a.k, a.t, price FROM trades a ASOF {} JOIN quotes b ON a.k = b.k AND a.t {} b.t"
    summary = "SELECT count(*), count(price), sum((t + 1) % 1009 * price) FROM ({}) q".format

    def load(server: Freshet, rows: int) -> None:
        with duckdb.connect() as duck:
            for name, source in (("trades", trades), ("quotes", quotes)):
                for run in (server.sql, duck.execute):
                    run(f"CREATE TABLE {name} AS {source.format(rows)}")
            for kind, operator in product(("", "LEFT"), ("<", "<=", ">", ">=")):
                query = join.format(kind, operator)
                # In one transaction, the two streams' state would not fit in memory together.
                server.sql("DROP STREAM IF EXISTS priced")
                server.sql(f"CREATE STREAM priced AS {query}")
                expected = duck.execute(summary(query)).fetchall()
                if any(server.sql(summary(read)).fetchall() != expected for read in (query, "TABLE priced")):
                    raise ServerError(f"DuckDB gives another answer to {query}")
        server.sql("CHECKPOINT")

    writes = {"left": "INSERT INTO trades VALUES (1, {})", "right": "INSERT INTO quotes VALUES (2, {}, 1)"}
    with Freshet() as fewer, Freshet() as more:
        sizes = ((fewer, options.rows(100_000)), (more, options.rows(1_000_000)))
        for server, rows in sizes:
            load(server, rows)
        for side, write in writes.items():
            # A commit is mostly its sync, and the disk's speed wanders. So the two servers take turns.
            rounds = [[commit_seconds(server, write.format(rows // 2)) for server, rows in sizes] for _ in range(9)]
            small, large = (1000 * median(times) for times in zip(*rounds, strict=True))
            yield ratio(f"a one-row commit to the {side} with ten times the data", large, small, "ms", at_most=1.5)
