// A derived stream's operators, with their state and time, as EXPLAIN tells them.

import { qualified } from "../../api/sql";
import { bytes, count, duration } from "../../format";
import type { Stream } from "../../shell/overview";
import { usePoll } from "../../shell/poll";
import { Meter } from "../../ui/figures";
import { Note, ProblemBox } from "../../ui/notes";
import { type Column, Table } from "../../ui/table";

const FIGURES = / \(rows=(\d+) time=([\d.]+) ms state=(\d+) bytes in memory, (?:(\d+) on disk|shards=\d+)\)$/;
const OPERATOR = /^( *)(?:-> {2})?(.*?)(?: {2}\[(?:no state|state: ([^[]*))\])?$/s;

/** Each level of the tree is indented by this many spaces. */
const INDENT = 6;

function parse(line: string) {
  const figures: (string | undefined)[] = FIGURES.exec(line)?.slice(1) ?? [];
  const [rows, milliseconds, memory, disk] = figures.map((figure) => (figure === undefined ? figure : Number(figure)));
  const [, indent = "", title = line, state] = OPERATOR.exec(line.replace(FIGURES, "")) ?? [];
  return { depth: Math.ceil(indent.length / INDENT), title, state, rows, milliseconds, memory, disk };
}

type Operator = ReturnType<typeof parse>;
type Line = { "QUERY PLAN": string };

export function Operators({ stream }: { stream: Stream }) {
  // ANALYZE waits for the stream to catch up, so the plain plan stands in until it answers.
  const isWorking = ["running", "failing"].includes(stream.status);
  const analyzed = usePoll<Line>(isWorking ? `EXPLAIN ANALYZE STREAM ${qualified(stream)}` : null, 2000);
  const plain = usePoll<Line>(analyzed.rows ? null : `EXPLAIN STREAM ${qualified(stream)}`, 5000);
  const operators = (analyzed.rows ?? plain.rows ?? []).map((line) => parse(line["QUERY PLAN"]));
  const total = operators.reduce((sum, { milliseconds = 0 }) => sum + milliseconds, 0);

  const columns: Column<Operator>[] = [
    {
      title: "Operator",
      class: "prose",
      cell: ({ depth, title, state }) => (
        <div class={depth > 0 ? "operator input" : "operator"} style={{ marginLeft: `${depth * 16}px` }}>
          <code>{title}</code>
          {state && <div class="muted">State: {state}</div>}
        </div>
      ),
    },
    { title: "Emitted", class: "number", cell: ({ rows }) => rows !== undefined && count(rows) },
    {
      title: "In memory",
      class: "number",
      cell: ({ state, memory }) => state && memory !== undefined && bytes(memory),
    },
    { title: "On disk", class: "number", cell: ({ state, disk }) => state && disk !== undefined && bytes(disk) },
    {
      title: "Time",
      class: "number",
      cell: ({ milliseconds }) =>
        milliseconds !== undefined && (
          <div class="share">
            {duration(milliseconds / 1000)} <Meter label="Share of the time" share={milliseconds / (total || 1)} />
          </div>
        ),
    },
  ];

  return (
    <section class="card">
      <h2>Operators</h2>
      {plain.problem ? (
        <ProblemBox problem={plain.problem} />
      ) : (
        <Table label="Operators" columns={columns} rows={operators} />
      )}
      {plain.rows && (
        <Note>{analyzed.problem?.message ?? "Times and sizes come when the stream is running and has caught up."}</Note>
      )}
    </section>
  );
}
