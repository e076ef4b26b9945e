// Runs one request of SQL to its end, and holds what has come of it.

import { createParser } from "eventsource-parser";
import { type Caller, Failure, isLost, LOST, lost, noticesOf, type Problem, problemOf, sleep } from "../api/http";
import { send } from "../api/sql";
import { count } from "../format";
import { Answer } from "./answer";
import { Effort } from "./effort";
import { Feed } from "./feed";

export type Phase = "running" | "live" | "reconnecting" | "done" | "stopped" | "failed";

const MOST_NOTES = 5;
const RETRY_MS = 1000;

/** How many rows to ask for, in turn, of an answer that is too long. */
const LIMITS = [100_000, 10_000, 1000, 10];

/** Reading gives way this often, or a server that is faster than we are would keep the page's questions waiting. */
const TURN_MS = 50;

const isTooLong = ({ code, message }: Problem) => code === "54000" && message.includes("answer is longer");

const withoutEnd = (sql: string) => sql.replace(/;\s*(--.*(\n\s*|$))*$/, "");

export class Execution {
  phase: Phase = "running";
  result: Answer | Feed | null = null;
  command = "";
  problem: Problem | null = null;
  notes: string[] = [];
  readonly effort = new Effort();

  private readonly abort = new AbortController();

  constructor(
    private readonly caller: Caller,
    private readonly sql: string,
  ) {}

  stop() {
    this.abort.abort();
  }

  async run() {
    // Only a push query that stands alone may be sent twice: anything before it may have written.
    const mayRepeat = () => this.result instanceof Feed && !withoutEnd(this.sql).includes(";");
    for (;;) {
      try {
        await this.attempt();
        this.phase = "done";
        return;
      } catch (error) {
        const problem = problemOf(error);
        if (this.abort.signal.aborted) {
          this.phase = "stopped";
          return;
        }
        if (!isLost(problem) || !mayRepeat()) {
          const hint = "If it writes, check whether it did so before you run it again.";
          this.problem = isLost(problem) ? { ...problem, hint } : problem;
          this.phase = "failed";
          return;
        }
        this.phase = "reconnecting";
        await sleep(RETRY_MS);
      }
    }
  }

  private async attempt() {
    const response = await send(this.caller, this.sql, this.abort.signal).catch((error) => this.askForLess(error));
    if (response.headers.get("Content-Type")?.startsWith("text/event-stream")) return this.follow(response);
    this.result = new Answer(new Uint8Array(await response.arrayBuffer().catch(lost)));
    this.command = response.headers.get("Freshet-Command") ?? "";
    this.note(noticesOf(response));
  }

  /** The server refuses as a subquery whatever is not one query, or has an INSERT, UPDATE or DELETE. */
  private async askForLess(refusal: unknown): Promise<Response> {
    if (!isTooLong(problemOf(refusal))) throw refusal;
    for (const limit of LIMITS) {
      try {
        const limited = `SELECT * FROM (\n${withoutEnd(this.sql)}\n) AS result LIMIT ${limit}`;
        const response = await send(this.caller, limited, this.abort.signal);
        this.note(
          `These are only the first ${count(limit)} rows: the whole answer is longer than the 64 MB that the server ` +
            "sends over HTTP. For all of it, use psql's \\copy.",
        );
        return response;
      } catch (error) {
        if (!isTooLong(problemOf(error))) break;
      }
    }
    throw refusal;
  }

  private async follow(response: Response) {
    if (this.result) this.notes = ["The connection was lost, so the query has started again."];
    const feed = new Feed();
    this.result = feed;
    this.phase = "live";
    let hasEnded = false;
    const parser = createParser({
      onEvent: ({ event, data }) => {
        if (event === "error") throw new Failure((JSON.parse(data) as { error: Problem }).error);
        if (event === "notice") this.note((JSON.parse(data) as Problem).message);
        else if (event === "end") hasEnded = true;
        else feed.take(data);
      },
    });
    const reader = response.body!.getReader();
    const decoder = new TextDecoder();
    let turn = performance.now();
    while (!hasEnded) {
      const { done, value } = await reader.read().catch(lost);
      if (done) throw new Failure(LOST);
      this.effort.spend(() => parser.feed(decoder.decode(value, { stream: true })));
      if (performance.now() - turn > TURN_MS) {
        await sleep(0);
        turn = performance.now();
      }
    }
  }

  private note(text: string) {
    if (text && !this.notes.includes(text)) this.notes = [...this.notes, text].slice(-MOST_NOTES);
  }
}
