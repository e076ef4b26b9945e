"""What predicts a cluster's speed: how evenly its workers share, and what the sharing costs."""

import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from statistics import median
from tempfile import NamedTemporaryFile

from .. import oracle
from ..checks import expect_maintained
from ..datasets import SCHEMA, Events
from ..options import Options
from ..queries import QUERIES, Query
from ..results import Figure, ratio
from ..servers import Freshet, wait_until
from ..usage import MB
from ..wire import Wire
from .nexmark import LARGE_STATE, MEMORY
from .writes import INSERT_READING, READING_TOTALS, READINGS, latencies_ms

ON_CLUSTER = "WITH (cluster = 'big')"
READER = "SELECT seller, count(*) AS bids, max(url) AS url, max(description) AS item FROM result GROUP BY seller"


class Worker(Freshet):
    def __init__(self, *flags: str) -> None:
        super().__init__()
        self._command += ["worker", "--listen", f"127.0.0.1:{self.port}", *flags]

    def _await_clients(self) -> None:
        with socket.socket() as probe:
            wait_until("the worker listens", lambda: probe.connect_ex(("127.0.0.1", self.port)) == 0)


def listed(workers: list[Worker]) -> str:
    addresses = ",".join(f"127.0.0.1:{worker.port}" for worker in workers)
    return f"(workers = '{addresses}')"


@contextmanager
def cluster_of(count: int, *worker_flags: str) -> Iterator[tuple[Freshet, list[Worker]]]:
    with NamedTemporaryFile("w") as secret, ExitStack() as stack:
        print("a benchmark's secret", file=secret, flush=True)
        shared = ("--peer-secret-file", secret.name)
        workers = [stack.enter_context(Worker(*shared, *worker_flags)) for _ in range(count)]
        server = stack.enter_context(Freshet(*shared, *MEMORY))
        server.sql(f"CREATE CLUSTER big WITH {listed(workers)}")
        yield server, workers


def cpu_seconds(server: Freshet, workers: list[Worker], query: Query, events: Events) -> list[float]:
    """Of the server and then of each worker, for a load whose result was right."""
    server.sql(SCHEMA)
    server.sql(f"CREATE STREAM result {ON_CLUSTER if workers else ''} AS {query.text} EMIT CHANGES")
    events.load(server, query.streams, then=["FLUSH", "CHECKPOINT"])
    used = [process.usage.cpu_seconds() for process in (server, *workers)]
    oracle.check(server, query, events)
    return used


def storing_seconds(query: Query, events: Events) -> float:
    """The CPU to store a query's output, which is what a local stream that only repeats it takes."""
    with Freshet(*MEMORY) as server:
        server.sql(f"{SCHEMA}; CREATE STREAM result AS {query.text}; CREATE STREAM again AS TABLE result")
        server.sql("ALTER STREAM again PAUSE")
        events.load(server, query.streams, then=["FLUSH", "CHECKPOINT"])
        before = server.usage.cpu_seconds()
        for statement in ("ALTER STREAM again RESUME", "FLUSH", "CHECKPOINT"):
            server.sql(statement)
        return server.usage.cpu_seconds() - before


def reader_seconds(events: Events, cluster: str) -> float:
    """The server's CPU for q20 on four workers, and for a stream that reads it on the same cluster or on another."""
    with cluster_of(4) as (server, workers):
        server.sql(f"{SCHEMA}; CREATE CLUSTER other WITH {listed(workers)}")
        server.sql(f"CREATE STREAM result {ON_CLUSTER} AS {QUERIES['q20'].text}")
        server.sql(f"CREATE STREAM reader WITH (cluster = '{cluster}') AS {READER}")
        events.load(server, QUERIES["q20"].streams, then=["FLUSH"])
        used = server.usage.cpu_seconds()
        oracle.check(server, QUERIES["q20"], events)
        expect_maintained(server, "reader", READER)
        return used


def state_bytes(server: Freshet) -> list[int]:
    # Workers report twice a second.
    time.sleep(1.5)
    return [row[0] for row in server.sql("SELECT state_bytes FROM freshet.workers")]


def push_ms(server: Freshet, with_options: str, count: int) -> float:
    server.sql(f"CREATE STREAM {READINGS}; {INSERT_READING}")
    server.sql(f"CREATE STREAM totals {with_options} AS {READING_TOTALS}")
    with Wire(server.port) as reader:
        reader.follow("TABLE totals EMIT CHANGES")
        reader.until(b"D")
        return median(latencies_ms(server, INSERT_READING, count, reader))


def cluster(options: Options) -> Iterator[Figure]:
    """Nexmark's q4, q9, q16 and q19 on four workers, against running locally"""
    events = Events(options.rows(1_000_000))
    for query in (QUERIES[name] for name in options.queries or ("q4", "q9", "q16", "q19")):
        with Freshet(*MEMORY) as server:
            [local] = cpu_seconds(server, [], query, events)
        with Freshet(*MEMORY) as server:
            server.sql(SCHEMA)
            events.load(server, query.streams, then=["CHECKPOINT"])
            bare = server.usage.cpu_seconds()
        bare += storing_seconds(query, events)
        with cluster_of(4) as (server, workers):
            own, *theirs = cpu_seconds(server, workers, query, events)
            state = state_bytes(server)
        for what, shares in (("CPU", theirs), ("state", state)):
            yield Figure(f"{query.name}: the busiest worker's {what}", 100 * max(shares) / sum(shares), "%", at_most=32)
        yield ratio(f"{query.name}: all CPU, against running locally", own + sum(theirs), local, "s", at_most=1.6)
        yield ratio(f"{query.name}: the server's CPU, against COPY and storing the output", own, bare, "s", at_most=1.3)
        yield ratio(f"{query.name}: the workers' CPU, against the server's", sum(theirs), own, "s")

    beside, apart = (reader_seconds(events, name) for name in ("big", "other"))
    yield ratio("the server's CPU for a chain of two streams on one cluster, against on two", beside, apart, "s")

    with cluster_of(4, "--memory-limit", "32MB") as (server, workers):
        cpu_seconds(server, workers, LARGE_STATE[0], Events(options.rows(5_000_000)))
        least, peak = min(state_bytes(server)) / MB, max(own.usage.peak_mb() for own in workers)
    yield Figure("the least state of a worker with a limit of 32 MB", least, " MB", at_least=4 * 32)
    yield Figure("the highest peak memory of such a worker", peak, " MB", at_most=1.5 * 32 + 100)

    with Freshet() as server:
        local = push_ms(server, "", options.rows(3000))
    with cluster_of(2) as (server, _):
        through = push_ms(server, ON_CLUSTER, options.rows(3000))
    yield ratio("INSERT to push through a cluster, against locally: median", through, local, "ms", at_most=4)
