// Starts the real server and a browser for a file of tests, and fails a test whose page breaks a rule.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** Only a failing test waits this long. */
const PATIENCE_MS = 90_000;

/** Runs `check` until it stops throwing. */
export async function eventually(check) {
  const deadline = Date.now() + PATIENCE_MS;
  for (;;) {
    try {
      return await check();
    } catch (error) {
      if (error.isFinal || Date.now() > deadline) throw error;
      await sleep(100);
    }
  }
}

export const becomes = (read, expected) => eventually(async () => assert.deepEqual(await read(), expected));

async function freePorts(count) {
  const listeners = Array.from({ length: count }, () => createServer().listen(0, "127.0.0.1"));
  await Promise.all(listeners.map((listener) => once(listener, "listening")));
  const ports = listeners.map((listener) => listener.address().port);
  await Promise.all(listeners.map((listener) => once(listener.close(), "close")));
  return ports;
}

export class Server {
  directory = mkdtempSync(join(tmpdir(), "freshet-console-"));

  constructor({ password, flags = [] } = {}) {
    Object.assign(this, { password, flags });
  }

  /** A second start has the same data and ports. */
  async start() {
    const binary = process.env.FRESHET_BIN;
    assert.ok(binary && existsSync(binary), "FRESHET_BIN must name a freshet binary that has the console in it");
    const [port, webPort] = (this.ports ??= await freePorts(2));
    this.url = `http://127.0.0.1:${webPort}/`;
    const env = Object.fromEntries(Object.entries(process.env).filter(([name]) => !name.startsWith("FRESHET_")));
    const flags = ["--data-dir", join(this.directory, "data"), "--port", port, "--web-port", webPort, ...this.flags];
    this.process = spawn(binary, flags, {
      env: { ...env, FRESHET_PASSWORD: this.password },
      stdio: ["ignore", "ignore", "pipe"],
    });
    let log = "";
    this.process.stderr.on("data", (text) => (log += text));
    this.exited = once(this.process, "exit");
    await eventually(() => {
      if (this.process.exitCode === null) return this.sql("SELECT 1");
      throw Object.assign(new Error(`the server did not start:\n${log}`), { isFinal: true });
    });
    assert.match(await (await fetch(this.url)).text(), /console\.js/, `${binary} was built without the console`);
  }

  async stop() {
    this.process?.kill();
    await this.exited;
  }

  async remove() {
    await this.stop();
    rmSync(this.directory, { recursive: true, force: true });
  }

  request(query, database) {
    const headers = this.password ? { Authorization: `Basic ${btoa(`postgres:${this.password}`)}` } : {};
    return fetch(`${this.url}v1/sql`, { method: "POST", headers, body: JSON.stringify({ query, database }) });
  }

  async sql(query, database) {
    const { error, rows } = await (await this.request(query, database)).json();
    if (error) throw new Error(`${error.message}: ${query}`);
    return rows;
  }
}

export function launch() {
  const directories = process.env.PATH.split(delimiter);
  const executablePath = directories.map((directory) => join(directory, "chromium")).find(existsSync);
  assert.ok(executablePath, "chromium must be on PATH");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Call it inside `describe`, with that suite's hooks. */
export function setUp({ before, after }, options) {
  const server = new Server(options);
  let browser;
  before(async () => {
    await server.start();
    browser = await launch();
  });
  after(async () => {
    await browser?.close();
    await server.remove();
  });

  /** Gives `use` a fresh tab. It must have no uncaught error, breach of its policy, or request to another host. */
  async function visit(address, use, settings = {}) {
    const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ...settings });
    context.setDefaultTimeout(PATIENCE_MS);
    const page = await context.newPage();
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (message) => /Content.Security.Policy/i.test(message.text()) && faults.push(message.text()));
    context.on("request", (request) => request.url().startsWith(server.url) || faults.push(request.url()));
    try {
      await page.goto(server.url + address);
      await use(page);
    } finally {
      await context.close();
      assert.deepEqual(faults, []);
    }
  }
  return { server, visit };
}

export const button = (within, name) => within.getByRole("button", { name, exact: typeof name === "string" });

export const sees = (within, text) => within.getByText(text).first().waitFor();

export const editor = (within) => within.getByRole("textbox", { name: "SQL" });

export async function write(page, sql) {
  await editor(page).press("ControlOrMeta+a");
  await page.keyboard.insertText(sql);
}

export async function run(page, sql) {
  await write(page, sql);
  await page.keyboard.press("ControlOrMeta+Enter");
}

/** The rows of the result that are drawn. */
export const cells = (page) =>
  page
    .locator(".grid [aria-rowindex]")
    .evaluateAll((rows) =>
      rows.map((row) => [...row.querySelectorAll("[role=gridcell]")].map((cell) => cell.textContent)),
    );

export async function savedCsv(page) {
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, "Save CSV").click()]);
  return readFileSync(await download.path(), "utf8");
}
