// What counts as behind, paused or failing.

import { compact, duration, plural } from "../format";
import type { Stream, Subscription } from "./overview";

export type Tone = "good" | "busy" | "paused" | "behind" | "failing";

export interface Condition {
  tone: Tone;
  label: string;
  reason?: string;
  /** From a stream that it reads. */
  isInherited?: boolean;
}

/** The server's log warns at the same lag. */
const BEHIND_SECONDS = 5;
/** A subscription's lag is a count, of changes or of bytes of WAL. A healthy one stays under a few batches. */
const BEHIND_COUNT = 100_000;

/** Worst first. */
export const TROUBLES: Tone[] = ["failing", "behind", "paused"];

export function streamCondition(stream: Stream): Condition {
  if (stream.status.startsWith("waiting: ")) {
    return { tone: "failing", label: "waiting", reason: stream.status.replace(/^waiting: /, "") };
  }
  switch (stream.status) {
    case "stopped":
      return { tone: "failing", label: "stopped", reason: "It has stopped, until it is rebuilt." };
    case "failing": {
      const inherited = "An input fails or may not be read, or it was made WITH NO DATA.";
      const reason = stream.error_rows ? `Its query fails on ${plural(stream.error_rows, "row")}.` : inherited;
      return { tone: "failing", label: "failing", reason, isInherited: stream.error_rows === 0 };
    }
    case "paused":
      return { tone: "paused", label: "paused", reason: `${plural(stream.queue_depth, "change")} waiting.` };
    case "waiting":
      return {
        tone: "paused",
        label: "waiting",
        reason: "An input is paused, or waits for a worker.",
        isInherited: true,
      };
  }
  if (stream.progress !== null) return { tone: "busy", label: `filling ${Math.floor(stream.progress * 100)}%` };
  const lag = stream.lag_seconds ?? 0;
  if (lag < BEHIND_SECONDS) return { tone: "good", label: stream.status };
  return {
    tone: "behind",
    label: `${duration(lag)} behind`,
    reason: `${plural(stream.queue_depth, "change")} waiting.`,
  };
}

export function subscriptionCondition({ status, lag }: Subscription): Condition {
  if (status.startsWith("error")) return { tone: "failing", label: "failing", reason: status.replace(/^error: /, "") };
  if (status === "disabled") return { tone: "paused", label: status };
  if (status === "connecting") return { tone: "behind", label: status };
  if (status !== "active") return { tone: "busy", label: status.split(":")[0]!, reason: status };
  if (lag !== null && lag >= BEHIND_COUNT) return { tone: "behind", label: `${compact(lag)} behind` };
  return { tone: "good", label: status };
}
