// The ways in which a page tells the user something: an error, a note, a state, or that there is nothing to show.

import { CircleAlert, Info } from "lucide-preact";
import type { ComponentChildren } from "preact";
import type { Problem } from "../api/http";
import type { Condition } from "../shell/condition";

export function ProblemBox({ problem, children }: { problem: Problem; children?: ComponentChildren }) {
  return (
    <div class="problem" role="alert">
      <CircleAlert />
      <div>
        <strong>{problem.message}</strong> {problem.code && <span class="muted">{problem.code}</span>}
        {problem.detail && <p>{problem.detail}</p>}
        {problem.hint && <p>Hint: {problem.hint}</p>}
        {children}
      </div>
    </div>
  );
}

export function Note({ children }: { children: ComponentChildren }) {
  return (
    <p class="note">
      <Info /> <span>{children}</span>
    </p>
  );
}

export function Badge({ condition }: { condition: Condition }) {
  return (
    <span class={`badge ${condition.tone}`} title={condition.reason}>
      <i class="dot" /> {condition.label}
    </span>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}
