// Reads the whole of a file to propose its columns, so that a value on the last line counts as much as one on the first.

import { count, shorten } from "../format";
import { proposeCsv, readCsv } from "./csv";
import { readJsonLines } from "./json-lines";
import { distinctNames } from "./names";
import { type Reading, READINGS } from "./readings";
import type { Dialect, Source } from "./source";
import { encodingOf, pieces, refuse } from "./text";

export interface Sighting {
  line: number;
  value: string;
}

export interface SurveyedColumn {
  /** Among the file's columns. */
  index: number;
  header: string;
  name: string;
  /** The label of the reading to use, or null if the user must choose. */
  proposed: string | null;
  remark?: string;
  /** For each reading's label, the first value that it cannot read. */
  misfits: Record<string, Sighting>;
  examples: string[];
}

export interface Survey {
  columns: SurveyedColumn[];
  rows: number;
  notes: string[];
}

const EXAMPLES = 3;
const MOST_COLUMNS = 1600;

export const open = (file: Blob, dialect: Dialect): Source =>
  dialect.format === "csv" ? readCsv(file, dialect) : readJsonLines(file, dialect);

export async function proposeDialect(file: File, chosen: Partial<Dialect>): Promise<Dialect> {
  const encoding = chosen.encoding ?? (await encodingOf(file));
  const start = await pieces(file, encoding).next();
  const text = start.done ? "" : start.value.text;
  const format = /^\s*(\{|\[\s*\{)/.test(text) || /\.(nd)?jsonl?$/i.test(file.name) ? "jsonl" : "csv";
  return { format, encoding, missing: "", ...proposeCsv(text, chosen.delimiter), ...chosen };
}

/** What one column's values have shown so far. */
class Evidence {
  readonly misfits: Record<string, Sighting> = {};
  readonly examples: string[] = [];
  firstLine = 0;
  /** The first value that two customs read differently. */
  doubt?: Sighting;

  constructor(public fitting: Reading[]) {}

  add(value: string, line: number) {
    this.firstLine ||= line;
    if (this.examples.length < EXAMPLES && !this.examples.includes(value)) this.examples.push(value);
    let byCustom: string | undefined;
    for (const reading of this.fitting) {
      const read = reading.read(value);
      if (read === undefined) {
        this.misfits[reading.label] = { line, value: shorten(value, 60) };
        this.fitting = this.fitting.filter((other) => other !== reading);
      } else if (reading.custom) {
        if (byCustom !== undefined && byCustom !== read) this.doubt ??= { line, value };
        byCustom = read;
      }
    }
  }

  /** The narrowest reading, and any of the same type that would give other values. */
  get candidates(): Reading[] {
    if (this.firstLine === 0) return this.fitting.slice(-1);
    const best = this.fitting[0]!;
    return this.doubt ? this.fitting.filter(({ type }) => type === best.type) : [best];
  }
}

const isMostlyDigits = (value: string) => value.replace(/\D/g, "").length > value.replace(/\P{L}/gu, "").length;

function propose(own: Evidence, all: Evidence[], { delimiter }: Dialect): Pick<SurveyedColumn, "proposed" | "remark"> {
  const { candidates, doubt } = own;
  const best = candidates[0]!;
  if (candidates.length === 1 || !doubt) {
    const last = Object.values(own.misfits).sort((one, other) => other.line - one.line)[0];
    const isSpoiled = best.type === "text" && last && (last.line > own.firstLine || own.examples.some(isMostlyDigits));
    return {
      proposed: best.label,
      remark: isSpoiled
        ? `Text, since line ${count(last.line)} has “${last.value}”, which no other type holds exactly.`
        : undefined,
    };
  }

  // One file keeps to one custom, so a column that leaves no doubt settles the others.
  const customs = all.flatMap((other) => (other.candidates.length === 1 && other.candidates[0]!.custom) || []);
  const sides = new Set(customs.filter(({ about }) => about === best.custom?.about).map(({ side }) => side));
  if (sides.size === 0 && best.custom?.about === "decimals" && delimiter === "," && doubt.value.includes(".")) {
    return { proposed: best.label };
  }
  const settled = sides.size === 1 && candidates.find(({ custom }) => sides.has(custom!.side));
  const ways = candidates.map((reading) => reading.read(doubt.value)).join(" or ");
  const remark = `“${doubt.value}” on line ${count(doubt.line)} may be ${ways}.`;
  return settled
    ? { proposed: settled.label, remark: `${remark} It is read as other columns are.` }
    : { proposed: null, remark };
}

export async function survey(file: Blob, dialect: Dialect, onProgress: (share: number) => void): Promise<Survey> {
  const { names, notes, batches } = open(file, dialect);
  const evidence: Evidence[] = [];
  let total = 0;
  for await (const { rows, share } of batches) {
    if (names.length > MOST_COLUMNS) refuse(`the file has more than ${count(MOST_COLUMNS)} columns`);
    while (evidence.length < names.length) evidence.push(new Evidence(READINGS[dialect.format]));
    for (const { line, values } of rows) {
      values.forEach((value, at) => value != null && evidence[at]!.add(value, line));
    }
    total += rows.length;
    onProgress(share);
  }
  if (total === 0 || names.length === 0) refuse("the file has no rows");

  // A separator at the end of each line makes a column that has neither a name nor a value.
  const kept = [...names.keys()].filter((index) => names[index]!.trim() || evidence[index]!.firstLine > 0);
  const proposedNames = distinctNames(kept.map((index) => names[index]!));
  const columns = kept.map((index, at) => {
    const own = evidence[index]!;
    const { misfits, examples } = own;
    return {
      index,
      header: names[index]!,
      name: proposedNames[at]!,
      misfits,
      examples,
      ...propose(own, evidence, dialect),
    };
  });
  return { columns, rows: total, notes };
}
