"""psycopg 3. The server is named by the PG* variables."""

import datetime as dt
import uuid
from decimal import Decimal

import psycopg
from psycopg.types.json import Jsonb

writer, db = psycopg.connect(autocommit=True), psycopg.connect()

# With autocommit off, the DDL arrives inside a transaction.
db.execute("CREATE STREAM sales (id int PRIMARY KEY, item text, price numeric(8, 2))")
db.cursor().executemany("INSERT INTO sales VALUES (%s, %s, %s)", [(n, f"item {n}", Decimal(n) / 4) for n in range(50)])
db.commit()

values = [True, 7, 2**40, 0.1, Decimal("-1.50"), b"\0\xff", uuid.UUID(int=9), [1, None], dt.timedelta(1, 2, 3)]
values += [dt.date(1999, 1, 2), dt.time(3, 4), dt.datetime(2001, 2, 3), dt.datetime(2001, 2, 3, tzinfo=dt.timezone.utc)]
for binary, mark in [(False, "%t"), (True, "%b")]:
    for value in values:
        assert db.execute(f"SELECT {mark}", [value], binary=binary).fetchone() == (value,), value
    assert db.execute(f"SELECT {mark} -> 'a'", [Jsonb({"a": [1]})], binary=binary).fetchone() == ([1],)

for n in range(3):
    cursor = db.execute("SELECT item, price FROM sales WHERE id = ANY(%s)", [[n]], prepare=True)
    assert cursor.fetchall() == [(f"item {n}", Decimal(n) / 4)]
assert [(c.name, c.precision, c.scale) for c in cursor.description] == [("item", None, None), ("price", 8, 2)]

try:
    with db.transaction():
        db.execute("DELETE FROM sales WHERE id > 0")
        db.execute("INSERT INTO sales VALUES (0)")
    raise AssertionError("a duplicate key was accepted")
except psycopg.errors.UniqueViolation as error:
    assert (error.diag.table_name, error.diag.constraint_name) == ("sales", "sales_pkey")

with db.cursor().copy("COPY sales (id, item) FROM STDIN") as copy:
    copy.write_row((50, "tab\there"))
with db.cursor("walk") as cursor:
    cursor.itersize = 7
    assert [n for (n,) in cursor.execute("SELECT id FROM sales ORDER BY id")] == list(range(51))
db.commit()

# A push query, as a stream of rows.
rows = db.cursor().stream("SELECT pg_state(xmax), id FROM sales WHERE id >= %s EMIT CHANGES", [50])
assert next(rows) == ("+", 50)
writer.execute("UPDATE sales SET id = 51 WHERE id = 50")
assert [next(rows), next(rows)] == [("-", 50), ("+", 51)]
db.cancel()
try:
    next(rows)
    raise AssertionError("the query went on")
except psycopg.errors.QueryCanceled:
    db.rollback()

# And through a named cursor.
with db.cursor("feed") as cursor:
    cursor.execute("SELECT id FROM sales EMIT CHANGES FROM NOW")
    writer.execute("INSERT INTO sales VALUES (52)")
    assert cursor.fetchone() == (52,)
