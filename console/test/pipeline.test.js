// The pipeline, a stream's page and the server's page.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { becomes, button, cells, editor, eventually, sees, setUp, write } from "./harness.js";

const node = (page, name) => page.locator(".node").filter({ has: page.getByText(name, { exact: true }) });

/** Presses a button, checks the SQL that it shows, and lets that run. */
async function act(page, name, sql) {
  await button(page, name).click();
  const dialog = page.getByRole("dialog");
  assert.equal(await dialog.locator("pre").textContent(), sql);
  await button(dialog, name).click();
  await dialog.waitFor({ state: "detached" });
}

describe("a server with a pipeline", () => {
  const { server, visit } = setUp({ before, after }, { flags: ["--demo"] });

  test("shows data moving on its first page", () =>
    visit("", async (page) => {
      await sees(node(page, "demo_orders"), /^[1-9][\d.]*\/s/);
      await becomes(async () => (await cells(page)).length, 4);
      const first = await cells(page);
      await eventually(async () => assert.notDeepEqual(await cells(page), first));
      await node(page, "demo_sales").press("Enter");
      await sees(page.getByRole("group", { name: "Watermark" }), /ago|ahead/);
    }));

  test("previews the stream that changes in place, though another is smaller", async () => {
    await server.sql("CREATE DATABASE small");
    const sql = (query) => server.sql(query, "small");
    await sql(`CREATE STREAM input (n int) APPEND ONLY; INSERT INTO input VALUES (1), (2);
      CREATE STREAM a_filter AS SELECT n FROM input WHERE n = 2;
      CREATE STREAM b_counts AS SELECT n, count(*) FROM input GROUP BY n`);
    await visit("#/pipeline?db=small", async (page) => {
      await becomes(() => cells(page), [["2"]]);
      await sql("INSERT INTO input VALUES (1)");
      await becomes(async () => (await cells(page)).map(String).sort(), ["1,2", "2,1"]);
    });
  });

  test("pauses, resumes, rebuilds and edits a stream with an awkward name", async () => {
    const name = '<b>a"/?.#%';
    const quoted = '"My schema"."<b>a""/?.#%"';
    await server.sql(`CREATE SCHEMA "My schema"; CREATE STREAM sums (n int) APPEND ONLY; INSERT INTO sums VALUES (1), (2);
      CREATE STREAM ${quoted} WITH (state_ttl = '1 hour') AS SELECT n % 1 AS k, sum(n) FROM sums GROUP BY 1`);
    await visit("", async (page) => {
      await node(page, `My schema.${name}`).click();
      await page.reload();
      await becomes(() => cells(page), [["0", "3"]]);
      await page.getByRole("row", { name: /Aggregate.*State: .* ms/ }).waitFor();

      await act(page, "Pause", `ALTER STREAM ${quoted} PAUSE`);
      await server.sql("INSERT INTO sums VALUES (4)");
      await act(page, "Resume", `ALTER STREAM ${quoted} RESUME`);
      await becomes(() => cells(page), [["0", "7"]]);
      await act(page, "Rebuild", `ALTER STREAM ${quoted} REBUILD`);

      await button(page, "Edit query").click();
      const sql = (await editor(page).locator(".cm-line").allTextContents()).join("\n");
      assert.match(sql, /^CREATE OR REPLACE STREAM .* WITH \(state_ttl = '1 hour'\) AS\nSELECT/);
      await write(page, sql.replace("sum(n)", "sum(nope)"));
      await button(page, "Replace").click();
      await becomes(() => page.locator(".cm-lintRange-error").allTextContents(), ["nope"]);
      await write(page, sql.replace("sum(n)", "sum(n), count(*)"));
      await button(page, "Replace").click();
      await becomes(() => cells(page), [["0", "7", "3"]]);
    });
  });

  test("lists late and failing rows", async () => {
    await server.sql(`CREATE STREAM ticks (n int, at timestamptz) APPEND ONLY;
      CREATE STREAM ratios AS SELECT 10 / n AS ratio FROM ticks;
      CREATE STREAM minutes AS SELECT count(*) FROM ticks TUMBLE(at, INTERVAL '1 minute')`);
    await server.sql("INSERT INTO ticks VALUES (0, '2020-01-02')");
    await server.sql("INSERT INTO ticks VALUES (77, '2020-01-01')");
    await visit("#/stream/public/ratios", async (page) => {
      await sees(page.getByRole("region", { name: "Failing rows" }), "division by zero");
      await page.goto(`${server.url}#/stream/public/minutes`);
      await sees(page.getByRole("region", { name: "Late rows" }), "2020-01-01");
    });
  });

  test("follows only the latest changes of a large stream", async () => {
    await server.sql("CREATE STREAM large (n int) APPEND ONLY; INSERT INTO large SELECT generate_series(1, 20000)");
    await visit("#/stream/public/large", async (page) => {
      await sees(page, "only those of its latest changes");
      await becomes(async () => (await cells(page)).at(-1), ["20000"]);
    });
  });

  test("lists sessions, and cancels a statement", async () => {
    const sleeping = server.request("SELECT pg_sleep(600)");
    await visit("#/server", async (page) => {
      await sees(page.getByRole("group", { name: "Memory" }), /\d [MG]B/);
      await sees(page.getByRole("group", { name: "Disk" }), /free/);
      await button(page.getByRole("row", { name: /pg_sleep/ }), /Cancel/).click();
      await sees(page.getByRole("dialog"), "pg_cancel_backend");
      await button(page, "Cancel it").click();
      assert.equal((await (await sleeping).json()).error.code, "57014");
    });
  });

  test("fits every page in a narrow, dark window", () =>
    visit(
      "",
      async (page) => {
        const pages = {
          pipeline: ".node",
          query: ".picks",
          load: ".drop",
          server: "table",
          "stream/public/demo_sales": ".operator",
        };
        for (const [path, part] of Object.entries(pages)) {
          await page.goto(`${server.url}#/${path}`);
          await page.locator(part).first().waitFor();
          const overflows = await page
            .locator("html, main")
            .evaluateAll((all) => all.map((own) => own.scrollWidth > own.clientWidth));
          assert.deepEqual(overflows, [false, false], path);
        }
        const scheme = () => page.evaluate(() => getComputedStyle(document.body).colorScheme);
        assert.equal(await scheme(), "dark");
        await button(page, "Light theme").click();
        await page.reload();
        await becomes(scheme, "light");
      },
      { viewport: { width: 360, height: 700 }, colorScheme: "dark" },
    ));

  test("finds what is in trouble among 200 streams", async () => {
    const chains = Array.from(
      { length: 50 },
      (_, n) => `CREATE STREAM in_${n} (n int);
      CREATE STREAM a_${n} AS TABLE in_${n}; CREATE STREAM b_${n} AS TABLE a_${n}; CREATE STREAM c_${n} AS SELECT 1 / n AS n FROM a_${n};`,
    );
    await server.sql(`CREATE DATABASE wide`);
    const sql = (query) => server.sql(query, "wide");
    await sql(chains.join(""));
    await sql("CREATE SUBSCRIPTION reader AS SELECT n FROM b_3 EMIT CHANGES; ALTER SUBSCRIPTION reader DISABLE");
    await sql("INSERT INTO in_40 VALUES (0)");
    await sql("ALTER STREAM b_20 PAUSE");
    await visit("", async (page) => {
      await page.getByLabel("Database").selectOption("wide");
      const alerts = page.getByRole("list", { name: "Needs attention" }).getByRole("link");
      await becomes(() => alerts.locator("strong").allTextContents(), ["c_40", "b_20", "reader"]);
      const boxes = await page
        .locator(".node")
        .evaluateAll((all) => all.map((own) => own.getBoundingClientRect().toJSON()));
      const overlap = (a, b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
      assert.equal(boxes.length, 201);
      assert.ok(boxes.every((box) => box.width > 200 && !boxes.some((other) => overlap(box, other))));

      await button(page, "Only trouble").click();
      await page.getByLabel("Find by name").fill("c_4");
      await page.reload();
      await becomes(() => page.locator(".node strong").allTextContents(), ["in_40", "a_40", "c_40"]);
      await button(page, "List").click();
      await page.getByRole("row", { name: /c_40.*fails on 1 row/ }).waitFor();
    });
  });
});
