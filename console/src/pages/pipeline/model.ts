// The pipeline as nodes and edges, and the part of it that a search leaves.

import { link } from "../../shell/address";
import { type Condition, streamCondition, subscriptionCondition } from "../../shell/condition";
import type { Overview, Relation, Stream, Subscription } from "../../shell/overview";

export interface Node {
  id: string;
  name: string;
  kind: string;
  href: string;
  /** A table has none of these. */
  condition?: Condition;
  stream?: Stream;
  subscription?: Subscription;
}

export interface Edge {
  from: string;
  to: string;
}

export interface Pipeline {
  nodes: Node[];
  edges: Edge[];
}

/** Subscriptions, sources, sinks and groups have no schema. */
const idOf = (schema: string | null, name: string) => JSON.stringify([schema, name]);

export const titleOf = ({ schema, name }: Relation) => (schema === "public" ? name : `${schema}.${name}`);

export function pipelineOf(known: Overview, subscriptions: Subscription[]): Pipeline {
  const kinds = new Map<string, string>();
  const edges = new Map<string, Edge>();
  for (const flow of known.flows) {
    const edge = { from: idOf(flow.from_schema, flow.from_name), to: idOf(flow.to_schema, flow.to_name) };
    kinds.set(edge.from, flow.from_kind).set(edge.to, flow.to_kind);
    edges.set(edge.from + edge.to, edge);
  }
  const place = (relation: Relation) => ({
    id: idOf(relation.schema, relation.name),
    name: titleOf(relation),
    href: link(["stream", relation.schema, relation.name]),
  });
  const nodes: Node[] = [
    ...known.streams.map((stream) => ({
      ...place(stream),
      kind: stream.kind,
      condition: streamCondition(stream),
      stream,
    })),
    ...known.tables.map((table) => ({ ...place(table), kind: "table" })),
    ...subscriptions.map((subscription) => ({
      id: idOf(null, subscription.name),
      name: subscription.name,
      kind: kinds.get(idOf(null, subscription.name)) ?? "subscription",
      href: link(["pipeline"], { view: "list", find: subscription.name }),
      condition: subscriptionCondition(subscription),
      subscription,
    })),
  ];
  const ids = new Set(nodes.map(({ id }) => id));
  return { nodes, edges: [...edges.values()].filter(({ from, to }) => ids.has(from) && ids.has(to)) };
}

export function reach(starts: string[], edges: Edge[]): Set<string> {
  const next = new Map<string, string[]>();
  for (const { from, to } of edges) {
    if (!next.get(from)?.push(to)) next.set(from, [to]);
  }
  // A set's iterator also visits what is added meanwhile.
  const found = new Set(starts);
  for (const id of found) next.get(id)?.forEach((other) => found.add(other));
  return found;
}

export const reversed = (edges: Edge[]) => edges.map(({ from, to }) => ({ from: to, to: from }));

/** Some nodes, with all that feeds them and all that they feed. */
export function around({ nodes, edges }: Pipeline, chosen: Node[]): Pipeline {
  const starts = chosen.map(({ id }) => id);
  const kept = new Set([...reach(starts, edges), ...reach(starts, reversed(edges))]);
  return {
    nodes: nodes.filter(({ id }) => kept.has(id)),
    edges: edges.filter(({ from, to }) => kept.has(from) && kept.has(to)),
  };
}
