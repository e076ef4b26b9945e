// Reads CSV strictly: a line that does not fit the header is an error, never a guess.

import Papa from "papaparse";
import { count, plural, shorten } from "../format";
import type { Dialect, FileRow, Source } from "./source";
import { checkLength, pieces, refuse } from "./text";

/** A comma is last, since of two that fit equally it is the likelier to be a part of the values. */
const DELIMITERS = ["\t", ";", "|", ","];
const SAMPLED_ROWS = 200;

const isBlank = (value: string) => value.trim() === "";
const isFigure = (value: string) => /^\s*[-+]?\d[\d.,:/ TZ+-]*$/.test(value);
const breaksIn = (values: string[]) =>
  values.reduce((sum, value) => sum + (value.includes("\n") ? value.split("\n").length - 1 : 0), 0);

function sample(text: string, delimiter: string) {
  let line = 1;
  const { data } = Papa.parse<string[]>(text, { delimiter, newline: "\n", preview: SAMPLED_ROWS });
  const rows = data
    .map((values) => {
      const row = { line, values };
      line += 1 + breaksIn(values);
      return row;
    })
    .filter(({ values }) => !values.every(isBlank));
  const widths = new Map<number, number>();
  for (const { values } of rows) widths.set(values.length, (widths.get(values.length) ?? 0) + 1);
  const [width, fitting] = [...widths].sort((one, other) => other[1] - one[1] || other[0] - one[0])[0] ?? [1, 0];
  return { delimiter, rows, width, score: width > 1 ? fitting : 0 };
}

/** A space after every separator is a part of the separator. */
function bareOrSpaced(text: string, delimiter: string) {
  const [bare, spaced] = [sample(text, delimiter), sample(text, `${delimiter} `)];
  const trimmed = ({ rows }: typeof bare) =>
    JSON.stringify(rows.map(({ values }) => values.map((value) => value.trim())));
  const fitsBetter = spaced.width >= bare.width && spaced.score > bare.score;
  return fitsBetter || (spaced.score > 0 && trimmed(spaced) === trimmed(bare)) ? spaced : bare;
}

/** From the start of the file. */
export function proposeCsv(text: string, given?: string): Pick<Dialect, "delimiter" | "firstLine" | "hasHeader"> {
  const declared = /^"?sep=(.)"?\n/i.exec(text)?.[1];
  const known = given ?? declared;
  const tried = known ? [sample(text, known)] : DELIMITERS.map((delimiter) => bareOrSpaced(text, delimiter));
  const best = tried.reduce((one, other) => (other.score > one.score || one.score === 0 ? other : one));
  const rows = best.rows.slice(declared ? 1 : 0);

  // A title fills only its first cell, and stands above a header, which has words rather than figures.
  const isTitle = (values: string[]) =>
    values.slice(1).every(isBlank) || (values[0]!.startsWith("#") && values.length !== best.width);
  const below = rows.findIndex(({ values }) => !isTitle(values));
  // A line that a likelier separator cuts as it does the rows is their header, however badly the rows fit it.
  const isHeader = tried
    .slice(0, tried.indexOf(best))
    .some((other) => other.score > 1 && other.rows[0]!.values.length === other.width);
  const start = below > 0 && !isHeader && !rows[below]!.values.some(isFigure) ? below : 0;
  const [first = [], second = []] = rows.slice(start, start + 2).map(({ values }) => values);
  const isLikeNext = first.every(
    (value, at) => isBlank(second[at] ?? "") || isBlank(value) || isFigure(value) === isFigure(second[at]!),
  );
  return {
    delimiter: best.delimiter,
    firstLine: rows[start]?.line ?? 1,
    hasHeader: !(first.some(isFigure) && isLikeNext),
  };
}

/** Each record as it is written, from the first line of the table. */
async function* records(file: Blob, { encoding, delimiter, firstLine }: Dialect) {
  let rest = "";
  let line = 1;
  for await (const { text, share } of pieces(file, encoding)) {
    rest += text;
    for (; line < firstLine && rest.includes("\n"); line++) rest = rest.slice(rest.indexOf("\n") + 1);
    // The last record may go on in the next piece, so the parser leaves it out.
    const parsed = new Papa.Parser({ delimiter, newline: "\n" }).parse(rest, 0, true) as Papa.ParseResult<string[]>;
    const rows = parsed.data.map((values) => {
      const row = { line, values };
      line += 1 + breaksIn(values);
      return row;
    });
    const broken = parsed.errors.map(({ row }) => rows[row ?? 0]).find(Boolean);
    if (broken) {
      refuse(
        `line ${count(broken.line)} has a quote out of place`,
        'Check the separator. Inside quotes, a quote is written twice: "".',
      );
    }
    rest = rest.slice(parsed.meta.cursor);
    checkLength(rest, line);
    yield { rows, share };
  }
  if (rest.trim()) refuse(`a quote on line ${count(line)} is not closed`, "The file may have been cut short.");
}

export function readCsv(file: Blob, dialect: Dialect): Source {
  const names: string[] = [];
  const notes: string[] = [];

  async function* batches() {
    let first: { line: number; values: string[] } | undefined;
    let last: typeof first;
    let [empty, repeated] = [0, 0];
    for await (const batch of records(file, dialect)) {
      const rows: FileRow[] = [];
      for (const record of batch.rows) {
        const { line, values } = record;
        if (values.every(isBlank)) {
          empty++;
          continue;
        }
        if (!first) {
          first = record;
          names.push(...values.map((value) => (dialect.hasHeader ? value : "")));
          if (dialect.hasHeader) continue;
        }
        if (values.length !== names.length) {
          refuse(
            `line ${count(line)} has ${plural(values.length, "value")}, but line ${count(first.line)} has ${names.length}`,
            `It reads: ${shorten(values.join(dialect.delimiter), 100)}. Check the separator and the first line. ` +
              "A value that holds the separator, such as a decimal comma, needs quotes.",
          );
        }
        if (dialect.hasHeader && values.every((value, at) => value === names[at]) && names.length > 1) {
          repeated++;
          continue;
        }
        rows.push({
          line,
          values: values.map((value) => (isBlank(value) || value.trim() === dialect.missing ? null : value)),
        });
        last = record;
      }
      yield { rows, share: batch.share };
    }
    if (dialect.firstLine > 1) notes.push(`Passed over: what is above line ${count(dialect.firstLine)}.`);
    if (empty > 0) notes.push(`Passed over: ${plural(empty, "line")} with no values.`);
    if (repeated > 0) notes.push(`Passed over: ${plural(repeated, "repeat")} of the header.`);
    if (!dialect.hasHeader) notes.push("The first line is taken as a row, not as the columns' names.");
    if (last && /^\s*(grand )?(totals?|sum|summe|gesamt)\b/i.test(last.values.find((value) => !isBlank(value))!)) {
      notes.push(
        `Line ${count(last.line)} looks like a total. It is loaded as a row, unless you remove it from the file.`,
      );
    }
  }

  return { names, notes, batches: batches() };
}
