"""Nexmark against Flink and dbsp, and the suites that vary its form, length, cores and memory."""

from collections.abc import Callable, Iterator
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

from .. import dbsp, flink, oracle
from ..datasets import COMMIT_ROWS, SCHEMA, SIDE_INPUT, Events
from ..options import Options
from ..queries import QUERIES, Query
from ..results import Figure, Trial, describe, ratio
from ..servers import Freshet
from ..usage import MB

EVENTS = 5_000_000
MEMORY = ("--memory-limit", "8GB")

# Both keep nearly all the bytes of every bid, and emit little.
LARGE_STATE = [
    Query(
        "GROUP BY",
        "",
        "SELECT auction, bidder, price, count(*) AS bids, max(url) AS url, max(extra) AS extra FROM bid"
        " GROUP BY auction, bidder, price HAVING count(*) > 1",
    ),
    Query(
        "join",
        "",
        "SELECT b.auction, b.bidder, b.price, b.channel, b.url, b.date_time, b.extra, a.item_name"
        " FROM bid b JOIN auction a ON b.auction = a.id WHERE a.category = 10",
    ),
]

WINDOW_FUNCTIONS = [
    Query("lag", "", "SELECT auction, price, lag(price) OVER (PARTITION BY auction ORDER BY price) AS below FROM bid"),
    Query("rank", "", "SELECT auction, price, rank() OVER (PARTITION BY auction ORDER BY price) AS place FROM bid"),
]


class Cost(NamedTuple):
    rate: float
    peak_mb: float
    cpu_seconds: float


def run(server: Freshet, query: Query, events: Events, schema: str = SCHEMA, commit_rows: int = COMMIT_ROWS) -> Cost:
    """Of a query whose answer was right, up to the end of a checkpoint, so that no work is left owing."""
    server.sql(schema)
    if "side_input" in query.tables:
        server.sql(f"INSERT INTO side_input {SIDE_INPUT}")
    server.sql(f"CREATE STREAM result AS {query.text} EMIT CHANGES")
    # Past the end of windows over processing time too, and within `max_future`.
    end = server.value("SELECT (localtimestamp + INTERVAL '9 minutes')::text")
    closing = [f"ALTER STREAM {stream} ADVANCE TO '{end}'" for stream in query.streams if query.has_window]
    ending = [*closing, "FLUSH", "SELECT * FROM result LIMIT 1", "CHECKPOINT"]
    before = server.usage.cpu_seconds()
    rate = events.load(server, query.streams, commit_rows=commit_rows, then=ending)
    cost = Cost(rate, server.usage.peak_mb(), server.usage.cpu_seconds() - before)
    oracle.check(server, query, events)
    return cost


def _rate(name: str, events: Events, cores: int | None = None) -> float:
    with Freshet(*MEMORY, cores=cores) as server:
        return run(server, QUERIES[name], events).rate


def nexmark(options: Options) -> Iterator[Trial]:
    """q0 to q22 against Flink with both state backends, and dbsp, checked against DuckDB"""
    events = Events(options.rows(EVENTS))
    queries = [QUERIES[name] for name in options.queries or QUERIES]
    for engine in options.engines:
        if engine in flink.BACKENDS:
            yield from flink.run(engine, queries, events, flink.Memory())
        elif engine == dbsp.ENGINE:
            if written := [query for query in queries if query.name in dbsp.CHECKED]:
                yield from _trials(engine, partial(dbsp.run, dbsp.build()), written, events)
        else:
            yield from _trials(engine, _trial, queries, events)


def _trial(query: Query, events: Events) -> Trial:
    with Freshet(*MEMORY) as server:
        cost = run(server, query, events)
    return Trial(query.name, "freshet", events.count, cost.rate, cost.peak_mb)


def _trials(
    engine: str, attempt: Callable[[Query, Events], Trial], queries: list[Query], events: Events
) -> Iterator[Trial]:
    for query in queries:
        try:
            trial = attempt(query, events)
        except Exception as error:
            trial = Trial(query.name, engine, events.count, error=describe(error))
        yield trial


def forms(options: Options) -> Iterator[Figure]:
    """CPU with 1,000-row commits, and with streams that are not APPEND ONLY, against Nexmark's usual form"""
    events = Events(options.rows(EVENTS))

    def cpu_seconds(name: str, schema: str, commit_rows: int) -> float:
        with Freshet(*MEMORY) as server:
            return run(server, QUERIES[name], events, schema, commit_rows).cpu_seconds

    for name in options.queries or ("q4", "q5", "q9", "q17"):
        usual = cpu_seconds(name, SCHEMA, COMMIT_ROWS)
        small = cpu_seconds(name, SCHEMA, 1000)
        yield ratio(f"{name}: CPU with 1,000-row commits, against {COMMIT_ROWS:,}", small, usual, "s", at_most=1.5)
        ordinary = cpu_seconds(name, SCHEMA.replace(" APPEND ONLY", ""), COMMIT_ROWS)
        yield ratio(f"{name}: CPU with ordinary streams, against APPEND ONLY", ordinary, usual, "s", at_most=1.3)


def long_run(options: Options) -> Iterator[Figure]:
    """the rate at ten times the events"""
    short, long = Events(options.rows(EVENTS // 10)), Events(options.rows(EVENTS))
    for name in options.queries or ("q0", "q5", "q17"):
        measure = f"{name} at {long.count:,} events, against {short.count:,}"
        yield ratio(measure, _rate(name, long), _rate(name, short), "rows/s", at_least=0.8)


def _backfill_seconds(query: Query, events: Events, cores: int) -> float:
    with Freshet(*MEMORY, cores=cores) as server:
        server.sql(SCHEMA)
        events.load(server, query.streams)
        seconds = server.timed(f"CREATE STREAM result AS {query.text} EMIT CHANGES")
        oracle.check(server, query, events)
    return seconds


def cores(options: Options) -> Iterator[Figure]:
    """the gain from one core to two"""
    events = Events(options.rows(1_000_000))
    names = options.queries or ("q4", "q9", "q16", "q19")
    gains = {name: _rate(name, events, 2) / _rate(name, events, 1) for name in names}
    detail = ", ".join(f"{name} {gain:.2f}x" for name, gain in gains.items())
    measure = f"two cores against one, {events.count:,} events"
    yield Figure(measure, geometric_mean(gains.values()), "x", at_least=1.8, detail=detail)
    for query in [QUERIES[name] for name in names] + ([] if options.queries else WINDOW_FUNCTIONS):
        one, two = (_backfill_seconds(query, events, count) for count in (1, 2))
        yield ratio(f"a backfill of {query.name} on one core, against two", one, two, "s")


def large_state(options: Options) -> Iterator[Figure]:
    """a GROUP BY and a join with state ten times the memory limit, against Flink with RocksDB"""
    events = Events(options.rows(3_200_000))
    limit_mb = max(16, round(32 * options.size))
    rates = {}
    for query in LARGE_STATE:
        with Freshet("--memory-limit", f"{limit_mb}MB") as server:
            rates[query.name], peak, _ = run(server, query, events)
            state_mb = server.value("SELECT state_bytes FROM freshet.streams WHERE name = 'result'") / MB
        bids_mb = sum(file.stat().st_size for file in (events.directory / "bid").iterdir()) / MB
        detail = f"{bids_mb:,.0f} MB of bids as CSV; state_bytes is {state_mb:,.0f} MB"
        measure = f"peak memory of a large {query.name} with a limit of {limit_mb} MB"
        yield Figure(measure, peak, " MB", at_most=1.5 * limit_mb + 100, detail=detail)
    if "flink-rocksdb" in options.engines:
        # RocksDB gets the whole limit, and the JVM a heap to run in besides.
        for trial in flink.run("flink-rocksdb", LARGE_STATE, events, flink.Memory(512, limit_mb)):
            measure = f"a large {trial.query} in {limit_mb} MB, against Flink with RocksDB"
            if trial.rate:
                yield ratio(measure, rates[trial.query], trial.rate, "rows/s", at_least=2)
            else:
                yield Figure(measure, None, "x", at_least=2, detail=f"Flink {trial.error}")
