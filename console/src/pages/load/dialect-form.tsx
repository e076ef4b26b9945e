// How the file is written: what has been proposed, for the user to correct.

import type { Dialect } from "../../file/source";
import { Choice } from "../../ui/controls";
import type { Job } from "./job";

const FORMATS = [
  ["csv", "CSV"],
  ["jsonl", "JSON lines"],
] as const;

const DELIMITERS = [
  [",", "comma"],
  [";", "semicolon"],
  ["\t", "tab"],
  ["|", "bar"],
  [", ", "comma, space"],
] as const;

const ENCODINGS = [
  "UTF-8",
  "UTF-16LE",
  "UTF-16BE",
  "Windows-1252",
  "Windows-1250",
  "Windows-1251",
  "Macintosh",
  "GB18030",
  "Big5",
  "Shift_JIS",
  "EUC-KR",
].map((name) => [name.toLowerCase(), name] as const);

export function DialectForm({ job }: { job: Job }) {
  const {
    format,
    encoding = "utf-8",
    delimiter,
    firstLine,
    hasHeader,
    missing,
  } = { ...job.dialect.value, ...job.chosen.value };
  const change = (more: Partial<Dialect>) => void job.read(more);
  return (
    <div class="bar">
      <Choice<string>
        label="Encoding"
        value={encoding}
        options={ENCODINGS}
        onChange={(own) => change({ encoding: own })}
      />
      {format && <Choice label="Format" value={format} options={FORMATS} onChange={(own) => change({ format: own })} />}
      {format === "csv" && (
        <>
          <Choice<string>
            label="Separator"
            value={delimiter!}
            options={
              DELIMITERS.some(([own]) => own === delimiter)
                ? DELIMITERS
                : [...DELIMITERS, [delimiter!, `“${delimiter}”`]]
            }
            onChange={(own) => change({ delimiter: own })}
          />
          <label class="choice">
            <span>First line</span>
            <input
              class="small"
              type="number"
              min={1}
              defaultValue={String(firstLine)}
              onChange={(event) =>
                change({ firstLine: Math.max(1, Math.floor(event.currentTarget.valueAsNumber) || 1) })
              }
            />
          </label>
          <label class="choice">
            <input type="checkbox" checked={hasHeader} onChange={() => change({ hasHeader: !hasHeader })} />
            <span>Header</span>
          </label>
          <label class="choice">
            <span>NULL is also</span>
            <input
              class="small"
              title="Such as NA or NULL"
              defaultValue={missing}
              onChange={(event) => change({ missing: event.currentTarget.value.trim() })}
            />
          </label>
        </>
      )}
    </div>
  );
}
