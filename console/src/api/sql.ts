// Sending SQL, and writing names into it.

import { type Caller, lost, post } from "./http";

export const quote = (name: string) => `"${name.replaceAll('"', '""')}"`;

export const qualified = (relation: { schema: string; name: string }) =>
  `${quote(relation.schema)}.${quote(relation.name)}`;

export function send(caller: Caller, query: string, signal?: AbortSignal, params: unknown[] = []) {
  const body = JSON.stringify({ query, params, database: caller.database });
  return post(caller, "sql", body, { "Content-Type": "application/json" }, signal);
}

/** Rows as objects. Numbers become doubles, so this is for the server's figures and never for a user's values. */
export async function select<Row>(caller: Caller, query: string, signal?: AbortSignal, params?: unknown[]) {
  const response = await send(caller, query, signal, params);
  const { columns, rows } = (await response.json().catch(lost)) as { columns: { name: string }[]; rows: unknown[][] };
  return rows.map((row) => Object.fromEntries(columns.map((column, at) => [column.name, row[at]])) as Row);
}
