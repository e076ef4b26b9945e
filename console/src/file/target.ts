// The stream that a file is to become.

import { quote } from "../api/sql";
import { type Reading, READINGS } from "./readings";
import type { Dialect } from "./source";

export interface Target {
  name: string;
  isAppendOnly: boolean;
  columns: { index: number; name: string; reading: string }[];
}

export const readingOf = ({ format }: Dialect, label: string): Reading =>
  READINGS[format].find((reading) => reading.label === label)!;

export function createStatement(dialect: Dialect, { name, columns, isAppendOnly }: Target): string {
  const list = columns.map((column) => `  ${quote(column.name)} ${readingOf(dialect, column.reading).type}`);
  return `CREATE STREAM ${quote(name)} (\n${list.join(",\n")}\n)${isAppendOnly ? " APPEND ONLY" : ""}`;
}
