// A figure with its name, and small pictures of one.

import type { ComponentChildren } from "preact";

export function Tile(props: { name: string; value: string; detail?: string; children?: ComponentChildren }) {
  return (
    <div class="tile card" role="group" aria-label={props.name}>
      <span class="muted">{props.name}</span>
      <strong>{props.value}</strong>
      {props.detail && <span class="muted">{props.detail}</span>}
      {props.children}
    </div>
  );
}

export function Meter({ label, share, tone = "accent" }: { label: string; share: number; tone?: string }) {
  const percent = Math.min(100, Math.max(0, share * 100));
  return (
    <div class={`meter ${tone}`} role="meter" aria-label={label} aria-valuenow={Math.round(percent)}>
      <div style={{ width: `${percent}%` }} />
    </div>
  );
}

/** From zero to the greatest value. */
export function Sparkline({ values }: { values: number[] }) {
  const top = Math.max(...values) * 1.15 || 1;
  const points = values.map((value, at) => `${(100 * at) / (values.length - 1)},${19 - (18 * value) / top}`).join(" ");
  return (
    <svg class="sparkline" viewBox="0 0 100 20" preserveAspectRatio="none" aria-hidden="true">
      {values.length > 1 && <polygon points={`0,20 ${points} 100,20`} />}
      {values.length > 1 && <polyline points={points} />}
    </svg>
  );
}
