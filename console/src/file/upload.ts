// Stores a file's rows in a new stream, whole or not at all.
//
// A request holds at most 64 MB and is a transaction of its own. So the rows go in parts to a stream with a passing name,
// which takes the real one when all have arrived, and is dropped if they do not.

import { type Caller, Failure, isLost, lost, post, problemOf, sleep } from "../api/http";
import { quote, select, send } from "../api/sql";
import { count } from "../format";
import type { Dialect, FileRow } from "./source";
import { open } from "./survey";
import { createStatement, readingOf, type Target } from "./target";
import { refuse } from "./text";

export interface Progress {
  rows: number;
  isWaiting: boolean;
}

const PART_CHARACTERS = 2_000_000;
const RETRY_MS = 1000;

/** The server's errors name a line of the part that it was sent, and a line break in a value counts too. */
function inTermsOfFile(error: unknown, part: { line: number; text: string }[]): unknown {
  const problem = problemOf(error);
  const [whole, figure] = /\bline (\d+)(?=[,)][^(]*$)/.exec(problem.message) ?? [];
  let left = Number(figure);
  const row = whole && part.find(({ text }) => (left -= text.split("\n").length - 1) <= 0);
  return row ? new Failure({ ...problem, message: problem.message.replace(whole, `line ${count(row.line)}`) }) : error;
}

export class Upload {
  private readonly abort = new AbortController();
  private readonly passing = `loading_${crypto.getRandomValues(new Uint32Array(2)).join("_")}`;
  private schema = "";
  private isRenaming = false;
  private readonly progress: Progress = { rows: 0, isWaiting: false };

  constructor(
    private readonly caller: Caller,
    private readonly dialect: Dialect,
    private readonly target: Target,
    private readonly onProgress: (progress: Progress) => void,
  ) {}

  cancel() {
    // Once the renaming has been sent, only its answer can tell whether the file is loaded.
    if (!this.isRenaming) this.abort.abort();
  }

  /** Gives the schema that the stream is in. */
  async run(file: Blob, expected: number): Promise<string> {
    const { caller, target, passing } = this;
    // The real statement is tried first, so that a name that is taken is found before the work rather than after.
    await send(caller, `BEGIN; ${createStatement(this.dialect, target)}; ROLLBACK`);
    try {
      const create = createStatement(this.dialect, { ...target, name: passing });
      const [made] = await select<{ schema: string }>(caller, `${create}; SELECT current_schema() AS schema`);
      this.schema = made!.schema;
      await this.sendAll(file);
      const { rows } = this.progress;
      if (rows !== expected) refuse(`the server took ${count(rows)} of the file's ${count(expected)} rows`);
      this.abort.signal.throwIfAborted();
      this.isRenaming = true;
      await this.persist(() =>
        send(caller, `ALTER STREAM IF EXISTS ${quote(passing)} RENAME TO ${quote(target.name)}`),
      );
      // IF EXISTS lets the renaming be sent again, and would hide that someone has dropped the stream.
      await this.persist(() => send(caller, `SELECT FROM ${quote(target.name)} LIMIT 0`));
      return this.schema;
    } catch (error) {
      const detail = await send(caller, `DROP STREAM IF EXISTS ${quote(passing)}`).then(
        () => "Nothing was loaded.",
        () => `Some rows may be left in the stream ${passing}. Drop it.`,
      );
      const problem = this.abort.signal.aborted ? { message: "the load was cancelled" } : problemOf(error);
      throw new Failure({ ...problem, detail: [problem.detail, detail].filter(Boolean).join(" ") });
    }
  }

  private async sendAll(file: Blob) {
    const columns = this.target.columns.map(({ index, reading }) => ({ index, ...readingOf(this.dialect, reading) }));
    const write = ({ line, values }: FileRow) => {
      const fields = columns.map(({ index, read, label }) => {
        const value = values[index];
        if (value == null) return "";
        const text = read(value) ?? refuse(`“${value}” on line ${count(line)} is not of the type ${label}`);
        return `"${text.replaceAll('"', '""')}"`;
      });
      return { line, text: `${fields.join()}\n` };
    };

    let part: ReturnType<typeof write>[] = [];
    let characters = 0;
    for await (const { rows } of open(file, this.dialect).batches) {
      for (const row of rows) {
        part.push(write(row));
        characters += part.at(-1)!.text.length;
        if (characters < PART_CHARACTERS) continue;
        await this.sendPart(part);
        [part, characters] = [[], 0];
      }
    }
    if (part.length > 0) await this.sendPart(part);
  }

  private async sendPart(part: { line: number; text: string }[]) {
    const name = encodeURIComponent(`${quote(this.caller.database)}.${quote(this.schema)}.${quote(this.passing)}`);
    const body = part.map(({ text }) => text).join("");
    // With its key, a part is stored once however often it is sent.
    const headers = { "Content-Type": "text/csv", "Idempotency-Key": `${this.passing}.${part[0]!.line}` };
    const stored = await this.persist(async () => {
      const response = await post(this.caller, `streams/${name}?header=false`, body, headers, this.abort.signal);
      return (await response.json().catch(lost)) as { rows: number };
    }).catch((error: unknown) => {
      throw inTermsOfFile(error, part);
    });
    this.progress.rows += stored.rows;
    this.onProgress(this.progress);
  }

  /** Tries again for as long as the server is out of reach. */
  private async persist<Value>(step: () => Promise<Value>): Promise<Value> {
    for (;;) {
      this.abort.signal.throwIfAborted();
      try {
        return await step();
      } catch (error) {
        if (!isLost(problemOf(error)) || this.abort.signal.aborted) throw error;
        this.onProgress({ ...this.progress, isWaiting: true });
        await sleep(RETRY_MS);
      }
    }
  }
}
