// Where the graph's nodes go. Each connected part is laid out from left to right, and the parts fill rows.

import { graphlib, layout } from "@dagrejs/dagre";
import { type Edge, reach, reversed } from "./model";

export const NODE = { width: 224, height: 66 };
const MARGIN = 24;
const GAP = 32;

interface Point {
  x: number;
  y: number;
}

export interface Part extends Point {
  width: number;
  height: number;
  /** Each by its top left corner, within the part, in the order of reading. */
  nodes: (Point & { id: string })[];
  edges: (Edge & { path: string })[];
}

function curve(points: Point[]): string {
  const pieces = points.map(({ x, y }, at) => {
    const last = points[at - 1];
    return last ? `C${(last.x + x) / 2},${last.y} ${(last.x + x) / 2},${y} ${x},${y}` : `M${x},${y}`;
  });
  return pieces.join("");
}

function arrange(ids: Set<string>, edges: Edge[]): Part {
  const graph = new graphlib.Graph();
  const frame = { rankdir: "LR", nodesep: 14, edgesep: 8, ranksep: 76, width: 0, height: 0 };
  const boxes = new Map([...ids].map((id) => [id, { ...NODE, x: 0, y: 0 }]));
  const routes = edges.map((edge) => ({ edge, label: { points: [] as Point[] } }));
  graph.setGraph(frame);
  for (const [id, box] of boxes) graph.setNode(id, box);
  for (const { edge, label } of routes) graph.setEdge(edge.from, edge.to, label);
  layout(graph as Parameters<typeof layout>[0]);

  const half = NODE.width / 2;
  const drawn = routes.map(({ edge, label }) => {
    const [from, to] = [boxes.get(edge.from)!, boxes.get(edge.to)!];
    // The route has a point in each gap and in each column that it crosses, where it must run level between the nodes.
    const crossings = label.points.slice(1, -1).filter((_, at) => at % 2 === 1);
    const level = crossings.flatMap(({ x, y }) => [-half, half].map((side) => ({ x: x + side, y })));
    return { ...edge, path: curve([{ x: from.x + half, y: from.y }, ...level, { x: to.x - half - 6, y: to.y }]) };
  });
  const nodes = [...boxes].map(([id, { x, y }]) => ({ id, x: x - half, y: y - NODE.height / 2 }));
  nodes.sort((one, other) => one.x - other.x || one.y - other.y);
  return { x: 0, y: 0, width: frame.width, height: frame.height, nodes, edges: drawn };
}

/** The largest first. */
export function partsOf(ids: string[], edges: Edge[]): Part[] {
  const bothWays = [...edges, ...reversed(edges)];
  const left = new Set(ids);
  const parts: Part[] = [];
  for (const id of left) {
    const members = reach([id], bothWays);
    for (const member of members) left.delete(member);
    parts.push(
      arrange(
        members,
        edges.filter(({ from }) => members.has(from)),
      ),
    );
  }
  return parts.sort((one, other) => other.nodes.length - one.nodes.length);
}

export function pack(parts: Part[], room: number) {
  const placed: Part[] = [];
  let [x, y, right, bottom] = [MARGIN, MARGIN, 0, 0];
  for (const part of parts) {
    if (x > MARGIN && x + part.width + MARGIN > room) [x, y] = [MARGIN, bottom + GAP];
    placed.push({ ...part, x, y });
    right = Math.max(right, x + part.width);
    bottom = Math.max(bottom, y + part.height);
    x += part.width + GAP;
  }
  return { parts: placed, width: right + MARGIN, height: bottom + MARGIN };
}
