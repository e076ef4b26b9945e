// The pipeline as a table, with whatever is in trouble first.

import { bytes, count, duration, rate } from "../../format";
import { rateOf } from "../../shell/overview";
import { Badge } from "../../ui/notes";
import { type Column, Table } from "../../ui/table";
import type { Node } from "./model";

function lagOf({ stream, subscription }: Node): string {
  if (stream?.lag_seconds != null) return duration(stream.lag_seconds);
  return subscription?.lag == null ? "" : count(subscription.lag);
}

function remarkOn({ condition, subscription }: Node): string {
  const route =
    subscription && `From ${subscription.stream}${subscription.target ? ` to ${subscription.target}` : ""}.`;
  return [route, condition?.reason].filter(Boolean).join(" ");
}

const COLUMNS: Column<Node>[] = [
  { title: "Name", cell: ({ name, href, subscription }) => (subscription ? name : <a href={href}>{name}</a>) },
  { title: "Kind", cell: ({ kind }) => kind },
  { title: "Status", cell: ({ condition }) => condition && <Badge condition={condition} /> },
  { title: "Changes", class: "number", cell: ({ stream }) => stream && rate(rateOf(stream)) },
  { title: "Lag", class: "number", cell: lagOf },
  { title: "Rows", class: "number", cell: ({ stream }) => stream && count(stream.rows) },
  { title: "State", class: "number", cell: ({ stream }) => stream?.kind === "derived" && bytes(stream.state_bytes) },
  { title: "Remarks", class: "prose", cell: remarkOn },
];

export function List({ nodes }: { nodes: Node[] }) {
  return (
    <section class="card listing">
      <Table label="Streams and subscriptions" columns={COLUMNS} rows={nodes} keyOf={({ id }) => id} />
    </section>
  );
}
