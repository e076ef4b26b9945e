"""Nexmark's queries, in each engine's dialect. `nexmark/queries.sql` describes its own layout."""

import re
from dataclasses import dataclass, field

from .datasets import COLUMNS, EVENT_TABLES
from .options import SOURCES

RESPELLINGS = {
    "flink": [
        (r"to_char\((\w+), 'YYYY-MM-DD'\)", r"DATE_FORMAT(\1, 'yyyy-MM-dd')"),
        (r"to_char\((\w+), 'HH24:MI'\)", r"DATE_FORMAT(\1, 'HH:mm')"),
        (r"substring\((\w+) FROM ('.*?')\)", r"REGEXP_EXTRACT(\1, \2, 1)"),
        (r"split_part\((\w+), ('.'), (\d+)\)", r"SPLIT_INDEX(\1, \2, \3 - 1)"),
    ],
    "duckdb": [
        (r"to_char\((\w+), 'YYYY-MM-DD'\)", r"strftime(\1, '%Y-%m-%d')"),
        (r"to_char\((\w+), 'HH24:MI'\)", r"strftime(\1, '%H:%M')"),
        (r"substring\((\w+) FROM ('.*?')\)", r"CASE WHEN regexp_matches(\1, \2) THEN regexp_extract(\1, \2, 1) END"),
    ],
}


@dataclass(frozen=True)
class Query:
    name: str
    title: str
    text: str
    sections: dict[str, str] = field(default_factory=dict)

    def dialect(self, engine: str) -> str:
        text = self.sections.get(engine, self.text)
        for pattern, replacement in RESPELLINGS[engine]:
            text = re.sub(pattern, replacement, text)
        return text

    @property
    def check(self) -> str:
        return self.sections.get("check", "SELECT * FROM result")

    @property
    def tables(self) -> list[str]:
        return [table for table in COLUMNS if re.search(rf"(FROM|JOIN) {table}\b", self.text)]

    @property
    def streams(self) -> list[str]:
        return [table for table in self.tables if table in EVENT_TABLES]

    @property
    def has_window(self) -> bool:
        return re.search(r"\b(TUMBLE|HOP|SESSION)\(", self.text) is not None


def _read() -> dict[str, Query]:
    parts = re.split(r"^-- (q\d+): (.*)\n", (SOURCES / "nexmark" / "queries.sql").read_text(), flags=re.MULTILINE)
    queries = {}
    for name, title, body in zip(parts[1::3], parts[2::3], parts[3::3], strict=True):
        text, *rest = (part.strip() for part in re.split(r"^-- (\w+)\n", body, flags=re.MULTILINE))
        queries[name] = Query(name, title, text, dict(zip(rest[::2], rest[1::2], strict=True)))
    return queries


QUERIES = _read()
