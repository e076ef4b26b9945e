// The rows that a derived stream's query fails on, and those that came too late for their windows.

import { count, shorten } from "../../format";
import type { Overview, Stream } from "../../shell/overview";
import { usePoll } from "../../shell/poll";
import { Note, ProblemBox } from "../../ui/notes";
import { type Column, Table } from "../../ui/table";

const MOST_LISTED = 100;

type Listed = Record<string, string | null>;

const column = (title: string, name: string, style: Column<Listed>["class"]): Column<Listed> => ({
  title,
  class: style,
  cell: (row) => shorten(row[name] ?? "NULL", 1000),
});

const KINDS = {
  failing: {
    title: "Failing rows",
    query: "SELECT sqlstate, message, data FROM freshet.errors WHERE stream = $1",
    total: (stream: Stream) => stream.error_rows,
    columns: [
      column("Error", "message", "prose"),
      column("Code", "sqlstate", undefined),
      column("Values", "data", "code"),
    ],
  },
  late: {
    title: "Late rows",
    query: "SELECT event_time, watermark, data FROM freshet.late_rows WHERE stream = $1 ORDER BY watermark DESC",
    total: (stream: Stream) => stream.late_rows,
    columns: [
      column("Its time", "event_time", undefined),
      column("The watermark then", "watermark", undefined),
      column("Values", "data", "code"),
    ],
  },
};

export function BadRows({ kind, stream, known }: { kind: keyof typeof KINDS; stream: Stream; known: Overview }) {
  const { title, query, total, columns } = KINDS[kind];
  const isWanted = total(stream) > 0;
  const { rows, problem } = usePoll<Listed>(isWanted ? `${query} LIMIT ${MOST_LISTED}` : null, 3000, stream.name);
  if (!isWanted) return null;
  // These views name a stream without its schema.
  const isMixed = known.streams.some((other) => other !== stream && other.name === stream.name && total(other) > 0);
  return (
    <section class="card short">
      <h2>{title}</h2>
      {problem ? <ProblemBox problem={problem} /> : <Table label={title} columns={columns} rows={rows ?? []} />}
      {rows && rows.length < total(stream) && (
        <Note>
          These are {count(rows.length)} of {count(total(stream))}.
        </Note>
      )}
      {isMixed && <Note>Some may be of a stream with the same name in another schema.</Note>}
    </section>
  );
}
