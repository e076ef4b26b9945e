"""The command line: runs the suites asked for, printing and filing each figure as it arrives."""

import argparse
import resource
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from . import flink, nexmark_report, runs
from .options import CACHE, Options
from .queries import QUERIES
from .results import TABLE_HEAD, Figure, Results, Trial, describe
from .suites import (
    applications,
    cluster,
    connectors,
    documents,
    failover,
    groups,
    incremental,
    isolation,
    kafka,
    nexmark,
    operations,
    pipelines,
    reads,
    subscriptions,
    windows,
    writes,
)

Suite = Callable[[Options], Iterator[Figure | Trial]]

_ALL: list[Suite] = [
    *(nexmark.nexmark, nexmark.forms, nexmark.long_run, nexmark.cores, nexmark.large_state),
    *(groups.many_groups, groups.many_keys),
    *(writes.copy, writes.insert_cost, writes.inserts, writes.pgbench),
    *(reads.push_latency, reads.fan_out, reads.pull, documents.jsonb),
    *(applications.indexes, applications.foreign_keys, applications.last_hour),
    *(connectors.following, connectors.posting, connectors.event_streams, kafka.kafka),
    *(failover.standby, failover.failover, cluster.cluster),
    *(windows.hop, windows.window_state, windows.window_close),
    *(incremental.small_change, incremental.tpch),
    *(isolation.runaway, isolation.checkpoint_pause, isolation.unread_column, isolation.many_streams),
    *(pipelines.replace, pipelines.fraud, pipelines.asof),
    *(subscriptions.replay, subscriptions.stalled, subscriptions.idle_subscriptions, subscriptions.retention),
    *(operations.start, operations.recovery, operations.soak, operations.demo),
]
SUITES = {suite.__name__.replace("_", "-"): suite for suite in _ALL}

_stopping = threading.Event()


def parse_arguments() -> argparse.Namespace:
    listing = "\n".join(f"  {name:20}{(suite.__doc__ or '').splitlines()[0]}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        prog="bench/run",
        description="Measures Freshet beside Flink, dbsp and PostgreSQL, and prints Markdown.",
        epilog=f"suites:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("suites", nargs="*", metavar="SUITE", help="default: all")
    add("--size", type=float, default=1.0, help="multiplies rows and durations: 1 is 5 million events, 0.02 is quick")
    add("--runs", type=int, default=3, help="each figure is the median of this many runs; default: %(default)s")
    add("--queries", type=lambda text: text.split(","), help="of Nexmark or TPC-H, such as q0,q5")
    engines = list(nexmark_report.ENGINES)
    add("--engines", type=lambda text: text.split(","), default=engines, help=f"default: {','.join(engines)}")
    add("--results", type=Path, default=CACHE / "results.jsonl", help="is appended to; default: %(default)s")
    add("--chart", type=Path, default=CACHE / "nexmark.svg", help="default: %(default)s")
    add("--report", action="store_true", help="measure nothing: print the latest figures on file for this size")
    arguments = parser.parse_args()
    for given, known in ((arguments.suites, SUITES), (arguments.queries, QUERIES), (arguments.engines, engines)):
        for name in given or []:
            if name not in known:
                parser.error(f"{name} is not one of {', '.join(known)}")
    if not arguments.size > 0:
        parser.error("--size must be positive")
    if arguments.runs < 1:
        parser.error("--runs must be positive")
    return arguments


def measure(name: str, options: Options, run_count: int, results: Results) -> bool:
    """Runs one suite. A missed target is a result; only a failure gives False."""
    started, is_sound = time.time(), True
    for entry in runs.medians(lambda: _entries(name, options), run_count):
        results.add(name, options.size, started, entry)
        if isinstance(entry, Figure):
            is_sound &= entry.value is not None
            print(entry.markdown(), flush=True)
        else:
            is_sound &= entry.engine in flink.BACKENDS or not entry.error
    return is_sound


def _entries(name: str, options: Options) -> Iterator[Figure | Trial]:
    try:
        for entry in SUITES[name](options):
            _exit_if_stopping()
            yield entry
    except Exception as error:
        _exit_if_stopping()
        yield Figure(f"the suite {name}", None, detail=describe(error))


def _exit_if_stopping() -> None:
    """DuckDB turns an exit into a query's error, which a suite would report before it went on."""
    if _stopping.is_set():
        sys.exit("stopped")


def _stop(signal_number: int, _frame: object) -> None:
    """Unwinding is what stops the servers."""
    _stopping.set()
    sys.exit(128 + signal_number)


def main() -> int:
    arguments = parse_arguments()
    options = Options(arguments.size, arguments.queries, arguments.engines)
    results = Results(arguments.results)
    names = arguments.suites or list(SUITES)
    signal.signal(signal.SIGINT, _stop)
    signal.signal(signal.SIGTERM, _stop)
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    if names != ["nexmark"]:
        print(TABLE_HEAD, flush=True)
    is_sound = True
    for name in names:
        if arguments.report:
            for figure in results.figures(name, options.size):
                print(figure.markdown())
        else:
            is_sound &= measure(name, options, arguments.runs, results)
    if "nexmark" in names and (trials := results.trials(options.size)):
        print(f"\n{nexmark_report.markdown(trials)}")
        nexmark_report.chart(trials, arguments.chart)
        print(f"The chart is {arguments.chart}", file=sys.stderr)
    return 0 if is_sound else 1


if __name__ == "__main__":
    sys.exit(main())
