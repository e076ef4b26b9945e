"""asyncpg, which prepares everything and speaks binary. The server is named by the PG* variables."""

import asyncio
import datetime as dt
from decimal import Decimal

import asyncpg


async def fails(kind, awaitable):
    try:
        await awaitable
    except kind as error:
        return error
    raise AssertionError(f"expected {kind.__name__}")


async def main():
    pool = await asyncpg.create_pool(min_size=2, max_size=2)
    async with pool.acquire() as db:
        await db.execute("CREATE STREAM sales (id int PRIMARY KEY, price numeric, at timestamptz, terms interval[])")
        row = (0, Decimal("12.50"), dt.datetime(2001, 2, 3, tzinfo=dt.timezone.utc), [dt.timedelta(30), None])
        await db.executemany("INSERT INTO sales VALUES ($1, $2, $3, $4)", [(n, *row[1:]) for n in range(10)])
        await db.copy_records_to_table("sales", records=[(n, *row[1:]) for n in range(10, 20)])

        statement = await db.prepare("SELECT * FROM sales WHERE id = ANY($1) AND at > $2")
        assert [kind.name for kind in statement.get_parameters()] == ["int4[]", "timestamptz"]
        assert [column.name for column in statement.get_attributes()] == ["id", "price", "at", "terms"]
        assert tuple(await statement.fetchrow([15], row[2] - dt.timedelta(1))) == (15, *row[1:])

        # A batch is atomic.
        await fails(asyncpg.UniqueViolationError, db.executemany("INSERT INTO sales VALUES ($1)", [(20,), (0,)]))
        async with db.transaction(isolation="repeatable_read"):
            await pool.execute("INSERT INTO sales VALUES (21)")
            assert await db.fetchval("SELECT count(*) FROM sales") == 21

        # fetch() would gather rows for ever, so a push query needs a cursor.
        push = "SELECT id FROM sales WHERE id > $1 EMIT CHANGES"
        assert "cursor" in (await fails(asyncpg.FeatureNotSupportedError, db.fetch(push, 20))).hint
        transaction = db.transaction()
        await transaction.start()
        rows = aiter(db.cursor(push, 20))
        assert (await anext(rows))["id"] == 21
        await pool.execute("INSERT INTO sales VALUES (22)")
        assert (await anext(rows))["id"] == 22
        await fails(asyncio.TimeoutError, asyncio.wait_for(anext(rows), 0.2))
        await transaction.rollback()
        assert await db.fetchval("SELECT 1") == 1
    await pool.close()


asyncio.run(main())
