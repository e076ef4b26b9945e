// The query page's text, result and history. They outlast a visit to another page.

import { effect, signal } from "@preact/signals";
import { Run } from "../../result/run";
import { link } from "../../shell/address";
import { caller } from "../../shell/login";
import { keep, recall } from "../../shell/stored";

const HISTORY_LENGTH = 100;
const MOST_KEPT_CHARACTERS = 20_000;

/** A statement that may hold a credential never goes to the browser's storage. */
const mayKeep = (sql: string) =>
  sql.length <= MOST_KEPT_CHARACTERS && !/password|secret|https?:\/\/|:\/\/\S*@/i.test(sql);

const draft = recall("sessionStorage", "draft");

export const text = signal(typeof draft === "string" ? draft : "");
effect(() => keep("sessionStorage", "draft", mayKeep(text.value) ? text.value : ""));

/** The latest run, with the editor's text at the time and where in that its SQL starts. */
export const current = signal<{ run: Run; text: string; start: number } | null>(null);

// A result belongs to the login and the database that asked for it.
caller.subscribe(() => {
  current.peek()?.run.close();
  current.value = null;
});

/** Newest first. */
export function historyOf(user: string): string[] {
  const stored = recall("localStorage", `history.${user}`);
  return Array.isArray(stored) ? stored.filter((entry) => typeof entry === "string") : [];
}

export const setHistory = (user: string, entries: string[]) => keep("localStorage", `history.${user}`, entries);

export function runText(user: string, start = 0, end = text.value.length) {
  const sql = text.value.slice(start, end);
  if (!sql.trim()) return;
  current.value?.run.close();
  current.value = { run: new Run(caller.value, sql), text: text.value, start };
  if (mayKeep(sql)) setHistory(user, [...new Set([sql.trim(), ...historyOf(user)])].slice(0, HISTORY_LENGTH));
}

/** Puts SQL in the editor, for the user to run. */
export function openInEditor(sql: string) {
  text.value = sql;
  location.hash = link(["query"]);
}
