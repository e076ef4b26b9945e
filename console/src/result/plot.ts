// Turns rows into the few points that a chart can show, and says what that leaves out.

import { parts, textOf } from "../api/json";
import { count, plural, shorten } from "../format";
import type { Column, Rows } from "./rows";

export const MOST_LINES = 8;
const MOST_POINTS = 1000;
const MOST_BARS = 50;
const MOST_LABELS = 100_000;

/** In place of a column: no column, or for `x` the clock as the result changes. */
export const NONE = -1;

/** Columns are given by their indexes. */
export interface PlotSpec {
  shape: "lines" | "bars";
  x: number;
  y: number;
  by: number;
}

export interface Lines {
  shape: "lines";
  xs: number[];
  lines: { label: string; ys: (number | null)[] }[];
  notes: string[];
}

export interface Bars {
  shape: "bars";
  bars: { label: string; value: number }[];
  notes: string[];
}

const labelOf = (json: string) => (json === "null" ? "NULL" : shorten(textOf(json), 200));

/** A time is in seconds. One with no zone is drawn as it is written. */
function numberOf(json: string, column: Column): number {
  const text = textOf(json);
  if (column.kind !== "time") return Number(text);
  return Date.parse(text.length === 10 ? `${text}T00:00` : text) / 1000;
}

/** Visits each row that can be drawn, and gives the note about the others. */
function visit(columns: Column[], rows: Rows, spec: PlotSpec, take: (label: string, y: number, x: number) => void) {
  const hasX = spec.shape === "lines" && spec.x !== NONE;
  let skipped = 0;
  for (let index = 0; index < rows.length; index++) {
    const row = rows.at(index)!;
    if (row.isGone) continue;
    const values = parts(row.json);
    const y = numberOf(values[spec.y]!, columns[spec.y]!);
    const x = hasX ? numberOf(values[spec.x]!, columns[spec.x]!) : 0;
    if (Number.isFinite(x + y)) take(spec.by === NONE ? columns[spec.y]!.name : labelOf(values[spec.by]!), y, x);
    else skipped++;
  }
  return skipped > 0 ? [`Not drawn: ${plural(skipped, "row")} with a value that is NULL or not finite.`] : [];
}

function sums(columns: Column[], rows: Rows, spec: PlotSpec) {
  const totals = new Map<string, number>();
  let taken = 0;
  let beyond = 0;
  const notes = visit(columns, rows, spec, (label, y) => {
    const total = totals.get(label);
    if (total === undefined && totals.size >= MOST_LABELS) {
      beyond++;
    } else {
      totals.set(label, (total ?? 0) + y);
      taken++;
    }
  });
  if (taken > totals.size) notes.push("Rows with the same label are added up.");
  if (beyond > 0) notes.push(`Not drawn: ${plural(beyond, "row")} beyond the first ${count(MOST_LABELS)} labels.`);
  return { totals, notes };
}

export function bars(columns: Column[], rows: Rows, spec: PlotSpec): Bars {
  const { totals, notes } = sums(columns, rows, spec);
  const all = [...totals].map(([label, value]) => ({ label, value }));
  if (all.length > MOST_BARS) {
    all.sort((one, other) => Math.abs(other.value) - Math.abs(one.value));
    notes.push(`These are the ${MOST_BARS} longest of ${count(all.length)} bars.`);
  }
  return { shape: "bars", bars: all.slice(0, MOST_BARS), notes };
}

const TOO_MANY_LINES = `Only the first ${MOST_LINES} lines are drawn.`;

export function lines(columns: Column[], rows: Rows, spec: PlotSpec): Lines {
  // The first pass finds the lines and the range, so that the second needs memory only for the points.
  const labels = new Set<string>();
  const distinct = new Set<number>();
  let least = Infinity;
  let greatest = -Infinity;
  let hasMore = false;
  const notes = visit(columns, rows, spec, (label, _, x) => {
    if (labels.size < MOST_LINES) labels.add(label);
    if (!labels.has(label)) {
      hasMore = true;
      return;
    }
    if (distinct.size <= MOST_POINTS) distinct.add(x);
    least = Math.min(least, x);
    greatest = Math.max(greatest, x);
  });

  const step = distinct.size > MOST_POINTS ? (greatest - least) / (MOST_POINTS - 1) : 0;
  const points = new Map([...labels].sort().map((label) => [label, new Map<number, { sum: number; rows: number }>()]));
  let isAveraged = false;
  visit(columns, rows, spec, (label, y, exact) => {
    const x = step ? least + Math.round((exact - least) / step) * step : exact;
    const point = points.get(label)?.get(x);
    isAveraged ||= point !== undefined;
    points.get(label)?.set(x, { sum: (point?.sum ?? 0) + y, rows: (point?.rows ?? 0) + 1 });
  });

  if (hasMore) notes.push(TOO_MANY_LINES);
  if (step) notes.push(`Each point is the mean of the rows in one of ${count(MOST_POINTS)} equal spans.`);
  else if (isAveraged) notes.push("Rows that share a point are averaged.");
  const xs = [...new Set([...points.values()].flatMap((own) => [...own.keys()]))].sort((one, other) => one - other);
  const mean = (point?: { sum: number; rows: number }) => (point ? point.sum / point.rows : null);
  const drawn = [...points].map(([label, own]) => ({ label, ys: xs.map((x) => mean(own.get(x))) }));
  return { shape: "lines", xs, lines: drawn, notes };
}

/** Lines of how a live result's values have changed since they were first asked for. */
export class Trace {
  private readonly samples: { x: number; ys: Map<string, number> }[] = [];

  constructor(readonly spec: PlotSpec) {}

  sample(columns: Column[], rows: Rows, isLive: boolean): Lines {
    const { totals, notes } = sums(columns, rows, this.spec);
    const labels = new Set([...(this.samples.at(-1)?.ys.keys() ?? [])].filter((label) => totals.has(label)));
    for (const label of totals.keys()) {
      if (labels.size < MOST_LINES) labels.add(label);
    }
    if (isLive || this.samples.length === 0) {
      this.samples.push({ x: Date.now() / 1000, ys: new Map([...labels].map((label) => [label, totals.get(label)!])) });
    }
    if (this.samples.length > MOST_POINTS) this.samples.shift();
    if (this.samples.length === MOST_POINTS) notes.push(`These are the latest ${count(MOST_POINTS)} points.`);
    if (totals.size > MOST_LINES) notes.push(TOO_MANY_LINES);
    return {
      shape: "lines",
      xs: this.samples.map(({ x }) => x),
      lines: [...labels].sort().map((label) => ({ label, ys: this.samples.map(({ ys }) => ys.get(label) ?? null) })),
      notes,
    };
  }
}
