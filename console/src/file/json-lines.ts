// Reads a file that has a JSON object on each line. Each key is a column.

import { parts, textOf } from "../api/json";
import { count, shorten } from "../format";
import type { Dialect, FileRow, Source } from "./source";
import { checkLength, pieces, refuse } from "./text";

function isObject(text: string): boolean {
  try {
    JSON.parse(text);
    return text.startsWith("{");
  } catch {
    return false;
  }
}

export function readJsonLines(file: Blob, { encoding }: Dialect): Source {
  const names: string[] = [];
  const indexes = new Map<string, number>();

  function rowOf(text: string, line: number): FileRow {
    if (!isObject(text)) {
      refuse(
        `line ${count(line)} is not a JSON object: ${shorten(text, 60)}`,
        "JSON lines has one whole object on each line. For an array of objects, jq -c '.[]' writes that.",
      );
    }
    const fields = parts(text);
    const values: FileRow["values"] = [];
    for (let at = 0; at < fields.length; at += 2) {
      const name = textOf(fields[at]!);
      if (!indexes.has(name)) indexes.set(name, names.push(name) - 1);
      const index = indexes.get(name)!;
      if (values[index] !== undefined) refuse(`line ${count(line)} has the key ${shorten(fields[at]!, 60)} twice`);
      values[index] = fields[at + 1] === "null" ? null : fields[at + 1];
    }
    // Half of a surrogate pair would be sent as U+FFFD, and the server stores no zero byte.
    if (text.includes("\\u") && values.some((value) => value && /[\0\p{Surrogate}]/u.test(textOf(value)))) {
      refuse(`line ${count(line)} has a \\u escape that is not a character of text`);
    }
    return { line, values };
  }

  async function* batches() {
    let rest = "";
    let line = 0;
    for await (const { text, share } of pieces(file, encoding)) {
      const lines = (rest + text).split("\n");
      rest = lines.pop()!;
      const rows: FileRow[] = [];
      for (const own of lines) {
        line++;
        if (own.trim()) rows.push(rowOf(own.trim(), line));
      }
      checkLength(rest, line + 1);
      yield { rows, share };
    }
  }

  return { names, notes: [], batches: batches() };
}
