// The thread that holds one query's result. The page asks only for what it draws, so its work does not grow with the result.

import { expose } from "comlink";
import type { Caller, Problem } from "../api/http";
import { parts, textOf } from "../api/json";
import { count, plural, shorten } from "../format";
import { toCsv } from "./csv";
import { Execution, type Phase } from "./execution";
import { Feed } from "./feed";
import { bars, lines, NONE, type PlotSpec, Trace } from "./plot";
import type { Column, Row, Rows } from "./rows";

export interface View {
  of: "table" | "changes";
  /** Only for a live table. */
  order?: { column: number; isDescending: boolean };
}

export interface Extent {
  columns: Column[];
  length: number;
  /** How many came before the first that is kept. */
  skipped: number;
  notes: string[];
}

export interface Summary {
  /** It rises whenever the rows have changed. */
  version: number;
  phase: Phase;
  isPush: boolean;
  command: string;
  problem: Problem | null;
  notes: string[];
  seconds: number;
  rows: number;
  changes: number;
  views: Record<View["of"], Extent>;
}

export interface DrawnRow {
  cells: { text: string | null; isNew: boolean }[];
  isGone: boolean;
}

const MOST_DRAWN_CHARACTERS = 200;
const NEW_MS = 400;
const BEHIND = "Changes come as fast as this page can take them, so it may be behind the server.";

let execution: Execution;
let started = 0;
let ended: number | null = null;
let version = 0;
let summarized: unknown = null;
let sorted: { key: string; rows: Row[] } | null = null;
let trace: Trace | null = null;

function sort(rows: Row[], columns: Column[], { column, isDescending }: NonNullable<View["order"]>): Row[] {
  const key = [version, column, isDescending].join();
  if (sorted?.key === key) return sorted.rows;
  const isNumeric = columns[column]?.kind === "number";
  const keyed = rows.map((row) => {
    const text = textOf(parts(row.json)[column] ?? "null");
    return { row, by: isNumeric ? (Number.isNaN(Number(text)) ? Infinity : Number(text)) : text };
  });
  keyed.sort((one, other) => (one.by === other.by ? 0 : one.by < other.by === isDescending ? 1 : -1));
  sorted = { key, rows: keyed.map(({ row }) => row) };
  return sorted.rows;
}

function open({ of, order }: View): { columns: Column[]; rows: Rows } {
  const { result } = execution;
  if (!(result instanceof Feed)) return { columns: result?.columns ?? [], rows: result ?? [] };
  if (of === "changes") return { columns: result.logColumns, rows: result.log };
  const { tableColumns: columns, table } = result;
  return { columns, rows: order ? sort(table.rows, columns, order) : table.rows };
}

function extent(of: View["of"]): Extent {
  const { columns, rows } = open({ of });
  const { result } = execution;
  const found: Extent = { columns, length: rows.length, skipped: 0, notes: [] };
  if (!(result instanceof Feed)) return found;
  const { table, changes } = result;
  found.skipped = of === "table" ? table.dropped : changes - rows.length;
  if (found.skipped > 0) {
    const [kept, all] = of === "table" ? [table.count, table.count + table.dropped] : [rows.length, changes];
    found.notes.push(
      `Only the latest ${count(kept)} of ${plural(all, of === "table" ? "row" : "change")} are kept here.`,
    );
  }
  if (of === "table" && table.unmatched > 0) {
    found.notes.push(`${plural(table.unmatched, "retraction")} matched no row here. See Changes.`);
  }
  return found;
}

const shown = (json: string, column?: Column) =>
  json === "null" ? null : column?.kind === "json" ? json : textOf(json);

function plot(spec: PlotSpec) {
  const { columns, rows } = open({ of: "table" });
  if (Math.max(spec.x, spec.y, spec.by) >= columns.length) return null;
  if (spec.shape === "bars") return bars(columns, rows, spec);
  if (spec.x !== NONE) return lines(columns, rows, spec);
  if (trace?.spec.y !== spec.y || trace.spec.by !== spec.by) trace = new Trace(spec);
  return trace.sample(columns, rows, execution.phase === "live");
}

const holder = {
  async run(caller: Caller, sql: string) {
    execution = new Execution(caller, sql);
    started = performance.now();
    await execution.run();
    ended = performance.now();
  },

  stop: () => execution.stop(),

  summary(): Summary {
    const { result, phase, command, problem, effort } = execution;
    const isBehind = phase === "live" && effort.isFull();
    const notes = isBehind ? [...execution.notes, BEHIND] : execution.notes;
    const feed = result instanceof Feed ? result : null;
    if (effort.spend(() => feed?.settle(phase !== "live")) || result !== summarized) version++;
    summarized = result;
    const views = { table: extent("table"), changes: extent("changes") };
    return {
      ...{ version, phase, command, problem, notes, views },
      isPush: feed !== null,
      seconds: ((ended ?? performance.now()) - started) / 1000,
      rows: feed ? feed.table.count + feed.table.dropped : views.table.length,
      changes: feed?.changes ?? 0,
    };
  },

  draw(view: View, from: number, to: number): DrawnRow[] {
    const { columns, rows } = open(view);
    const since = execution.phase === "live" ? Date.now() - NEW_MS : Infinity;
    return Array.from({ length: Math.max(0, Math.min(to, rows.length) - from) }, (_, index) => {
      const { json, changedAt = 0, before = "[]", isGone = false } = rows.at(from + index)!;
      const old = changedAt > since && !isGone ? parts(before) : null;
      const cells = parts(json).map((value, at) => {
        const text = shown(value, columns[at]);
        return { text: text && shorten(text, MOST_DRAWN_CHARACTERS), isNew: old !== null && old[at] !== value };
      });
      return { cells, isGone };
    });
  },

  /** One row's values in full. */
  values(view: View, index: number): (string | null)[] {
    const { columns, rows } = open(view);
    return parts(rows.at(index)?.json ?? "[]").map((value, at) => shown(value, columns[at]));
  },

  plot: (spec: PlotSpec) => execution.effort.spend(() => plot(spec)),
  csv(view: View): Blob {
    const { columns, rows } = open(view);
    return toCsv(columns, rows);
  },
};

export type Holder = typeof holder;

expose(holder);
