// A result as CSV that a spreadsheet cannot take for formulas.

import { isNumber, parts, textOf } from "../api/json";
import type { Column, Rows } from "./rows";

const ROWS_IN_A_PIECE = 10_000;

/** A spreadsheet computes a cell that starts with one of these, quoted or not, unless an apostrophe comes first. */
const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;

const quoted = (text: string) => `"${FORMULA.test(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;

function field(json: string, column?: Column): string {
  if (json === "null") return "";
  if (isNumber(json) || json === "true" || json === "false") return json;
  return quoted(column?.kind === "json" ? json : textOf(json));
}

export function toCsv(columns: Column[], rows: Rows): Blob {
  // Excel reads UTF-8 only after a byte-order mark.
  const pieces = [new Blob([`\ufeff${columns.map(({ name }) => quoted(name)).join()}\r\n`])];
  for (let start = 0; start < rows.length; start += ROWS_IN_A_PIECE) {
    let text = "";
    for (let index = start; index < Math.min(start + ROWS_IN_A_PIECE, rows.length); index++) {
      const row = rows.at(index)!;
      if (row.isGone) continue;
      const fields = parts(row.json).map((value, at) => field(value, columns[at]));
      text += `${fields.join()}\r\n`;
    }
    pieces.push(new Blob([text]));
  }
  return new Blob(pieces, { type: "text/csv" });
}
