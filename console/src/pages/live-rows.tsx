// A stream's rows as they change, by a push query that asks for little however large the stream is.

import { useSignal } from "@preact/signals";
import type { ComponentChildren } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { qualified, select } from "../api/sql";
import { count } from "../format";
import { ResultPanel, type Tab } from "../result/panel";
import { Run } from "../result/run";
import { caller } from "../shell/login";
import type { Relation, Stream } from "../shell/overview";

export const MOST_ROWS_FOLLOWED = 10_000;
const REPLAYED = 1000;
const RETRY_MS = 5000;

/** Where to start following, and what that leaves out. */
async function startOf(relation: Relation, stream: Stream | undefined, signal: AbortSignal) {
  const counting = `SELECT count(*) FROM (SELECT 1 FROM ${qualified(relation)} LIMIT ${MOST_ROWS_FOLLOWED + 1}) r`;
  const rows = stream?.rows ?? (await select<{ count: number }>(caller.peek(), counting, signal))[0]!.count;
  if (rows <= MOST_ROWS_FOLLOWED) return { clause: "" };
  const reason = `It has more than ${count(MOST_ROWS_FOLLOWED)} rows, so these are only those of`;
  // The margin keeps retention from overtaking the offset before the query starts.
  if (stream && stream.next_offset - stream.first_offset > 5 * REPLAYED) {
    return { clause: ` FROM OFFSET ${stream.next_offset - REPLAYED}`, note: `${reason} its latest changes.` };
  }
  return { clause: " FROM NOW", note: `${reason} its changes from now on.` };
}

/** A browser has six connections to a host for all its tabs, so a hidden tab gives up the one that this takes. */
function useIsVisible() {
  const isVisible = useSignal(!document.hidden);
  useEffect(() => {
    const update = () => (isVisible.value = !document.hidden);
    document.addEventListener("visibilitychange", update);
    return () => document.removeEventListener("visibilitychange", update);
  }, [isVisible]);
  return isVisible.value;
}

interface Props {
  relation: Relation;
  /** A table has none. */
  stream?: Stream;
  heading: ComponentChildren;
  firstTab?: Tab;
  /** The query starts again when this changes. */
  generation?: number;
}

export function LiveRows({ relation, stream, heading, firstTab, generation }: Props) {
  const [following, setFollowing] = useState<{ run: Run; note?: string } | null>(null);
  const [attempt, setAttempt] = useState(0);
  const latest = useRef({ relation, stream });
  latest.current = { relation, stream };
  const isVisible = useIsVisible();
  const name = qualified(relation);

  useEffect(() => {
    if (!isVisible) return;
    const stop = new AbortController();
    let run: Run | undefined;
    void startOf(latest.current.relation, latest.current.stream, stop.signal)
      .catch(() => ({ clause: " FROM NOW", note: "These are only the rows of its changes from now on." }))
      .then(({ clause, note }) => {
        if (stop.signal.aborted) return;
        run = new Run(caller.peek(), `SELECT * FROM ${name} EMIT CHANGES${clause}`);
        setFollowing({ run, note });
      });
    return () => {
      stop.abort();
      run?.close();
    };
  }, [name, stream?.status, isVisible, attempt, generation]);

  const hasEnded = following !== null && !following.run.isActive;
  useEffect(() => {
    if (!hasEnded) return;
    const timer = setTimeout(() => setAttempt((last) => last + 1), RETRY_MS);
    return () => clearTimeout(timer);
  }, [hasEnded, following]);

  if (!following) return <section class="result card" />;
  return <ResultPanel key={following.run.id} name={relation.name} {...following} {...{ heading, firstTab }} />;
}
