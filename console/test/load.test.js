// Loading files as people save them: each gives the clean file's rows, or a message that names the cause.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, before, describe, test } from "node:test";
import { becomes, button, sees, setUp } from "./harness.js";

const CLEAN = 'zip,name,price,day\n01234,"Müller, ""A""\nB",1234.50,2024-02-13\n99999,,-0.25,2024-03-01\n';
const GERMAN = 'zip;name;price;day\n01234;"Müller, ""A""\nB";1.234,50;13.02.2024\n99999;;-0,25;01.03.2024\n';
const CLEAN_ROWS = [
  '{"zip":"01234","name":"Müller, \\"A\\"\\nB","price":1234.50,"day":"2024-02-13"}',
  '{"zip":"99999","name":null,"price":-0.25,"day":"2024-03-01"}',
];

const SAME = {
  clean: CLEAN,
  windows: `\ufeff${CLEAN.replaceAll("\n", "\r\n")}`,
  old_mac: CLEAN.replaceAll("\n", "\r").trimEnd(),
  utf16: Buffer.from(`\ufeff${GERMAN.replaceAll(";", "\t")}`, "utf16le"),
  german: GERMAN,
  spaced: GERMAN.replaceAll(";", "; "),
  excel: `sep=;\n${GERMAN}`,
  untidy: `Sales in 2024,,,\n\n${CLEAN.replace("\n9", "\n\n,,,\nzip,name,price,day\n9")}\n\n`,
  json_lines: `\ufeff${CLEAN_ROWS.join("\r\n\r\n").replace('"name":null,', "")}`,
};

const REFUSED = [
  ["a,b\n1,2\n3,4,5\n", "line 3 has 3 values, but line 1 has 2"],
  ["price\n1,5\n2,5\n", "such as a decimal comma, needs quotes"],
  ['a,b\n1,"x\ny"\n2,"open\n', "a quote on line 4 is not closed"],
  [Buffer.from(CLEAN, "utf16le"), /not text in UTF-8|zero bytes/],
  ['{"a":1}\n{"a":\n', "line 2 is not a JSON object"],
  ['{"a":1,"a":2}\n', 'line 1 has the key "a" twice'],
  ["a,b\n", "the file has no rows"],
  ["a;b\nx;p, q\nx;p, q\nx;y;p, q\nx;y;z;p, q\n", "Check the separator"],
];

describe("loading a file", () => {
  const { server, visit } = setUp({ before, after });
  const loading = (name, use) => test(name, () => visit("#/load", use));

  const pick = (page, name, content) =>
    page.locator("input[type=file]").setInputFiles({ name, mimeType: "text/plain", buffer: Buffer.from(content) });
  const start = (page) => button(page, /Create and load/);
  const streams = async () => (await server.sql("SELECT name FROM freshet.streams ORDER BY 1")).flat();

  async function load(page, stream) {
    await start(page).click();
    await sees(page, new RegExp(`Loaded .* into ${stream}$`));
    return (await server.sql(`SELECT row_to_json(s)::text FROM "${stream}" s LIMIT 10`)).flat();
  }

  loading("gives the same rows however the file was saved", async (page) => {
    for (const [name, content] of Object.entries(SAME)) {
      await pick(page, `${name}.txt`, content);
      assert.deepEqual(await load(page, name), CLEAN_ROWS, name);
    }
  });

  loading("names what is wrong with a file", async (page) => {
    for (const [content, message] of REFUSED) {
      await pick(page, "bad.csv", content);
      await sees(page.getByRole("alert"), message);
      assert.equal(await start(page).count(), 0);
    }
  });

  loading("asks for the encoding, and for what is ambiguous", async (page) => {
    await pick(page, "unsure.csv", Buffer.from("name;day;sum\nMüller;01/02/2024;1.234\n", "latin1"));
    await sees(page, "not text in UTF-8");
    await page.getByLabel("Encoding").selectOption({ label: "Windows-1252" });
    await sees(page, "may be 2024-02-01 or 2024-01-02");
    await page.getByLabel("Type of column 2").selectOption("date, day first");
    await page.getByLabel("Type of column 3").selectOption("bigint");
    await sees(page, "“1.234” on line 2 does not fit");
    assert.ok(await start(page).isDisabled());
    await page.getByLabel("Type of column 3").selectOption("numeric, decimal comma");
    assert.deepEqual(await load(page, "unsure"), ['{"name":"Müller","day":"2024-02-01","sum":1234}']);
  });

  loading("takes a dropped file, names each column apart, and keeps every digit", async (page) => {
    const content = "Id,id,,Order,xmin,\n9007199254740993,99999999999999999999,+4912,\\.,2024-01-01T10:00:00+02:00,\n";
    const dataTransfer = await page.evaluateHandle((text) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([text], "My Names.csv"));
      return transfer;
    }, content);
    await page.locator(".drop").dispatchEvent("drop", { dataTransfer });
    assert.deepEqual(await load(page, "my_names"), [
      '{"id":9007199254740993,"id_2":99999999999999999999,"column_3":"+4912","order":"\\\\.","xmin_2":"2024-01-01T08:00:00+00:00"}',
    ]);
  });

  loading("keeps the empty values of a single column", async (page) => {
    await pick(page, "single.jsonl", '{"a":"\\\\."}\n{}\n{"a":""}\n{"a":null}\n');
    assert.deepEqual(await load(page, "single"), ['{"a":"\\\\."}', '{"a":null}', '{"a":""}', '{"a":null}']);
  });

  loading("leaves a stream that exists alone, and nothing behind when the server refuses a row", async (page) => {
    await server.sql("CREATE STREAM taken (n int)");
    const existing = await streams();
    await pick(page, "taken.jsonl", '{"a":"x\\ny","b":{}}\n\n\n\n{"a":"z","b":["\\u0000"]}\n');
    await start(page).click();
    await sees(page, '"taken" already exists');
    await page.getByLabel("Name of the stream").fill("free");
    await start(page).click();
    await sees(page, "Nothing was loaded");
    await sees(page.getByRole("alert"), "line 5");
    assert.deepEqual(await streams(), existing);
  });

  loading("loads more than one request can hold, whole or not at all", async (page) => {
    const path = join(server.directory, "large.csv");
    const lines = Array.from({ length: 17_000 }, (_, n) => `${n},"é\r\n${"x".repeat(4000)}"\r\n`);
    writeFileSync(path, `n,words\r\n${lines.join("")}0.5,last\r\n`);
    const existing = await streams();

    // The second part is held back, so that the load is cancelled halfway.
    let parts = 0;
    await page.context().route("**/v1/streams/*", (route) => ++parts !== 2 && route.continue());
    await page.locator("input[type=file]").setInputFiles(path);
    await start(page).click();
    await becomes(() => parts, 2);
    await button(page, "Cancel").click();
    await sees(page, "Nothing was loaded");
    assert.deepEqual(await streams(), existing);
    await page.context().unrouteAll({ behavior: "ignoreErrors" });

    await start(page).click();
    await sees(page, /^[1-9][\d,]* of 17,001 rows/);
    await server.stop();
    await server.start();
    await sees(page, "Loaded 17,001 rows into large");
    const totals = await server.sql("SELECT count(*), sum(n), sum(length(words)) FROM large");
    assert.deepEqual(totals, [[17_001, (16_999 * 17_000) / 2 + 0.5, 17_000 * 4002 + 4]]);
  });
});
