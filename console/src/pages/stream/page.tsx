// One stream or table: its figures, rows, definition and operators.

import { SquareTerminal } from "lucide-preact";
import { useState } from "preact/hooks";
import { qualified } from "../../api/sql";
import { SqlText } from "../../editor/sql-text";
import { bytes, count, duration, plural, rate } from "../../format";
import { link } from "../../shell/address";
import { streamCondition } from "../../shell/condition";
import { type Overview, rateOf, ratesOf, type Relation, type Stream, subscriptions } from "../../shell/overview";
import { usePoll } from "../../shell/poll";
import { Meter, Sparkline, Tile } from "../../ui/figures";
import { Badge, Empty, ProblemBox } from "../../ui/notes";
import { LiveRows } from "../live-rows";
import { type Node, pipelineOf, titleOf } from "../pipeline/model";
import { openInEditor } from "../query/state";
import { Actions } from "./actions";
import { BadRows } from "./bad-rows";
import { Operators } from "./operators";

function Watermark({ watermark, now }: { watermark: string | null; now: string }) {
  if (watermark === null) return <Tile name="Watermark" value="none" />;
  const age = (Date.parse(now) - Date.parse(watermark)) / 1000;
  const value = Number.isNaN(age) ? watermark : `${duration(Math.abs(age))} ${age < 0 ? "ahead" : "ago"}`;
  return (
    <Tile
      name="Watermark"
      value={value}
      detail={watermark.replace(/\.\d+/, "").replace("T", " ").replace("+00:00", "Z")}
    />
  );
}

function Figures({ stream, now }: { stream: Stream; now: string }) {
  const isDerived = stream.kind === "derived";
  return (
    <div class="tiles">
      <Tile name="Changes" value={rate(rateOf(stream))}>
        <Sparkline values={ratesOf(stream, 2)} />
      </Tile>
      <Tile name="Rows" value={count(stream.rows)} detail={`${bytes(stream.disk_bytes)} on disk`} />
      {isDerived && (
        <Tile
          name="Lag"
          value={duration(stream.lag_seconds ?? 0)}
          detail={`${plural(stream.queue_depth, "change")} waiting`}
        />
      )}
      {isDerived && (
        <Tile
          name="State"
          value={bytes(stream.state_bytes)}
          detail={`${duration(stream.cpu_seconds ?? 0)} of CPU time`}
        />
      )}
      {(isDerived || stream.watermark) && <Watermark watermark={stream.watermark} now={now} />}
      {isDerived && (
        <>
          <Tile name="Late rows" value={count(stream.late_rows)} />
          <Tile name="Failing rows" value={count(stream.error_rows)} />
        </>
      )}
    </div>
  );
}

function Neighbours({ known, relation }: { known: Overview; relation: Relation }) {
  const { nodes, edges } = pipelineOf(known, subscriptions.value);
  const own = nodes.find(({ href }) => href === link(["stream", relation.schema, relation.name]))?.id;
  const inputs = new Set(edges.filter(({ to }) => to === own).map(({ from }) => from));
  const outputs = new Set(edges.filter(({ from }) => from === own).map(({ to }) => to));
  const links = (title: string, some: Node[]) =>
    some.length > 0 && (
      <p class="links">
        <span class="muted">{title}</span>
        {some.map(({ id, href, name }) => (
          <a key={id} href={href}>
            {name}
          </a>
        ))}
      </p>
    );
  return (
    <>
      {links(
        "Reads",
        nodes.filter(({ id }) => inputs.has(id)),
      )}
      {links(
        "Feeds",
        nodes.filter(({ id }) => outputs.has(id)),
      )}
    </>
  );
}

const QUERY = "SELECT definition FROM freshet.streams WHERE schema = $1 AND name = $2";

export function StreamPage({ known, relation }: { known: Overview; relation: Relation }) {
  const name = qualified(relation);
  const stream = known.streams.find((own) => qualified(own) === name);
  const exists = stream !== undefined || known.tables.some((own) => qualified(own) === name);
  const derived = stream?.kind === "derived" ? stream : undefined;
  const [generation, setGeneration] = useState(0);
  const shown = usePoll<{ create_statement: string }>(exists ? `SHOW CREATE STREAM ${name}` : null, 2000);
  const statements = shown.rows?.[0]?.create_statement;
  const query = usePoll<{ definition: string }>(derived ? QUERY : null, 2000, relation.schema, relation.name).rows?.[0]
    ?.definition;

  if (!exists) {
    return (
      <Empty title={`There is no stream ${titleOf(relation)}`}>
        <p>
          It may have been dropped, or you may not read it. <a href={link(["pipeline"])}>See the pipeline.</a>
        </p>
      </Empty>
    );
  }
  const condition = stream && streamCondition(stream);
  return (
    <div class="page">
      <header class="bar">
        <h1>{titleOf(relation)}</h1>
        <span class="kind">{stream?.kind ?? "table"}</span>
        {condition && <Badge condition={condition} />}
        <span class="muted">{condition?.reason}</span>
        <button class="end" onClick={() => openInEditor(`SELECT * FROM ${name} LIMIT 1000`)}>
          <SquareTerminal /> Query
        </button>
        {derived && (
          <Actions
            stream={derived}
            definition={statements && query ? { statements, query } : undefined}
            onDone={() => setGeneration(generation + 1)}
          />
        )}
      </header>
      {stream?.progress != null && <Meter label="Filled" share={stream.progress} />}
      {stream && <Figures stream={stream} now={known.now} />}
      {derived && <BadRows kind="failing" stream={derived} known={known} />}
      <div class="halves">
        <LiveRows {...{ relation, stream, generation }} heading={<h2>Rows</h2>} />
        <section class="card definition" aria-label="Definition">
          <h2>Definition</h2>
          {shown.problem ? <ProblemBox problem={shown.problem} /> : <SqlText sql={statements ?? ""} />}
          <Neighbours known={known} relation={relation} />
        </section>
      </div>
      {derived && <Operators stream={derived} />}
      {derived && <BadRows kind="late" stream={derived} known={known} />}
    </div>
  );
}
