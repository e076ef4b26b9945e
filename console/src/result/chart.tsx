// A result as a chart: which columns to draw, and the drawing.

import { useState } from "preact/hooks";
import { Choice, Segments } from "../ui/controls";
import { Empty, Note } from "../ui/notes";
import { LineChart } from "./line-chart";
import { type Bars, NONE, type PlotSpec } from "./plot";
import type { Column, Kind } from "./rows";
import type { Run } from "./run";
import { useLatest } from "./use-latest";
import type { Summary } from "./worker";

const REDRAW_MS = 400;

const SHAPES = [
  ["lines", "Lines"],
  ["bars", "Bars"],
] as const;

const figure = new Intl.NumberFormat("en", { maximumSignificantDigits: 12 });

function propose(columns: Column[], isPush: boolean): PlotSpec {
  const find = (kind: Kind) => columns.findIndex((column) => column.kind === kind);
  const y = columns.findLastIndex(({ kind }) => kind === "number");
  const [time, label, number] = [find("time"), find("text"), find("number")];
  if (time !== NONE) return { shape: "lines", x: time, y, by: label };
  const key = number === y ? NONE : number;
  if (isPush) return { shape: "lines", x: NONE, y, by: label === NONE ? key : label };
  return { shape: label === NONE && key !== NONE ? "lines" : "bars", x: number, y, by: label };
}

function BarChart({ plot }: { plot: Bars }) {
  const values = plot.bars.map(({ value }) => value);
  const least = Math.min(0, ...values);
  const percent = (length: number) => `${(100 * length) / (Math.max(0, ...values) - least || 1)}%`;
  return (
    <ul class="bars" aria-label="Bars" tabIndex={0}>
      {plot.bars.map(({ label, value }) => (
        <li key={label}>
          <span title={label}>{label}</span>
          <div>
            <i style={{ marginLeft: percent(Math.min(value, 0) - least), width: percent(Math.abs(value)) }} />
          </div>
          <span class="number">{figure.format(value)}</span>
        </li>
      ))}
    </ul>
  );
}

export function Chart({ run, summary }: { run: Run; summary: Summary }) {
  const { columns } = summary.views.table;
  const [chosen, setChosen] = useState<Partial<PlotSpec>>({});
  const spec = { ...propose(columns, summary.isPush), ...chosen };
  const isClock = spec.shape === "lines" && spec.x === NONE;

  const moment = isClock ? summary.seconds : summary.version;
  const ask = async () => (spec.y === NONE ? null : { spec, plot: await run.holder.plot(spec) });
  const drawn = useLatest(JSON.stringify([spec, moment]), ask, summary.isPush ? REDRAW_MS : 0);

  if (spec.y === NONE) return <Empty title="A chart needs a column of numbers" />;
  const choose = (part: Partial<PlotSpec>) => setChosen({ ...chosen, ...part });
  const named = (...kinds: Kind[]) =>
    columns.flatMap(({ name, kind }, at) => (kind && kinds.includes(kind) ? [[at, name] as const] : []));
  const xs = [...(summary.isPush ? [[NONE, "the clock"] as const] : []), ...named("time", "number")];
  const labels = [[NONE, "nothing"] as const, ...named("text", "number", "time")];
  const x = drawn && columns[drawn.spec.x];
  return (
    <div class="chart">
      <div class="bar">
        <Segments label="Shape" value={spec.shape} options={SHAPES} onChange={(shape) => choose({ shape })} />
        <Choice label="Value" value={spec.y} options={named("number")} onChange={(y) => choose({ y })} />
        {spec.shape === "lines" && <Choice label="Over" value={spec.x} options={xs} onChange={(x) => choose({ x })} />}
        <Choice label="By" value={spec.by} options={labels} onChange={(by) => choose({ by })} />
      </div>
      {drawn?.plot?.shape === "bars" && <BarChart plot={drawn.plot} />}
      {drawn?.plot?.shape === "lines" && (
        <LineChart plot={drawn.plot} xName={x?.name ?? "time"} isTime={x?.kind !== "number"} />
      )}
      {!!drawn?.plot?.notes.length && <Note>{drawn.plot.notes.join(" ")}</Note>}
    </div>
  );
}
