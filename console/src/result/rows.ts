// What every kind of result has in common. A row is the text of a JSON array, and is cut into values only when needed.

import { isNumber } from "../api/json";

export type Kind = "number" | "time" | "json" | "text";

export interface Column {
  name: string;
  /** The SQL type, which a push query does not tell. */
  type?: string;
  /** Unknown while a push query has sent only NULLs. */
  kind?: Kind;
}

export interface Row {
  json: string;
  /** When it came or last changed, if that is worth showing. */
  changedAt?: number;
  /** What it was before that. */
  before?: string;
  isGone?: boolean;
}

export interface Rows {
  readonly length: number;
  at(index: number): Row | undefined;
}

export function kindOfType(type: string): Kind {
  if (/^(smallint|integer|bigint|numeric|real|double precision)$/.test(type)) return "number";
  if (/^(date|timestamp with(out)? time zone)$/.test(type)) return "time";
  return /^jsonb?$/.test(type) ? "json" : "text";
}

export const isTime = (json: string) => /^"\d{4}-\d\d-\d\d("|T\d\d:)/.test(json);

export function kindOfValue(json: string): Kind | undefined {
  if (/^(null|"NaN"|"-?Infinity")$/.test(json)) return undefined;
  if (isNumber(json)) return "number";
  return isTime(json) ? "time" : "text";
}
