"""Starting, idling, recovering, and staying the same size."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import psycopg

from ..checks import WrongAnswer, expect
from ..datasets import SCHEMA, Events
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet
from ..usage import disk_mb
from ..wire import push_clients
from .writes import DERIVED, INSERT_READING, READING_TOTALS, READINGS, expect_totals

SOAK_SCRIPT = """\\set sensor random(1, 1000)
INSERT INTO readings VALUES (:sensor, 1);
UPDATE sensors SET seen = seen + 1 WHERE sensor = :sensor;
SELECT * FROM totals WHERE sensor = :sensor;
"""


def start(options: Options) -> Iterator[Figure]:
    """start-up, an idle server's memory and processor time, and connecting"""
    with Freshet() as server:
        yield Figure("from start to accepting connections", server.start_seconds, " s", at_most=1)
        server.sql(f"CREATE STREAM {READINGS}; CREATE STREAM totals AS {READING_TOTALS}")
        yield Figure("an idle server's time", server.usage.core_percent(options.seconds(4)), "% of a core", at_most=1)
        yield Figure("an idle server's memory", server.usage.resident_mb(), " MB", at_most=100)
        times = []
        for _ in range(50):
            started = time.perf_counter()
            with psycopg.connect(server.conninfo):
                times.append(1000 * (time.perf_counter() - started))
        server.sql(INSERT_READING)
        expect_totals(server, 1)
        yield Figure("connecting", median(times), " ms", at_most=10, detail="the median, with libpq")


def recovery(options: Options) -> Iterator[Figure]:
    """from kill -9 to the first answer of a derived stream, and with ten times the history"""
    for count in (500_000, 5_000_000):
        events = Events(options.rows(count))
        with Freshet() as server:
            server.sql(SCHEMA)
            for name, query in DERIVED.items():
                server.sql(f"CREATE STREAM {name} AS {query}")
            events.load(server)
            server.stop()
            started = time.perf_counter()
            server.start()
            counted = server.value("SELECT sum(bids) FROM totals")
            seconds = time.perf_counter() - started
        measure = f"the first answer after kill -9, with {events.rows():,} rows of history"
        if counted == events.rows():
            yield Figure(measure, seconds, " s", at_most=5)
        else:
            yield Figure(measure, None, " s", at_most=5, detail=f"{counted} rows are counted")


def soak(options: Options) -> Iterator[Figure]:
    """growth under a mixed load from 200 connections: 30 seconds, or ten minutes with --size 20"""
    seconds = 2 + options.seconds(28)
    with Freshet("--memory-limit", "64MB") as server, ThreadPoolExecutor(1) as pool:
        server.sql(f"CREATE STREAM {READINGS} WITH (retention = '2 seconds')")
        server.sql(f"CREATE STREAM totals WITH (history = '2 seconds') AS {READING_TOTALS}")
        server.sql("CREATE STREAM sensors (sensor integer PRIMARY KEY, seen bigint) WITH (history = '2 seconds')")
        server.sql("INSERT INTO sensors SELECT n, 0 FROM generate_series(1, 1000) n")
        queries = ["SELECT * FROM totals WHERE sensor < 50 EMIT CHANGES", "SELECT sum(seen) FROM sensors EMIT CHANGES"]
        with push_clients(server.port, queries * 10):
            load = pool.submit(server.pgbench, 180, seconds, script=SOAK_SCRIPT)
            usage = server.usage
            gauges = {"MB of memory": usage.resident_mb, "threads": usage.threads, "file handles": usage.handles}
            figures = _growth(f"{seconds} s with 200 connections", seconds, gauges)
            load.result()
        expect("the updates", server.value("SELECT sum(seen) FROM sensors"), server.transactions)
    yield from figures


def demo(options: Options) -> Iterator[Figure]:
    """growth of the demo's memory and disk, with a fast generator"""
    # Fast enough to fill the million rows that the demo keeps before the warm-up ends.
    seconds, rate = 2 + options.seconds(18), min(200_000, options.rows(200_000))
    with Freshet("--demo", "--demo-rate", str(rate)) as server:
        gauges = {"MB of memory": server.usage.resident_mb, "MB of disk": lambda: disk_mb(server.data)}
        figures = _growth(f"{seconds} s of the demo at {rate:,} rows a second", seconds, gauges)
        # The generator goes on meanwhile.
        ordered = "SELECT next_offset FROM freshet.streams WHERE name = 'demo_orders'"
        before, counted, after = map(server.value, (ordered, "SELECT sum(orders) FROM demo_totals", ordered))
        if not 0 < before <= counted <= after:
            raise WrongAnswer(f"{counted} orders are counted, of {before} to {after}")
    yield from figures


def _growth(label: str, seconds: int, gauges: dict[str, Callable[[], float]]) -> list[Figure]:
    """Watches for that long. The first third is warm-up, and the peaks of the other two are compared."""
    samples: dict[str, list[float]] = {name: [] for name in gauges}
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        for name, gauge in gauges.items():
            samples[name].append(gauge())
        time.sleep(0.2)
    figures = []
    for name, values in samples.items():
        third = len(values) // 3
        measure = f"{label}: {name} in the last third, against the middle"
        figures.append(ratio(measure, max(values[-third:]), max(values[third:-third]), name, at_most=1.1))
    return figures
