// The other machines that work with this one: nodes that hold its data, and workers that compute for it.

import { bytes, duration } from "../../format";
import { usePoll } from "../../shell/poll";
import { Badge, ProblemBox } from "../../ui/notes";
import { type Column, Table } from "../../ui/table";

interface Node {
  name: string;
  address: string | null;
  role: string;
  in_sync: boolean | null;
  lag_seconds: number | null;
  status?: string | null;
}

interface Worker {
  cluster: string;
  address: string;
  connected: boolean;
  state_bytes: number | null;
  cpu_seconds: number | null;
}

const either = (holds: boolean | null, yes: string, no: string) =>
  holds !== null && <Badge condition={holds ? { tone: "good", label: yes } : { tone: "failing", label: no }} />;

const NODES: Column<Node>[] = [
  { title: "Name", cell: ({ name }) => name },
  { title: "Address", cell: ({ address }) => address },
  { title: "Role", cell: ({ role }) => role },
  { title: "Data", cell: ({ in_sync }) => either(in_sync, "in sync", "out of sync") },
  { title: "Lag", class: "number", cell: ({ lag_seconds }) => lag_seconds !== null && duration(lag_seconds) },
  { title: "Status", class: "prose", cell: ({ status }) => status },
];

const WORKERS: Column<Worker>[] = [
  { title: "Cluster", cell: ({ cluster }) => cluster },
  { title: "Address", cell: ({ address }) => address },
  { title: "Status", cell: ({ connected }) => either(connected, "connected", "disconnected") },
  { title: "State", class: "number", cell: ({ state_bytes }) => state_bytes !== null && bytes(state_bytes) },
  {
    title: "Processor time",
    class: "number",
    cell: ({ cpu_seconds }) => cpu_seconds !== null && duration(cpu_seconds),
  },
];

export function Machines({ views }: { views: string[] }) {
  const all = (view: string) => (views.includes(view) ? `SELECT * FROM freshet.${view} ORDER BY 1, 2` : null);
  const nodes = usePoll<Node>(all("nodes"), 2000);
  const workers = usePoll<Worker>(all("workers"), 2000);
  const isKnown = nodes.rows !== undefined || !views.includes("nodes");
  return (
    <>
      <section class="card">
        <h2>Nodes</h2>
        {nodes.problem && <ProblemBox problem={nodes.problem} />}
        {!!nodes.rows?.length && <Table label="Nodes" columns={NODES} rows={nodes.rows} />}
        {isKnown && !nodes.rows?.length && <p class="muted">This is a single server.</p>}
      </section>
      {(workers.problem || !!workers.rows?.length) && (
        <section class="card">
          <h2>Workers</h2>
          {workers.problem && <ProblemBox problem={workers.problem} />}
          {workers.rows && <Table label="Workers" columns={WORKERS} rows={workers.rows} />}
        </section>
      )}
    </>
  );
}
