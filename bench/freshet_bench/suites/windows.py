"""What windows cost: to fill, to keep and to close."""

import time
from collections.abc import Iterator
from statistics import median

from ..checks import expect
from ..datasets import SCHEMA, Events
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet
from ..wire import Wire, fields
from .writes import expect_windowed

SECOND = "INTERVAL '1 second'"


def _derive(server: Freshet, key: str, window: str) -> None:
    server.sql(SCHEMA)
    server.sql(
        f"CREATE STREAM result AS SELECT {key}, count(*), sum(price), window_end(*) FROM bid GROUP BY 1 {window}"
    )


def hop(options: Options) -> Iterator[Figure]:
    """HOP with 60 overlapping windows, against TUMBLE"""
    events = Events(options.rows(2_000_000))
    rates = []
    for window, overlap in (
        (f"HOP(date_time, INTERVAL '60 seconds', {SECOND})", 60),
        (f"TUMBLE(date_time, {SECOND})", 1),
    ):
        with Freshet() as server:
            # Keys that recur in every window, so that both emit as many rows and only the intake differs.
            _derive(server, "auction % 1000 AS bucket", window)
            rates.append(events.load(server, then=["FLUSH"]))
            expect_windowed(server, "result", "count", overlap * events.rows())
    yield ratio("HOP with 60 overlapping windows, against TUMBLE", rates[0], rates[1], "rows/s", at_least=0.5)


def window_state(options: Options) -> Iterator[Figure]:
    """window state over a run ten times as long"""
    events = Events(options.rows(5_000_000))
    sizes: list[float] = []
    with Freshet() as server:
        _derive(server, "auction", "HOP(date_time, INTERVAL '10 seconds', INTERVAL '2 seconds')")
        state = "SELECT state_bytes FROM freshet.streams WHERE name = 'result'"
        events.load(server, after_commit=lambda: sizes.append(server.value(state) / 1024))
        expect_windowed(server, "result", "count", 5 * events.rows())
    early = max(sizes[: 1 + len(sizes) // 10])
    yield ratio("peak window state over a run, against its first tenth", max(sizes), early, "kB", at_most=1.5)


def window_close(options: Options) -> Iterator[Figure]:
    """closing a window: beside much other state, across ten years, and by the clock"""
    with Freshet() as server:
        few, many = options.rows(20_000), options.rows(200_000)
        times = [_close_ms(server, f"beside_{place}", groups) for place, groups in enumerate((few, many))]
        measure = f"closing a window beside {many:,} open groups, against {few:,}"
        yield ratio(measure, times[1], times[0], "ms", at_most=2)

        _windowed(server, "jump")
        server.sql("INSERT INTO jump VALUES (1, '2010-01-01'); FLUSH")
        seconds = server.timed("INSERT INTO jump VALUES (1, '2020-01-01')") + server.timed("TABLE jump_counts")
        expect("the windows closed", server.sql("SELECT k, count FROM jump_counts").fetchall(), [(1, 1)])
        yield Figure("a jump of ten years over one-second windows", 1000 * seconds, " ms", at_most=50)

        delays = _clock_delays_ms(server, 5 * options.seconds(3))
        detail = f"the worst of {len(delays)}; the median is {median(delays):.1f} ms"
        yield Figure("a window closed by the clock is sent after", max(delays), " ms", at_most=50, detail=detail)


def _windowed(server: Freshet, name: str, delay: str = "") -> None:
    server.sql(f"CREATE STREAM {name} (k integer, at timestamp) APPEND ONLY")
    query = f"SELECT k, count(*), window_end(*) FROM {name} GROUP BY k TUMBLE(at, {SECOND}) {delay}"
    server.sql(f"CREATE STREAM {name}_counts AS {query}")


def _close_ms(server: Freshet, name: str, open_groups: int) -> float:
    """Fifty windows of ten groups close one by one, while a later window stays open."""
    _windowed(server, name, "WATERMARK INTERVAL '1 day'")
    small = f"SELECT n % 10, TIMESTAMP '2020-01-01' + n / 10 * {SECOND} FROM generate_series(0, 499) n"
    server.sql(f"INSERT INTO {name} {small}")
    server.sql(f"INSERT INTO {name} SELECT n, '2020-01-01 12:00' FROM generate_series(1, {open_groups}) n")
    server.sql("FLUSH")
    closers = (f"INSERT INTO {name} VALUES (0, '2020-01-02 00:00:{second:02}')" for second in range(1, 51))
    seconds = median(server.timed(closer) + server.timed("FLUSH") for closer in closers)
    expect("the groups closed", server.row(f"SELECT count(*), sum(count) FROM {name}_counts"), (500, 500))
    return 1000 * seconds


def _clock_delays_ms(server: Freshet, count: int) -> list[float]:
    server.sql("CREATE STREAM ticks (k integer, at timestamptz DEFAULT now())")
    delays = []
    with Wire(server.port) as reader:
        window = "TUMBLE(at, INTERVAL '200 milliseconds')"
        reader.follow(f"SELECT extract(epoch FROM window_end(*)), count(*) FROM ticks {window} EMIT CHANGES")
        for _ in range(count):
            server.sql("INSERT INTO ticks (k) VALUES (1)")
            due, ticks = fields(reader.until(b"D"))
            delays.append(1000 * (time.time() - float(due)))
            expect("the ticks in a window", int(ticks), 1)
    return delays
