"""What readers of a stream's changes cost, and whether retention gives space back."""

import time
from collections.abc import Iterator
from contextlib import ExitStack

from ..checks import expect, expect_rows
from ..datasets import SCHEMA, Events
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet, wait_until
from ..usage import disk_mb
from ..wire import TIMEOUT_SECONDS, Wire
from .writes import BID_SUMMARY


def replay(options: Options) -> Iterator[Figure]:
    """replay from an offset, and a remote subscription catching up, against COPY"""
    events = Events(options.rows(2_000_000))
    rows = events.rows()
    with Freshet() as publisher, Freshet() as subscriber, Wire(publisher.port) as reader:
        publisher.sql(SCHEMA)
        copied = events.load(publisher)

        started = time.perf_counter()
        replayed = reader.discard(f"SELECT * FROM bid EMIT CHANGES FROM OFFSET 0 LIMIT {rows}")
        rate = replayed / (time.perf_counter() - started)
        expect("the rows replayed", replayed, rows)
        yield ratio("replay from an offset, against COPY", rate, copied, "rows/s", at_least=0.5)

        subscriber.sql(SCHEMA)
        started = time.perf_counter()
        subscriber.sql(
            f"CREATE SUBSCRIPTION mirror CONNECTION '{publisher.conninfo}' INTO bid"
            " AS SELECT * FROM bid EMIT CHANGES FROM OFFSET 0"
        )
        while subscriber.value("SELECT next_offset FROM freshet.streams WHERE name = 'bid'") < rows:
            if time.perf_counter() > started + min(TIMEOUT_SECONDS, 10 + 50 * rows / copied):
                raise TimeoutError(
                    f"the subscription is {subscriber.value('SELECT status FROM freshet.subscriptions')}"
                )
            time.sleep(0.02)
        rate = rows / (time.perf_counter() - started)
        expect("the mirror", subscriber.row(BID_SUMMARY), publisher.row(BID_SUMMARY))
        yield ratio("a remote subscription catching up, against COPY", rate, copied, "rows/s", at_least=0.5)


def stalled(options: Options) -> Iterator[Figure]:
    """a writer beside subscribers that never read, against one alone"""
    events = Events(options.rows(2_000_000))
    rates, peaks = [], []
    for is_followed in (True, False):
        with Freshet("--memory-limit", "256MB") as server, ExitStack() as readers:
            server.sql(SCHEMA)
            if is_followed:
                server.sql("CREATE SUBSCRIPTION stalled AS SELECT * FROM bid EMIT CHANGES")
                for query in ("SUBSCRIBE stalled", "SELECT * FROM bid EMIT CHANGES"):
                    readers.enter_context(Wire(server.port)).follow(query)
            rates.append(events.load(server))
            peaks.append(server.usage.peak_mb())
            expect_rows(server, "bid", events.rows())
    yield ratio("COPY beside two stalled readers, against none", rates[0], rates[1], "rows/s", at_least=0.9)
    yield ratio("peak memory with two stalled readers, against none", peaks[0], peaks[1], "MB", at_most=1.1)


def idle_subscriptions(options: Options) -> Iterator[Figure]:
    """the processor time of a thousand idle subscriptions"""
    count = options.rows(1000)
    with Freshet() as server:
        server.sql("CREATE STREAM source (k integer); CREATE TABLE target (k integer)")
        for key in range(count):
            into = "INTO target" if key % 2 else ""
            server.sql(f"CREATE SUBSCRIPTION s{key} {into} AS SELECT * FROM source WHERE k = {key} EMIT CHANGES")
        time.sleep(1)
        busy = server.usage.core_percent(options.seconds(5))
        server.sql(f"INSERT INTO source SELECT generate_series(0, {count - 1})")
        wait_until("each has delivered its row", lambda: server.value("SELECT count(*) FROM target") >= count // 2)
        expect("the keys delivered", sorted(key for (key,) in server.sql("TABLE target")), list(range(1, count, 2)))
    yield Figure(f"{count:,} idle subscriptions", busy, "% of a core", at_most=1, detail="half are run by the server")


def retention(options: Options) -> Iterator[Figure]:
    """memory and disk with retention, over a run ten times as long"""
    # A tenth must outlast the retention, or it has yet to forget anything.
    events = Events(options.rows(5_000_000))
    disk: list[float] = []
    peaks = []
    with Freshet("--memory-limit", "256MB") as server:
        server.sql(SCHEMA)
        server.sql("ALTER STREAM bid SET (retention = '500 milliseconds')")
        for _ in range(10):
            events.load(server, after_commit=lambda: disk.append(disk_mb(server.data)))
            peaks.append((server.usage.peak_mb(), max(disk)))
        taken = server.value("SELECT next_offset FROM freshet.streams WHERE name = 'bid'")
        expect("the rows taken", taken, 10 * events.rows())
    for place, label in enumerate(("memory", "disk")):
        measure = f"peak {label} with retention over {10 * events.rows():,} rows, against a tenth"
        yield ratio(measure, peaks[-1][place], peaks[0][place], "MB", at_most=1.5)
