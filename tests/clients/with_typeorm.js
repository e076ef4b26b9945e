// TypeORM makes its tables, finds no drift, alters them and follows relations. The PG* variables name the server.
const assert = require("node:assert");
const { DataSource, EntitySchema, JsonContains } = require("typeorm");

function open(kinds, moreColumns) {
  const shelf = new EntitySchema({
    name: "shelf",
    columns: { id: { type: "uuid", primary: true, generated: "uuid" }, label: { type: "varchar", unique: true } },
    relations: { jars: { type: "one-to-many", target: "jar", inverseSide: "shelf", cascade: true } },
  });
  const jar = new EntitySchema({
    name: "jar",
    columns: {
      id: { type: "int", primary: true, generated: true },
      kind: { type: "enum", enum: kinds, default: "jam" },
      facts: { type: "jsonb", nullable: true },
      ...moreColumns,
    },
    relations: { shelf: { type: "many-to-one", target: "shelf", onDelete: "CASCADE" } },
    indices: [{ columns: ["kind"], where: "facts IS NOT NULL" }],
  });
  return new DataSource({ type: "postgres", entities: [shelf, jar], synchronize: true }).initialize();
}

async function assertNoDrift(db) {
  assert.deepStrictEqual((await db.driver.createSchemaBuilder().log()).upQueries, []);
}

async function main() {
  let db = await open(["jam", "pickle"], {});
  await assertNoDrift(db);
  const top = await db.manager.save("shelf", { label: "top", jars: [{ facts: { year: 2020 } }] });
  const nowhere = { id: "00000000-0000-0000-0000-000000000000" };
  await assert.rejects(db.manager.insert("jar", { shelf: nowhere }), { code: "23503" });
  const where = { jars: { facts: JsonContains({ year: 2020 }) } };
  const [found] = await db.manager.find("shelf", { relations: { jars: true }, where, take: 5 });
  assert.deepStrictEqual([found.label, found.jars[0].kind], ["top", "jam"]);
  await db.destroy();

  db = await open(["jam", "honey", "pickle"], { grams: { type: "int", default: 0 } });
  await assertNoDrift(db);
  await db.manager.insert("jar", { kind: "honey", grams: 500, shelf: top });
  const jars = await db.manager.find("jar", { order: { kind: "DESC" } });
  assert.deepStrictEqual([jars[0].kind, jars[1].kind], ["honey", "jam"]);
  await db.manager.delete("shelf", top.id);
  assert.strictEqual(await db.manager.count("jar"), 0);
  await db.dropDatabase();
  await db.destroy();
}

main().catch((error) => {
  console.error(error.message, error.query);
  process.exit(1);
});
