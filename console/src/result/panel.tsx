// A query's result with its controls: as a table, as changes or as a chart, and saved as CSV.

import { Download } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { duration, plural, rate } from "../format";
import type { Condition } from "../shell/condition";
import { Segments } from "../ui/controls";
import { Badge, Empty, Note, ProblemBox } from "../ui/notes";
import { Chart } from "./chart";
import type { Phase } from "./execution";
import { Grid } from "./grid";
import type { Run } from "./run";
import type { Summary, View } from "./worker";

export type Tab = View["of"] | "chart";

const TABS = [
  ["table", "Table"],
  ["changes", "Changes"],
  ["chart", "Chart"],
] as const;

const PHASES: Record<Phase, Condition> = {
  running: { tone: "busy", label: "running" },
  live: { tone: "good", label: "live" },
  reconnecting: { tone: "behind", label: "reconnecting" },
  done: { tone: "good", label: "done" },
  stopped: { tone: "paused", label: "stopped" },
  failed: { tone: "failing", label: "failed" },
};

function figures(run: Run, { phase, isPush, rows, changes, seconds, views }: Summary): string {
  const said = isPush || views.table.columns.length > 0 ? [plural(rows, "row")] : [];
  if (isPush) said.push(plural(changes, "change"));
  said.push(phase === "live" ? rate(run.rate) : duration(seconds));
  return said.join(" · ");
}

async function save(run: Run, view: View, name: string) {
  const href = URL.createObjectURL(await run.holder.csv(view));
  Object.assign(document.createElement("a"), { href, download: `${name}.csv` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

interface Props {
  run: Run;
  /** Of a saved file. */
  name: string;
  firstTab?: Tab;
  heading?: ComponentChildren;
  note?: string;
  /** Where in the SQL its error is. */
  place?: string;
}

export function ResultPanel({ run, name, firstTab = "table", heading, note, place }: Props) {
  const [wanted, setTab] = useState(firstTab);
  const [order, setOrder] = useState<View["order"]>();
  const summary = run.summary.value;
  const problem = run.crash.value ?? summary?.problem;
  const isPush = summary?.isPush ?? false;
  const tab = wanted === "changes" && !isPush ? "table" : wanted;
  const view: View = tab === "changes" ? { of: "changes" } : { of: "table", order };
  const extent = summary?.views[view.of];
  const hasColumns = !!extent?.columns.length;
  const notes = [...(note ? [note] : []), ...(summary?.notes ?? []), ...(extent?.notes ?? [])];

  return (
    <section class="result card" aria-label="Result">
      <header class="bar">
        {heading}
        {(hasColumns || isPush) && (
          <Segments
            label="View"
            value={tab}
            options={TABS.filter(([own]) => isPush || own !== "changes")}
            onChange={setTab}
          />
        )}
        <span role="status">
          <Badge condition={PHASES[problem ? "failed" : (summary?.phase ?? "running")]} />
        </span>
        {summary && <span class="muted figures">{figures(run, summary)}</span>}
        {hasColumns && (
          <button class="end" onClick={() => void save(run, view, name)}>
            <Download /> Save CSV
          </button>
        )}
      </header>
      {problem && <ProblemBox problem={problem}>{place && <p class="muted">{place}</p>}</ProblemBox>}
      {summary && hasColumns && tab === "chart" && <Chart run={run} summary={summary} />}
      {summary && hasColumns && tab !== "chart" && (
        <Grid key={tab} {...{ run, summary, view }} onOrder={isPush && tab === "table" ? setOrder : undefined} />
      )}
      {summary?.phase === "running" && summary.seconds > 1 && <Empty title="Waiting for the server's answer" />}
      {!hasColumns && summary?.phase === "live" && <Empty title="Waiting for the first row" />}
      {!hasColumns && summary?.phase === "done" && <Empty title={summary.command || "No rows"} />}
      {notes.map((text, at) => (
        <Note key={at}>{text}</Note>
      ))}
    </section>
  );
}
