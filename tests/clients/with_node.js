// node-postgres. The server is named by the PG* variables.
const assert = require("node:assert/strict");
const { on } = require("node:events");
const { Client, Query } = require("pg");
const Cursor = require("pg-cursor");

async function main() {
  const [db, writer] = [new Client(), new Client()];
  await Promise.all([db.connect(), writer.connect()]);

  await db.query("CREATE STREAM sales (id int PRIMARY KEY, tags text[], extra jsonb, at timestamptz, raw bytea)");
  const row = { id: 0, tags: ["a b", null], extra: { n: [1] }, at: new Date(86400123), raw: Buffer.from([0, 255]) };
  for (const id of [0, 1, 2]) {
    const values = Object.values({ ...row, id });
    await db.query({ name: "sell", text: "INSERT INTO sales VALUES ($1, $2, $3, $4, $5)", values });
  }
  const found = await db.query("SELECT * FROM sales WHERE id = $1", [0]);
  assert.deepEqual(found.rows, [row]);
  assert.deepEqual(found.fields.map((field) => field.dataTypeID), [23, 1009, 3802, 1184, 17]);

  const results = await db.query("BEGIN; DELETE FROM sales WHERE id > 0; SELECT 1");
  assert.deepEqual(results.map((result) => result.rowCount), [null, 2, 1]);
  await assert.rejects(db.query("INSERT INTO sales VALUES ($1)", [0]), { code: "23505", constraint: "sales_pkey" });
  await db.query("ROLLBACK");

  // A push query, through a cursor: a read gives what is ready.
  const cursor = db.query(new Cursor("SELECT id FROM sales WHERE id > $1 EMIT CHANGES", [1]));
  assert.deepEqual(await cursor.read(100), [{ id: 2 }]);
  await writer.query("INSERT INTO sales VALUES (3)");
  assert.deepEqual(await cursor.read(100), [{ id: 3 }]);
  await cursor.close();

  // And as row events.
  const rows = on(db.query(new Query("SELECT count(*)::int FROM sales EMIT CHANGES")), "row");
  assert.deepEqual((await rows.next()).value[0], { count: 4 });
  await writer.query("INSERT INTO sales VALUES (4)");
  assert.deepEqual((await rows.next()).value[0], { count: 5 });
  const cancelled = assert.rejects(rows.next(), { code: "57014" });
  await writer.query("SELECT pg_cancel_backend($1)", [db.processID]);
  await cancelled;
  assert.equal((await db.query("SELECT 1")).rowCount, 1);
  await Promise.all([db.end(), writer.end()]);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
