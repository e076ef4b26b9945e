"""Reading fields of JSON documents, beside PostgreSQL."""

from collections.abc import Iterator

from ..checks import expect
from ..options import Options
from ..results import Figure, ratio
from ..servers import Freshet, Postgres, Server
from ..usage import Usage

NUMBERS = {
    "id": "n",
    "customer": "n * 7919 % 100000",
    "product": "n * 104729 % 5000",
    "quantity": "n % 9",
    "cents": "n * 31 % 100000",
    "placed_at": "1700000000 + n",
}
TEXTS = {
    "status": "'status ' || n % 5",
    "currency": "'C' || n % 30",
    "city": "'city ' || n % 1000",
    "email": "'user' || n || '@example.com'",
    "page": "'/items/' || n * 7919",
    "session": "md5(n::text)",
}
FIELDS = NUMBERS | TEXTS
DOCUMENT = "jsonb_build_object({})".format(", ".join(f"'{name}', {value}" for name, value in FIELDS.items()))
READS = [f"sum((body ->> '{name}')::bigint)" for name in NUMBERS] + [f"max(body ->> '{name}')" for name in TEXTS]
READINGS = 3


def jsonb(options: Options) -> Iterator[Figure]:
    """CPU to read 12 fields of a jsonb column, against PostgreSQL"""
    rows = options.rows(1_000_000)

    def read(server: Server, usage: Usage) -> tuple[float, tuple[object, ...]]:
        """Microseconds a row, once the table is in memory, and the answer."""
        server.sql("CREATE TABLE orders (body jsonb)")
        server.sql(f"INSERT INTO orders SELECT {DOCUMENT} FROM generate_series(1::bigint, {rows}) n")
        server.sql("VACUUM ANALYZE orders")
        server.sql("CHECKPOINT")
        query = f"SELECT {', '.join(READS)} FROM orders"
        answer = server.row(query)
        before = usage.cpu_seconds()
        for _ in range(READINGS):
            expect("a repeated read", server.row(query), answer)
        return 1e6 * (usage.cpu_seconds() - before) / READINGS / rows, answer

    # Without workers, one process does all of PostgreSQL's work.
    with Postgres("--max_parallel_workers_per_gather=0", "--jit=off", "--shared_buffers=1GB") as postgres:
        theirs, expected = read(postgres, Usage(postgres.value("SELECT pg_backend_pid()")))
    with Freshet() as server:
        ours, answer = read(server, server.usage)
    expect("the fields", answer, expected)
    measure = f"CPU to read {len(FIELDS)} fields of {rows:,} jsonb values, against PostgreSQL"
    yield ratio(measure, ours, theirs, "µs a row", at_most=1)
