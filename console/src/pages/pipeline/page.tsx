// The first page: how data flows, and what needs attention.

import { useRef } from "preact/hooks";
import { count, plural } from "../../format";
import { link, option, setOptions } from "../../shell/address";
import { TROUBLES } from "../../shell/condition";
import { type Overview, type Stream, subscriptions } from "../../shell/overview";
import { Choice, Segments } from "../../ui/controls";
import { Name } from "../../ui/name";
import { Badge, Empty, Note } from "../../ui/notes";
import { FirstSteps } from "../first-steps";
import { LiveRows, MOST_ROWS_FOLLOWED } from "../live-rows";
import { Graph } from "./graph";
import { List } from "./list";
import { around, type Node, pipelineOf } from "./model";

const VIEWS = [
  ["", "Graph"],
  ["list", "List"],
] as const;

/** A graph this small leaves room for the rows of one of its streams. */
const FEW_NODES = 12;
const MOST_DRAWN = 600;
const MOST_LISTED = 1000;
const MOST_ALERTS = 6;

/** A cause comes before the streams that only suffer from it. */
function severity({ condition }: Node): number {
  const rank = condition ? TROUBLES.indexOf(condition.tone) : -1;
  return rank < 0 ? 0 : (condition!.isInherited ? 1 : 2) * TROUBLES.length - rank;
}

function Alerts({ nodes }: { nodes: Node[] }) {
  return (
    <ul class="alerts" aria-label="Needs attention">
      {nodes.slice(0, MOST_ALERTS).map(({ id, name, href, condition }) => (
        <li key={id}>
          <a href={href} class={condition!.tone} title={`${name}\n${condition!.reason ?? ""}`}>
            <Name name={name} /> <Badge condition={condition!} />
          </a>
        </li>
      ))}
      {nodes.length > MOST_ALERTS && (
        <li>
          <a href={link(["pipeline"], { view: "list", only: "trouble" })}>
            and {count(nodes.length - MOST_ALERTS)} more
          </a>
        </li>
      )}
    </ul>
  );
}

/** A stream that keeps more changes than it has rows has replaced some of them. */
const changesInPlace = ({ rows, first_offset, next_offset }: Stream) => next_offset - first_offset > rows;

/** The first small derived stream whose rows are seen to change in place, which is then kept. Until then, any. */
function useBestToWatch(nodes: Node[]): string | undefined {
  const kept = useRef<string | undefined>(undefined);
  const derived = nodes.filter(
    ({ stream }) => stream!.kind === "derived" && stream!.status === "running" && stream!.rows <= MOST_ROWS_FOLLOWED,
  );
  kept.current ??= derived.find(({ stream }) => changesInPlace(stream!))?.name;
  return kept.current ?? derived[0]?.name;
}

function Preview({ nodes }: { nodes: Node[] }) {
  const first = useBestToWatch(nodes);
  const { name, stream } = nodes.find((node) => node.name === (option("rows") || first)) ?? nodes[0]!;
  const options = nodes.map((node) => [node.name, node.name] as const);
  const heading = <Choice label="Rows of" value={name} options={options} onChange={(rows) => setOptions({ rows })} />;
  return <LiveRows relation={stream!} stream={stream} heading={heading} />;
}

export function PipelinePage({ known }: { known: Overview }) {
  const whole = pipelineOf(known, subscriptions.value);
  if (whole.nodes.length === 0) return <FirstSteps />;

  const view = option("view") === "list" ? "list" : "";
  const find = option("find");
  const onlyTrouble = option("only") === "trouble";
  const isNarrowed = find !== "" || onlyTrouble;
  const ranked = whole.nodes.toSorted((one, other) => severity(other) - severity(one));
  const troubled = ranked.filter(severity);
  const matches = (onlyTrouble ? troubled : ranked).filter(({ name }) =>
    name.toLowerCase().includes(find.toLowerCase()),
  );
  const shown = around(whole, matches);
  const streams = whole.nodes.filter(({ stream }) => stream);
  const isGraph = view === "" && shown.nodes.length <= MOST_DRAWN;
  const hasPreview = isGraph && streams.length > 0 && whole.nodes.length <= FEW_NODES;
  const counts = { stream: streams.length, table: known.tables.length, subscription: subscriptions.value.length };

  return (
    <div class={`page fills ${hasPreview ? "previewed" : ""}`}>
      <header class="bar">
        <h1>Pipeline</h1>
        <span class="muted">
          {Object.entries(counts)
            .flatMap(([noun, figure]) => (figure > 0 ? plural(figure, noun) : []))
            .join(" · ")}
        </span>
        {troubled.length === 0 ? (
          <Badge condition={{ tone: "good", label: "all keeping up" }} />
        ) : (
          <Badge condition={{ tone: troubled[0]!.condition!.tone, label: `${count(troubled.length)} in trouble` }} />
        )}
        <input
          class="end"
          type="search"
          aria-label="Find by name"
          placeholder="Find by name"
          value={find}
          onInput={(event) => setOptions({ find: event.currentTarget.value })}
        />
        <button aria-pressed={onlyTrouble} onClick={() => setOptions({ only: onlyTrouble ? "" : "trouble" })}>
          Only trouble
        </button>
        <Segments label="Layout" value={view} options={VIEWS} onChange={(chosen) => setOptions({ view: chosen })} />
      </header>
      {troubled.length > 0 && <Alerts nodes={troubled} />}
      {matches.length === 0 && <Empty title="Nothing matches" />}
      {matches.length > 0 && isGraph && (
        <Graph pipeline={shown} found={new Set(isNarrowed ? matches.map(({ id }) => id) : [])} />
      )}
      {matches.length > 0 && !isGraph && <List nodes={matches.slice(0, MOST_LISTED)} />}
      {view === "" && !isGraph && <Note>A graph has at most {MOST_DRAWN} nodes. Find a name to draw its part.</Note>}
      {!isGraph && matches.length > MOST_LISTED && <Note>These are the first {count(MOST_LISTED)}.</Note>}
      {hasPreview && <Preview nodes={streams} />}
    </div>
  );
}
