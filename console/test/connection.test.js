// An empty server, logins and grants, addresses, and a server that goes away.

import assert from "node:assert/strict";
import { after, before, describe, test } from "node:test";
import { becomes, button, cells, editor, run, sees, setUp } from "./harness.js";

describe("a server with no password", () => {
  const { server, visit } = setUp({ before, after });

  test("shows what to do first, by the keyboard alone", () =>
    visit("", async (page) => {
      await sees(page, "There are no streams yet");
      await page.keyboard.press("Tab");
      await page.keyboard.press("Enter");
      await sees(editor(page), "CREATE STREAM orders");
      assert.deepEqual(await server.sql("SELECT count(*) FROM freshet.streams"), [[0]]);
      await page.keyboard.press("ControlOrMeta+Enter");
      await becomes(() => server.sql("SELECT sum(total) FROM totals"), [[14]]);
      await page.keyboard.press("Tab");
      assert.match(await page.evaluate(() => document.activeElement.textContent), /^\s*Run$/);
    }));

  test("takes no SQL from an address", async () => {
    await server.sql("CREATE STREAM kept (n int)");
    const name = encodeURIComponent('kept"; DROP STREAM kept; --');
    await visit(`#/stream/public/${name}`, async (page) => {
      await sees(page, "There is no stream");
      await page.goto(`${server.url}#/%E0%A4`);
      await sees(page, "There is no such page");
      await page.goto(`${server.url}#/query?db=missing`);
      await sees(page, 'database "missing" does not exist');
    });
    await server.sql("TABLE kept");
  });

  test("recovers from a restart, and repeats a push query but never a write", async () => {
    await server.sql("CREATE STREAM beats (n int)");
    await visit("#/query", async (page) => {
      const writer = await page.context().newPage();
      await writer.goto(`${server.url}#/query`);
      await run(writer, "INSERT INTO beats VALUES (1); SELECT n FROM beats EMIT CHANGES");
      await becomes(() => cells(writer), [["1"]]);
      await run(page, "SELECT sum(n) FROM beats EMIT CHANGES;");
      await becomes(() => cells(page), [["1"]]);

      await server.stop();
      await sees(page, "The connection to the server is lost");
      await server.start();
      await server.sql("INSERT INTO beats VALUES (10)");
      await becomes(() => cells(page), [["11"]]);
      await page.locator(".banner").waitFor({ state: "detached" });
      await sees(page, "the query has started again");
      await sees(writer, "check whether it did so");
    });
  });
});

describe("a server with passwords", () => {
  const { server, visit } = setUp({ before, after }, { password: "of postgres" });

  test("asks for a login, stores it nowhere, and keeps to the user's grants", async () => {
    await server.sql(`CREATE ROLE ann LOGIN PASSWORD 'pä:ß€'; CREATE STREAM private (n int); CREATE TABLE hidden (n int);
      INSERT INTO private VALUES (1); CREATE STREAM shared AS TABLE private; GRANT SELECT ON shared TO ann`);
    await visit("#/stream/public/shared", async (page) => {
      await page.getByLabel("User").fill("ann");
      await page.getByLabel("Password").fill("wrong");
      await page.keyboard.press("Enter");
      await sees(page, "password authentication failed");
      await page.getByLabel("Password").fill("pä:ß€");
      await page.keyboard.press("Enter");
      await becomes(() => cells(page), [["1"]]);
      assert.equal(page.url(), `${server.url}#/stream/public/shared`);
      const stored = await page.evaluate(() => JSON.stringify([localStorage, sessionStorage, document.cookie]));
      assert.doesNotMatch(stored, /Basic|pä/);

      await button(page, "Pause").click();
      await button(page.getByRole("dialog"), "Pause").click();
      await sees(page.getByRole("dialog"), "42501");
      await page.keyboard.press("Escape");
      await page.getByRole("link", { name: "Pipeline" }).click();
      await becomes(() => page.locator(".node strong").allTextContents(), ["shared"]);
      await page.getByRole("link", { name: "Server" }).click();
      await sees(page, "Sessions");

      await button(page, "Log out").click();
      await page.getByLabel("Password").waitFor();
    });
  });
});
