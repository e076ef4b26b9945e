// The current result of a push query, in which a changed row keeps its place.
//
// The server sends a change as `-` old and `+` new, and names no key. So changes are netted for a moment, and then each new
// row takes the place of the retracted row that is most like it. That guess decides only where a row is drawn: the rows
// themselves are always exactly those that were sent and not retracted, less the oldest if there are too many.

import { isString, parts } from "../api/json";
import { isTime, type Row } from "./rows";

const MOST_ROWS = 50_000;
const MOST_CHARACTERS = 16_000_000;

/** A retracted row stays this long, struck out, since the rest of its commit may still be on its way. */
const LINGER_MS = 500;

/** What may be a row's key: keys are mostly text, or come first. */
function traitsOf(json: string) {
  const values = parts(json);
  return { values, labels: values.filter((value) => isString(value) && !isTime(value)).join() };
}

type Likeness = (traits: ReturnType<typeof traitsOf>) => string;

/** Strictest first. The last value is never taken for a leading one, since something has changed. */
const LIKENESSES: Likeness[] = [
  ...[3, 2, 1].map(
    (leading): Likeness =>
      ({ values, labels }) =>
        `${values.slice(0, Math.min(leading, values.length - 1)).join()} ${labels}`,
  ),
  ({ values, labels }) => labels || (values[0] ?? ""),
  ({ values }) => values[0] ?? "",
];

function add<Key, Value>(groups: Map<Key, Value[]>, key: Key, value: Value) {
  const group = groups.get(key);
  if (group) group.push(value);
  else groups.set(key, [value]);
}

export class LiveTable {
  /** In order of arrival, with those that linger. */
  rows: Row[] = [];
  /** Rows of the result that were let go to bound memory. */
  dropped = 0;
  /** Retractions of rows that were never sent, as under FROM NOW. */
  unmatched = 0;

  private readonly held = new Map<string, Row[]>();
  private readonly pending = new Map<string, number>();
  private pendingCharacters = 0;
  private gone: Row[] = [];
  private characters = 0;

  get count() {
    return this.rows.length - this.gone.length;
  }

  change(json: string, weight: number) {
    const net = (this.pending.get(json) ?? 0) + weight;
    if (net === 0) this.pending.delete(json);
    else this.pending.set(json, net);
    this.pendingCharacters += json.length;
    if (this.pending.size >= MOST_ROWS || this.pendingCharacters >= MOST_CHARACTERS) this.settle();
  }

  /** Applies the changes so far, and tells whether there were any. After the last, nothing need linger. */
  settle(isLast = false): boolean {
    if (this.pending.size === 0 && this.gone.length === 0) return false;
    const now = Date.now();
    const added: string[] = [];
    for (const [json, weight] of this.pending) {
      for (let copy = 0; copy < weight; copy++) added.push(json);
      for (let copy = 0; copy > weight; copy--) this.retract(json, now);
    }
    this.pending.clear();
    this.pendingCharacters = 0;

    const changedAt = this.rows.length > 0 ? now : undefined;
    for (const json of this.replace(added, now)) {
      const row = { json, changedAt };
      this.rows.push(row);
      this.hold(row);
    }
    this.sweep(isLast || this.gone.length > MOST_ROWS / 10 ? Infinity : now - LINGER_MS);
    return true;
  }

  private hold(row: Row) {
    add(this.held, row.json, row);
    this.characters += row.json.length;
  }

  private release(json: string): Row | undefined {
    const copies = this.held.get(json);
    if (!copies) return undefined;
    if (copies.length === 1) this.held.delete(json);
    this.characters -= json.length;
    return copies.pop();
  }

  private retract(json: string, now: number) {
    const row = this.release(json);
    if (row) this.gone.push(Object.assign(row, { isGone: true, changedAt: now }));
    else if (this.dropped > 0) this.dropped--;
    else this.unmatched++;
  }

  /** Puts new rows in the places of retracted ones, and gives back those that found none. */
  private replace(added: string[], now: number): string[] {
    if (this.gone.length === 0 || added.length === 0) return added;
    let places = this.gone.map((row) => ({ row, traits: traitsOf(row.json) }));
    let comers = added.map((json) => ({ json, traits: traitsOf(json) }));
    for (const likeness of LIKENESSES) {
      const free = new Map<string, Row[]>();
      for (const { row, traits } of places) add(free, likeness(traits), row);
      const left: typeof comers = [];
      for (const comer of comers) {
        const row = free.get(likeness(comer.traits))?.pop();
        if (row) this.hold(Object.assign(row, { before: row.json, json: comer.json, isGone: false, changedAt: now }));
        else left.push(comer);
      }
      comers = left;
      places = places.filter(({ row }) => row.isGone);
      if (comers.length === 0 || places.length === 0) break;
    }
    this.gone = places.map(({ row }) => row);
    return comers.map(({ json }) => json);
  }

  /** Removes the rows that were retracted before a time, and the oldest of too many. */
  private sweep(before: number) {
    const stays = (row: Row) => !row.isGone || row.changedAt! >= before;
    if (!this.gone.every(stays)) {
      this.rows = this.rows.filter(stays);
      this.gone = this.gone.filter(stays);
    }
    let excess = this.count - MOST_ROWS;
    if (excess <= 0 && this.characters <= MOST_CHARACTERS) return;
    const kept: Row[] = [];
    this.held.clear();
    let characters = this.characters;
    this.characters = 0;
    for (const row of this.rows) {
      if (!row.isGone && (excess > 0 || characters > MOST_CHARACTERS)) {
        excess--;
        characters -= row.json.length;
        this.dropped++;
      } else {
        kept.push(row);
        if (!row.isGone) this.hold(row);
      }
    }
    this.rows = kept;
  }
}
