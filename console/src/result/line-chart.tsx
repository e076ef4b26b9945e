// Lines, drawn by uPlot.

import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { isDark } from "../shell/theme";
import type { Lines } from "./plot";

/** Each stands out from both backgrounds. */
const COLOURS = ["#1596ab", "#e08a1e", "#8b6fe0", "#d9578a", "#4d9f4a", "#4a82e4", "#a8794f", "#8391a0"];
const GRID = { stroke: "rgba(128, 140, 150, 0.18)", width: 1 };

/** For ticks that are at least so many seconds apart. */
const TICKS = [
  [365 * 86_400, "{YYYY}"],
  [28 * 86_400, "{MMM} {YYYY}"],
  [86_400, "{D} {MMM}"],
  [3600, "{D} {MMM} {HH}:{mm}"],
  [60, "{HH}:{mm}"],
  [1, "{HH}:{mm}:{ss}"],
  [0.001, "{mm}:{ss}.{fff}"],
];

const exact = new Intl.NumberFormat("en", { maximumSignificantDigits: 12 });

export function LineChart({ plot, xName, isTime }: { plot: Lines; xName: string; isTime: boolean }) {
  const host = useRef<HTMLDivElement>(null);
  const legend = useRef<HTMLDivElement>(null);
  const chart = useRef<uPlot | null>(null);
  const labels = JSON.stringify(plot.lines.map(({ label }) => label));
  const dark = isDark.value;

  useLayoutEffect(() => {
    const element = host.current!;
    const { color, fontFamily } = getComputedStyle(element);
    const axis = { stroke: color, font: `12px ${fontFamily}`, grid: GRID, ticks: { show: false } };
    const size = () => ({ width: element.clientWidth, height: element.clientHeight });
    const names = JSON.parse(labels) as string[];
    const made = new uPlot(
      {
        ...size(),
        padding: [12, 36, 0, 4],
        scales: { x: { time: isTime } },
        cursor: { y: false, drag: { x: false, y: false } },
        legend: { mount: (_, table) => legend.current!.replaceChildren(table) },
        axes: [
          { ...axis, space: 90, size: 32, ...(isTime && { values: TICKS }) },
          { ...axis, size: (_, ticks) => 24 + 7 * Math.max(2, ...(ticks ?? []).map((tick) => tick?.length ?? 0)) },
        ],
        series: [
          { label: xName, ...(isTime && { value: "{YYYY}-{MM}-{DD} {HH}:{mm}:{ss}" }) },
          ...names.map((label, at) => ({
            // uPlot would call a line with an empty label "Value".
            label: label || " ",
            stroke: COLOURS[at],
            width: 2,
            spanGaps: true,
            points: { size: 4, space: 24, fill: COLOURS[at] },
            value: (self: uPlot, value: number | null, series: number, index: number | null) => {
              const shown = index === null ? Array.from(self.data[series] ?? []).findLast((y) => y != null) : value;
              return shown == null ? "" : exact.format(shown);
            },
          })),
        ],
      },
      [[], ...names.map(() => [])],
      element,
    );
    chart.current = made;
    const observer = new ResizeObserver(() => made.setSize(size()));
    observer.observe(element);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [labels, xName, isTime, dark]);

  useLayoutEffect(() => {
    chart.current!.setData([plot.xs, ...plot.lines.map(({ ys }) => ys)]);
  }, [plot, xName, isTime, dark]);

  return (
    <figure class="lines">
      <div class="canvas" ref={host} role="img" aria-label={`${plot.lines.length} lines over ${xName}`} />
      <div ref={legend} />
    </figure>
  );
}
