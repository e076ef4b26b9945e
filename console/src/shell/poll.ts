// Asking the server again and again: one request at a time, and none while the tab is hidden.

import { useEffect, useState } from "preact/hooks";
import { isLost, type Problem, problemOf, sleep } from "../api/http";
import { select } from "../api/sql";
import { caller } from "./login";

/** Runs `step` until the returned function is called. `step` handles its own errors. */
export function repeat(milliseconds: number, step: (signal: AbortSignal) => Promise<void>): () => void {
  const stop = new AbortController();
  void (async () => {
    await step(stop.signal);
    while (!stop.signal.aborted) {
      await sleep(milliseconds);
      if (!document.hidden && !stop.signal.aborted) await step(stop.signal);
    }
  })();
  return () => stop.abort();
}

/** The latest answer to a query, or nothing while that is null. The last rows outlast a lost connection. */
export function usePoll<Row>(query: string | null, milliseconds: number, ...params: string[]) {
  const [answer, setAnswer] = useState<{ rows?: Row[]; problem?: Problem }>({});
  const who = caller.value;
  const given = JSON.stringify(params);
  useEffect(() => {
    setAnswer({});
    if (query === null) return;
    return repeat(milliseconds, async (signal) => {
      try {
        setAnswer({ rows: await select<Row>(who, query, signal, JSON.parse(given) as string[]) });
      } catch (error) {
        const problem = problemOf(error);
        if (!signal.aborted && !isLost(problem)) setAnswer({ problem });
      }
    });
  }, [who, query, milliseconds, given]);
  return answer;
}
