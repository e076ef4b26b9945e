// The page's handle on a query that runs in a worker.

import { signal } from "@preact/signals";
import { type Remote, wrap } from "comlink";
import { type Caller, LOST, type Problem, sleep } from "../api/http";
import type { Holder, Summary } from "./worker";

const REFRESH_MS = 120;
const RATE_SECONDS = 10;

let runs = 0;

export const isActive = (summary: Summary | null) =>
  summary === null || ["running", "live", "reconnecting"].includes(summary.phase);

export class Run {
  readonly id = runs++;
  readonly holder: Remote<Holder>;
  readonly summary = signal<Summary | null>(null);
  /** Set if the worker itself fails, as when its script cannot be fetched. */
  readonly crash = signal<Problem | null>(null);
  /** Changes a second, of late. */
  rate = 0;

  private readonly worker = new Worker("result-worker.js");
  private isClosed = false;

  constructor(
    caller: Caller,
    readonly sql: string,
  ) {
    this.worker.onerror = (event) => (this.crash.value = event.message ? { message: event.message } : LOST);
    this.holder = wrap<Holder>(this.worker);
    void this.watch(this.holder.run(caller, sql));
  }

  get isActive() {
    return !this.crash.value && isActive(this.summary.value);
  }

  stop() {
    void this.holder.stop();
  }

  /** Ends the query, and frees its result. */
  close() {
    this.isClosed = true;
    this.worker.terminate();
  }

  private async watch(ended: Promise<void>) {
    let recent: Summary[] = [];
    let hasEnded = false;
    void ended.then(() => (hasEnded = true));
    while (!this.isClosed && isActive(this.summary.peek())) {
      // A quick answer is shown at once.
      if (!hasEnded) await sleep(recent.length > 0 ? REFRESH_MS : 20);
      const latest = await this.holder.summary();
      const isRecent = (old: Summary) => old.seconds > latest.seconds - RATE_SECONDS && old.changes <= latest.changes;
      // The rate counts from the first rows, so that a small current result is not taken for changes.
      recent = [...recent.filter((old) => isRecent(old) && old.changes > 0), latest];
      this.rate = (latest.changes - recent[0]!.changes) / (latest.seconds - recent[0]!.seconds) || 0;
      this.summary.value = latest;
    }
  }
}
