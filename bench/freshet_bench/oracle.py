"""Checks Freshet's `result` against DuckDB's recomputation from the same files.

The row counts must be equal, and so must a sum of hashes of whole rows: of all of them in a small result, and of a
fixed share of the keys in a large one. DuckDB's side is cached beside the data.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import duckdb

from .checks import WrongAnswer
from .datasets import COLUMNS, EVENT_TABLES, SIDE_INPUT, Events
from .queries import Query
from .servers import Freshet

WHOLE_ROWS = 400_000
# Prime, because the hot auctions and bidders are at multiples of 100.
SAMPLE_ONE_IN = 17


class Expected(NamedTuple):
    rows: int
    columns: dict[str, str]
    condition: str
    digest: str


def check(server: Freshet, query: Query, events: Events) -> None:
    expected = recompute(query, events)
    late = server.value("SELECT sum(late_rows) FROM freshet.streams")
    if late:
        raise WrongAnswer(f"{late} rows were late")
    rows = server.value(f"SELECT count(*) FROM ({query.check}) c")
    if rows != expected.rows:
        raise WrongAnswer(f"{rows} rows, where DuckDB has {expected.rows}")
    file = server.directory / "result.csv"
    export = f"COPY (SELECT * FROM ({query.check}) c WHERE {expected.condition}) TO STDOUT (FORMAT csv, HEADER)"
    server.client("psql", "-X", "-o", str(file), "-c", export)
    source = f"read_csv('{file}', columns = {expected.columns}, header = true, auto_detect = false,"
    with duckdb.connect() as database:
        if _digest(database, source + " allow_quoted_nulls = false)", expected.columns) != expected.digest:
            raise WrongAnswer("the rows differ from DuckDB's")


def recompute(query: Query, events: Events) -> Expected:
    text = f"WITH result AS ({query.dialect('duckdb')}) {query.check}"
    cached = _cache_file(text, events)
    if cached.exists():
        return Expected(*json.loads(cached.read_text()))
    with _database(events) as database:
        database.execute(f"CREATE TABLE answer AS {text}")
        rows = database.execute("SELECT count(*) FROM answer").fetchall()[0][0]
        columns = {name: kind for name, kind, *_ in database.execute("DESCRIBE answer").fetchall()}
        condition = "true" if rows <= WHOLE_ROWS else f"{next(iter(columns))} % {SAMPLE_ONE_IN} = 0"
        expected = Expected(rows, columns, condition, _digest(database, f"answer WHERE {condition}", columns))
    cached.write_text(json.dumps(expected))
    return expected


def totals(text: str, events: Events) -> list[int]:
    """The one row of a query over the events."""
    cached = _cache_file(text, events)
    if not cached.exists():
        with _database(events) as database:
            cached.write_text(json.dumps(database.execute(text).fetchall()[0]))
    return json.loads(cached.read_text())


def _cache_file(text: str, events: Events) -> Path:
    return events.directory / f"expected-{hashlib.sha256((duckdb.__version__ + text).encode()).hexdigest()[:16]}.json"


@contextmanager
def _database(events: Events) -> Iterator[duckdb.DuckDBPyConnection]:
    with duckdb.connect(config={"temp_directory": str(events.directory / "spill")}) as database:
        database.execute(f"CREATE TABLE side_input ({COLUMNS['side_input']}); INSERT INTO side_input {SIDE_INPUT}")
        for table in EVENT_TABLES:
            types = dict(column.split() for column in COLUMNS[table].split(","))
            files = f"'{events.directory}/{table}/*.csv', columns = {types}, header = false, auto_detect = false"
            database.execute(f"CREATE VIEW {table} AS FROM read_csv({files})")
        yield database


def _digest(database: duckdb.DuckDBPyConnection, source: str, columns: dict[str, str]) -> str:
    # DuckDB's means are floats and ours are decimals. They are cut to three places, at a point where no mean falls.
    values = (f"floor({name} * 1000 + 1 / pi())" if kind == "DOUBLE" else name for name, kind in columns.items())
    return str(database.execute(f"SELECT count(*), sum(hash({', '.join(values)})) FROM {source}").fetchall())
