"""Runs queries on dbsp, Feldera's engine, with the program in `bench/dbsp`."""

import json
import os
import subprocess
from functools import cache
from pathlib import Path

from . import oracle
from .checks import expect
from .datasets import Events
from .options import CACHE, SOURCES
from .queries import Query
from .results import Trial
from .wire import TIMEOUT_SECONDS

ENGINE = "dbsp"
MODULUS = 1_000_003

_BID_TIME = "epoch_ms(bid_time) - epoch_ms(TIMESTAMP '2024-01-01')"
_BANDS = ("", "low_", "middle_", "high_")

# The queries that have a circuit, and the integers that it folds into its checksum for each row of the result.
CHECKED = {
    "q4": ["category", "floor(mean_price)"],
    "q5": ["auction", "num"],
    "q9": ["id", "length(item_name)", "seller", "price", _BID_TIME],
    "q16": ["length(channel)", *(band + what for what in ("bids", "bidders", "auctions") for band in _BANDS)],
    "q17": ["auction", *(band + "bids" for band in _BANDS), "lowest", "highest", "total"],
    "q19": ["auction", "price", "place"],
    "q20": ["auction", "bidder", "price", _BID_TIME, "length(url)", "length(description)", "seller"],
}


@cache
def build() -> Path:
    """Gives the program. The first build takes a quarter of an hour."""
    if given := os.environ.get("FRESHET_DBSP_BIN"):
        return Path(given).resolve()
    target = CACHE.parent / "dbsp-target"
    command = ["cargo", "build", "--locked", "--release", "--target-dir", str(target)]
    subprocess.run(command, cwd=SOURCES / "dbsp", check=True)
    return target / "release" / "nexmark-dbsp"


def run(program: Path, query: Query, events: Events) -> Trial:
    """Of a query whose count of rows and checksum were DuckDB's."""
    events.warm(query.streams)
    command = [str(program), str(events.directory), query.name]
    report = json.loads(subprocess.check_output(command, timeout=TIMEOUT_SECONDS))
    expect("the rows and their checksum", [report["rows"], report["checksum"]], _expected(query, events))
    return Trial(query.name, ENGINE, events.count, events.rows(query.streams) / report["seconds"], report["peak_mb"])


def _expected(query: Query, events: Events) -> list[int]:
    """The same sums as `sink` in `bench/dbsp/src/run.rs`."""
    terms = " + ".join(f"({column})::bigint * {2 * n + 1}" for n, column in enumerate(CHECKED[query.name], 1))
    hashes = f"SELECT ({terms}) % {MODULUS} AS h FROM ({query.dialect('duckdb')})"
    return oracle.totals(f"SELECT count(*), coalesce(sum(h * h % {MODULUS}), 0) FROM ({hashes})", events)
