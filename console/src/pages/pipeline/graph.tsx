// The pipeline, drawn. It scrolls rather than shrinks, so that names stay readable however many there are.

import { ZoomIn, ZoomOut } from "lucide-preact";
import { useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { compact, duration, rate } from "../../format";
import { rateOf, ratesOf } from "../../shell/overview";
import { Sparkline } from "../../ui/figures";
import { Name } from "../../ui/name";
import { Badge } from "../../ui/notes";
import { NODE, pack, partsOf } from "./layout";
import type { Edge, Node, Pipeline } from "./model";

const ZOOMS = [0.25, 0.4, 0.6, 0.8, 1];

/** More moving edges than this cost more processor time than they tell. */
const MOST_ANIMATED = 40;

function figures({ stream, subscription }: Node): string {
  if (subscription) return subscription.lag === null ? "" : `lag ${compact(subscription.lag)}`;
  if (!stream) return "";
  const lag = stream.lag_seconds === null ? "" : ` · lag ${duration(stream.lag_seconds)}`;
  return rate(rateOf(stream)) + lag;
}

function Box({ node }: { node: Node }) {
  const { name, kind, condition, stream } = node;
  const rates = stream ? ratesOf(stream, 2).slice(-30) : [];
  const isNotable = condition && condition.tone !== "good";
  return (
    <>
      <Name name={name} />
      {isNotable ? <Badge condition={condition} /> : <span class="muted">{figures(node)}</span>}
      <span class="kind">{kind}</span>
      {rates.some(Boolean) && <Sparkline values={rates} />}
    </>
  );
}

export function Graph({ pipeline, found }: { pipeline: Pipeline; found: Set<string> }) {
  const scroller = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState(0);
  const [step, setStep] = useState(ZOOMS.length - 1);
  const [pointed, setPointed] = useState<string | null>(null);
  const zoom = ZOOMS[step]!;

  useLayoutEffect(() => {
    const observer = new ResizeObserver(([entry]) => setRoom(entry!.contentRect.width));
    observer.observe(scroller.current!);
    return () => observer.disconnect();
  }, []);

  // Figures change each second, and nothing may move unless the shape does.
  const shape = JSON.stringify([pipeline.nodes.map(({ id }) => id), pipeline.edges]);
  const arranged = useMemo(() => partsOf(...(JSON.parse(shape) as [string[], Edge[]])), [shape]);
  const { parts, width, height } = pack(arranged, room / zoom);

  // A source that feeds many lies halfway down their column, which may be far out of sight.
  const sought = [...found][0];
  useLayoutEffect(() => {
    const view = scroller.current!;
    const target = view.querySelector(".node.found") ?? view.querySelector(".node");
    const below = (target?.getBoundingClientRect().bottom ?? 0) > view.getBoundingClientRect().bottom;
    target?.scrollIntoView({ block: below ? "center" : "nearest", inline: "nearest" });
  }, [sought]);

  const nodes = new Map(pipeline.nodes.map((node) => [node.id, node]));
  function stateOf({ from, to }: Edge): string {
    const [source, target] = [nodes.get(from)!, nodes.get(to)!];
    if (target.condition && !["good", "busy"].includes(target.condition.tone)) return target.condition.tone;
    const measured = source.subscription ? target.stream : source.stream;
    return measured && rateOf(measured) > 0 ? "flowing" : "";
  }

  return (
    <section class={`graph card ${pipeline.edges.length <= MOST_ANIMATED ? "animated" : ""}`} aria-label="Graph">
      <div class="scroll" ref={scroller}>
        <div class="sheet" style={{ width: `${width}px`, height: `${height}px`, zoom }}>
          {parts.map((part) => (
            <div key={part.nodes[0]!.id} style={{ left: `${part.x}px`, top: `${part.y}px` }}>
              <svg class="edges" width={part.width} height={part.height} aria-hidden="true">
                {part.edges.map((edge) => (
                  <g
                    key={edge.from + edge.to}
                    class={`${stateOf(edge)} ${[edge.from, edge.to].includes(pointed!) ? "pointed" : ""}`}
                  >
                    <path d={edge.path} />
                    <path class="tip" d={`M${edge.path.split(" ").at(-1)}m-1,-4l7,4l-7,4z`} />
                  </g>
                ))}
              </svg>
              {part.nodes.map(({ id, x, y }) => {
                const node = nodes.get(id)!;
                return (
                  <a
                    key={id}
                    class={`node ${node.condition?.tone ?? ""} ${found.has(id) ? "found" : ""}`}
                    href={node.href}
                    aria-label={[node.name, node.kind, node.condition?.label].filter(Boolean).join(", ")}
                    title={[node.name, node.condition?.reason].filter(Boolean).join("\n")}
                    style={{ left: `${x}px`, top: `${y}px`, width: `${NODE.width}px`, height: `${NODE.height}px` }}
                    onPointerEnter={() => setPointed(id)}
                    onPointerLeave={() => setPointed(null)}
                    onFocus={() => setPointed(id)}
                    onBlur={() => setPointed(null)}
                  >
                    <Box node={node} />
                  </a>
                );
              })}
            </div>
          ))}
        </div>
      </div>
      <div class="zoom">
        <button aria-label="Zoom out" aria-disabled={step === 0} onClick={() => setStep(Math.max(0, step - 1))}>
          <ZoomOut />
        </button>
        <button aria-label="Zoom in" aria-disabled={zoom === 1} onClick={() => setStep(zoom === 1 ? step : step + 1)}>
          <ZoomIn />
        </button>
      </div>
    </section>
  );
}
