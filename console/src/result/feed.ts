// A push query's events, as both the table that they add up to and a log of the latest.

import { parts, textOf } from "../api/json";
import { LiveTable } from "./live-table";
import { type Column, kindOfValue, type Row } from "./rows";

const MOST_CHANGES = 10_000;
const MOST_CHARACTERS = 4_000_000;

/** These describe a change rather than a row, so a retraction differs in them from what it retracts. */
const OF_THE_CHANGE = ["pg_state", "stream_offset"];

export class Feed {
  readonly table = new LiveTable();
  /** Each starts with its `+` or `-`. */
  readonly log: Row[] = [];
  changes = 0;
  tableColumns: Column[] = [];
  logColumns: Column[] = [];

  private columns: Column[] | null = null;
  private logCharacters = 0;
  private trimmedAt = 0;

  /** Takes {"state": "+", "row": {...}}. */
  take(event: string) {
    const [, state, , row] = parts(event);
    const fields = parts(row!);
    const columns = this.columns ?? this.describe(fields);
    const ofTable: string[] = [];
    const ofLog = [state!];
    for (let at = 0; at < columns.length; at++) {
      const column = columns[at]!;
      const value = fields[2 * at + 1]!;
      column.kind ??= kindOfValue(value);
      if (!OF_THE_CHANGE.includes(column.name)) ofTable.push(value);
      if (column.name !== "pg_state") ofLog.push(value);
    }
    this.table.change(`[${ofTable.join()}]`, state === '"+"' ? 1 : -1);
    const json = `[${ofLog.join()}]`;
    this.log.push({ json });
    this.logCharacters += json.length;
    this.changes++;
    if (this.log.length >= 2 * MOST_CHANGES || this.logCharacters >= 2 * MOST_CHARACTERS) this.trim();
  }

  /** Brings both up to date, and tells whether either has changed. */
  settle(isLast = false): boolean {
    const hasNews = this.changes > this.trimmedAt;
    this.trimmedAt = this.changes;
    this.trim();
    return this.table.settle(isLast) || hasNews;
  }

  private describe(fields: string[]): Column[] {
    this.columns = fields.filter((_, at) => at % 2 === 0).map((key) => ({ name: textOf(key) }));
    this.tableColumns = this.columns.filter(({ name }) => !OF_THE_CHANGE.includes(name));
    this.logColumns = [{ name: "pg_state", kind: "text" }, ...this.columns.filter(({ name }) => name !== "pg_state")];
    return this.columns;
  }

  private trim() {
    let old = 0;
    while (this.log.length - old > MOST_CHANGES || this.logCharacters > MOST_CHARACTERS) {
      this.logCharacters -= this.log[old++]!.json.length;
    }
    this.log.splice(0, old);
  }
}
