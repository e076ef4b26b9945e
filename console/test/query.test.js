// The query page: the editor, results of each kind, charts and saved files.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { becomes, button, cells, editor, eventually, run, savedCsv, sees, setUp, write } from "./harness.js";

describe("the query page", () => {
  const { server, visit } = setUp({ before, after });
  const query = (name, use) => test(name, () => visit("#/query", use));

  query("shows values as text, with every digit, and saves no formula", async (page) => {
    const markup = "<img src=x onerror=alert(1)>";
    await run(
      page,
      `SELECT 9007199254740993 AS "${markup}", -1.50 AS "=a", '${markup}' b, '=1+"1"' c, NULL d, '' e, '{"n": 1.0}'::jsonb f`,
    );
    await becomes(() => cells(page), [["9007199254740993", "-1.50", markup, '=1+"1"', "NULL", "", '{"n": 1.0}']]);
    assert.equal(await page.locator("main img").count(), 0);
    assert.equal(
      await savedCsv(page),
      `\ufeff"${markup}","'=a","b","c","d","e","f"\r\n9007199254740993,-1.50,"${markup}","'=1+""1""",,"","{""n"": 1.0}"\r\n`,
    );
  });

  query("draws every row of a short answer", async (page) => {
    for (const length of [9, 2, 12, 5]) {
      await run(page, `SELECT generate_series(1, ${length})`);
      await becomes(async () => (await cells(page)).length, length);
    }
  });

  query("marks an error at its place, and gives its hint", async (page) => {
    await run(page, "SELECT '😀😀',\n  '😀', nope");
    await sees(page, 'column "nope" does not exist');
    await sees(page, "Line 2, column 8");
    await becomes(() => page.locator(".cm-lintRange-error").allTextContents(), ["nope"]);
    await run(page, "SELECT * FROM (SELECT 1 EMIT CHANGES) q");
    await sees(page, "Hint: EMIT CHANGES stands at the end");
  });

  query("completes names, quoting those that need it", async (page) => {
    await server.sql(`CREATE STREAM "Odd name" ("order" int, plain_column int)`);
    for (const [typed, offered, completed] of [
      ["TABLE Od", "Odd name", 'TABLE "Odd name"'],
      ['TABLE "Odd name"; SELECT plain_c', "plain_column", 'TABLE "Odd name"; SELECT plain_column'],
      ['TABLE "Odd name"; SELECT orde', "orderOdd name", 'TABLE "Odd name"; SELECT "order"'],
    ]) {
      await eventually(async () => {
        await write(page, typed);
        await page.keyboard.press("Control+Space");
        await page.locator("[role=option]", { hasText: offered }).click({ timeout: 2000 });
      });
      assert.equal(await editor(page).textContent(), completed);
    }
  });

  query("keeps the text and the history over a reload, but no password", async (page) => {
    await run(page, "SELECT 'first'");
    await run(page, "CREATE ROLE someone PASSWORD 'hidden'");
    await sees(page.getByRole("region", { name: "Result" }), "CREATE ROLE");
    assert.doesNotMatch(await page.evaluate(() => JSON.stringify([localStorage, sessionStorage])), /hidden/);
    await write(page, "SELECT 'draft'");
    await page.reload();
    await becomes(() => editor(page).textContent(), "SELECT 'draft'");
    await button(page, "History").press("Enter");
    await button(page, "SELECT 'first'").press("Enter");
    await becomes(() => editor(page).textContent(), "SELECT 'first'");
    await page.keyboard.press("ControlOrMeta+Enter");
    await becomes(() => cells(page), [["first"]]);
  });

  query("changes a push query's rows in place, shows its changes, charts it and stops it", async (page) => {
    await server.sql("CREATE STREAM sales (shop text, amount int); INSERT INTO sales VALUES ('a', 1)");
    await run(page, "SELECT shop, sum(amount) AS total FROM sales GROUP BY shop EMIT CHANGES");
    const step = async (sql, ...rows) => {
      await server.sql(sql);
      await becomes(async () => (await cells(page)).map((row) => row.join(" ")), rows);
    };
    await step("SELECT 1", "a 1");
    await step("INSERT INTO sales VALUES ('b', 2)", "a 1", "b 2");
    await step("INSERT INTO sales VALUES ('c', 3)", "a 1", "b 2", "c 3");
    await step("INSERT INTO sales VALUES ('b', 20), ('a', 10), ('d', 4)", "a 11", "b 22", "c 3", "d 4");
    await step("DELETE FROM sales WHERE shop = 'c'", "a 11", "b 22", "d 4");
    await button(page, "total").click();
    await step("SELECT 1", "d 4", "a 11", "b 22");

    await button(page, "Changes").click();
    await becomes(async () => (await cells(page)).at(-1), ["-", "c", "3"]);

    await button(page, "Chart").click();
    await page.getByRole("img", { name: "3 lines over time" }).waitFor();
    await button(page, "Bars").click();
    await server.sql("INSERT INTO sales VALUES ('d', 1)");
    await becomes(() => page.locator(".bars li").allTextContents(), ["a11", "b22", "d5"]);

    await button(page, "Stop").click();
    await sees(page, "stopped");
    await becomes(() => server.sql("SELECT count(*) FROM freshet.pub_conns"), [[0]]);
  });

  query("matches retractions in a query that selects pg_state, and keeps equal rows apart", async (page) => {
    await server.sql("CREATE STREAM twins (n int); INSERT INTO twins VALUES (1), (1), (2)");
    await run(page, "SELECT pg_state(xmax), n FROM twins EMIT CHANGES");
    await sees(page, "3 changes");
    await server.sql("DELETE FROM twins WHERE n = 2");
    await becomes(async () => (await cells(page)).at(-1), ["-", "2"]);
    await button(page, "Table").click();
    await becomes(() => cells(page), [["1"], ["1"]]);
  });

  query("draws few of a million rows, reaches the last by the keyboard, and saves all", async (page) => {
    await run(page, "SELECT n, n % 7 AS m FROM generate_series(1, 1000000) n");
    await sees(page, "Rows 1 to 100,000 of 1,000,000");
    await page.getByRole("grid").press("End");
    await becomes(async () => (await cells(page)).at(-1), ["1000000", "1"]);
    assert.ok((await cells(page)).length < 100);
    assert.equal((await savedCsv(page)).split("\r\n").length, 1_000_002);
    await button(page, "Chart").click();
    await sees(page, "one of 1,000 equal spans");
  });

  query("shows the first rows of an answer that is too long, and says so", async (page) => {
    await run(page, "SELECT n, repeat('x', 5000) FROM generate_series(1, 14000) n ORDER BY n DESC; -- long");
    await sees(page, "only the first 10,000 rows");
    await becomes(async () => (await cells(page))[0][0], "14000");
  });

  query("bounds what it keeps of a push query, and says so", async (page) => {
    await server.sql("CREATE STREAM many (n int); INSERT INTO many SELECT generate_series(1, 120000)");
    await run(page, "SELECT n FROM many EMIT CHANGES");
    await sees(page, "Only the latest 50,000 of 120,000 rows");
    await becomes(async () => (await cells(page)).at(-1), ["120000"]);
    await server.sql("DELETE FROM many WHERE n <= 10 OR n = 120000");
    await sees(page, "Only the latest 49,999 of 119,989 rows");
    await button(page, "Changes").click();
    await sees(page, "Only the latest 10,000 of 120,011 changes");
  });
});
