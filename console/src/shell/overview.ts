// What every page knows of the server, asked for each second. That also tells whether it is there, and wants a login.

import { batch, effect, signal } from "@preact/signals";
import { type Problem, problemOf } from "../api/http";
import { qualified, select } from "../api/sql";
import { caller } from "./login";
import { repeat } from "./poll";

export interface Relation {
  schema: string;
  name: string;
}

export interface Stream extends Relation {
  kind: "stream" | "derived";
  status: "running" | "backfilling" | "paused" | "waiting" | `waiting: ${string}` | "failing" | "stopped";
  rows: number;
  first_offset: number;
  next_offset: number;
  watermark: string | null;
  late_rows: number;
  error_rows: number;
  queue_depth: number;
  state_bytes: number;
  disk_bytes: number;
  lag_seconds: number | null;
  cpu_seconds: number | null;
  progress: number | null;
}

export interface Subscription {
  name: string;
  stream: string;
  target: string | null;
  acked_offset: number | null;
  lag: number | null;
  status: string;
}

export interface Flow {
  from_kind: string;
  from_schema: string | null;
  from_name: string;
  to_kind: string;
  to_schema: string | null;
  to_name: string;
}

interface Server {
  name: string;
  version: string;
  started: string;
  health: string;
  memory_bytes: number | null;
  memory_limit: number;
  cpu_seconds: number;
  disk_size: number | null;
  disk_free: number | null;
  connections: number;
  connections_limit: number;
}

export interface Overview {
  now: string;
  user: string;
  server: Server;
  databases: string[];
  /** Of the schema `freshet`. */
  views: string[];
  streams: Stream[];
  tables: Relation[];
  flows: Flow[];
}

const all = (query: string) => `(SELECT coalesce(json_agg(r), '[]') FROM (${query}) r)`;

const RELATIONS = "pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace";

const OVERVIEW = `SELECT now(), current_user AS "user",
  (SELECT row_to_json(s) FROM freshet.server s) AS server,
  ARRAY(SELECT datname FROM pg_catalog.pg_database WHERE NOT datistemplate ORDER BY 1) AS databases,
  ARRAY(SELECT relname FROM ${RELATIONS} WHERE nspname = 'freshet') AS views,
  ${all(`SELECT schema, name, kind, status, rows, first_offset, next_offset, watermark, late_rows, error_rows,
    queue_depth, state_bytes, disk_bytes, lag_seconds, cpu_seconds, progress FROM freshet.streams ORDER BY 1, 2`)} AS streams,
  ${all(`SELECT nspname AS schema, relname AS name FROM ${RELATIONS} WHERE relkind = 'r' AND relpersistence <> 't'
    AND nspname NOT IN ('pg_catalog', 'information_schema') AND has_table_privilege(c.oid, 'SELECT') ORDER BY 1, 2`)} AS tables,
  ${all("SELECT * FROM freshet.flows")} AS flows`;

/** A server that takes longer than this to answer counts as out of reach. */
const PATIENCE_MS = 15_000;
const SAMPLES_KEPT = 60;

export const overview = signal<Overview | null>(null);
export const subscriptions = signal<Subscription[]>([]);

/** Why the latest overview could not be had. */
export const outage = signal<Problem | null>(null);

/** The last minute of overviews, oldest first, all of one run of the server. */
export const samples = signal<{ seconds: number; server: Server; offsets: Map<string, number> }[]>([]);

/** Changes a second, between each sample and the one `span` before it. */
export function ratesOf(stream: Relation, span = 1): number[] {
  const key = qualified(stream);
  return samples.value.flatMap((sample, at, all) => {
    const before = all[Math.max(0, at - span)]!;
    const changes = (sample.offsets.get(key) ?? NaN) - (before.offsets.get(key) ?? NaN);
    return changes >= 0 && sample.seconds > before.seconds ? changes / (sample.seconds - before.seconds) : [];
  });
}

/** Over five seconds, so that a stream that changes in bursts does not flicker. */
export const rateOf = (stream: Relation) => ratesOf(stream, 5).at(-1) ?? 0;

function take(latest: Overview) {
  const streams = new Set(latest.streams.map(qualified));
  const sample = {
    seconds: Date.parse(latest.now) / 1000,
    server: latest.server,
    offsets: new Map(latest.streams.map((stream) => [qualified(stream), stream.next_offset])),
  };
  // Offsets may jump at a restart, which is no flow of changes.
  const earlier = samples.value.filter(({ server }) => server.started === latest.server.started);
  batch(() => {
    samples.value = [...earlier, sample].slice(-SAMPLES_KEPT);
    overview.value = { ...latest, tables: latest.tables.filter((table) => !streams.has(qualified(table))) };
    outage.value = null;
  });
}

effect(() => {
  const who = caller.value;
  overview.value = outage.value = null;
  samples.value = [];
  subscriptions.value = [];
  const stopOverview = repeat(1000, async (stop) => {
    try {
      const [latest] = await select<Overview>(who, OVERVIEW, AbortSignal.any([stop, AbortSignal.timeout(PATIENCE_MS)]));
      take(latest!);
    } catch (error) {
      if (stop.aborted) return;
      outage.value = problemOf(error);
      // Asking again would only fill the server's log with refused logins.
      if (needsLogin(outage.value)) stopOverview();
    }
  });
  // This view can wait for a stream that is behind, which must not hold up the others.
  const stopSubscriptions = repeat(1000, async (stop) => {
    if (!overview.peek() || outage.peek()) return;
    const query = "SELECT name, stream, target, acked_offset, lag, status FROM freshet.subscriptions ORDER BY 1";
    const rows = await select<Subscription>(who, query, stop).catch(() => null);
    if (rows) subscriptions.value = rows;
  });
  return () => {
    stopOverview();
    stopSubscriptions();
  };
});

export const needsLogin = (problem: Problem | null) => problem?.code?.startsWith("28") ?? false;
