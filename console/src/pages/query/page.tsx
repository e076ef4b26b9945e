// The query page: an editor above its result.

import { History as Clock, Play, Square } from "lucide-preact";
import { useState } from "preact/hooks";
import { qualified } from "../../api/sql";
import { Editor, markOf } from "../../editor/editor";
import { SqlText } from "../../editor/sql-text";
import { ResultPanel } from "../../result/panel";
import type { Overview } from "../../shell/overview";
import { FirstSteps } from "../first-steps";
import { History } from "./history";
import { current, runText, text } from "./state";

const RUN_KEYS = /Mac|iP/.test(navigator.userAgent) ? "⌘ Enter" : "Ctrl Enter";

function placeOf(before: string): string {
  const lines = before.split("\n");
  return `Line ${lines.length}, column ${[...lines.at(-1)!].length + 1}`;
}

function Suggestions({ known }: { known: Overview }) {
  const small = known.streams.filter(({ kind, rows }) => kind === "derived" && rows < 10_000).slice(0, 3);
  const queries = [
    ...small.map((stream) => `SELECT * FROM ${qualified(stream)} EMIT CHANGES`),
    "SELECT name, status, rows, lag_seconds FROM freshet.streams",
  ];

  function run(sql: string) {
    text.value = sql;
    runText(known.user);
  }

  return (
    <div class="empty">
      <h2>End a query with EMIT CHANGES, and its result stays current</h2>
      <div class="picks">
        {queries.map((sql) => (
          <button key={sql} onClick={() => run(sql)}>
            <SqlText sql={sql} />
          </button>
        ))}
      </div>
    </div>
  );
}

export function QueryPage({ known }: { known: Overview }) {
  const [selected, setSelected] = useState<[number, number] | null>(null);
  const [showsHistory, setShowsHistory] = useState(false);
  const latest = current.value;
  const mark = latest && markOf(latest.run.summary.value?.problem, latest.run.sql, latest.start);
  const isActive = latest?.run.isActive ?? false;
  const isEmpty = known.streams.length + known.tables.length === 0;
  const run = (range: [number, number] | null) => runText(known.user, ...(range ?? []));

  return (
    <div class="page fills">
      <section class="card writing" aria-label="Query">
        <Editor
          text={text.value}
          mark={latest?.text === text.value ? mark : null}
          onChange={(typed) => (text.value = typed)}
          onSelect={setSelected}
          onRun={run}
        />
        <footer class="bar">
          <button class="primary" onClick={() => run(selected)}>
            <Play /> {selected ? "Run selection" : "Run"}
          </button>
          <button aria-disabled={!isActive} onClick={() => latest?.run.stop()}>
            <Square /> Stop
          </button>
          <kbd>{RUN_KEYS}</kbd>
          <button class="end" onClick={() => setShowsHistory(true)}>
            <Clock /> History
          </button>
        </footer>
      </section>
      {latest && (
        <ResultPanel
          key={latest.run.id}
          run={latest.run}
          name="result"
          firstTab={/\b(pg_state|stream_offset)\s*\(/i.test(latest.run.sql) ? "changes" : "table"}
          place={mark ? placeOf(latest.text.slice(0, mark.at)) : undefined}
        />
      )}
      {!latest && (isEmpty ? <FirstSteps /> : <Suggestions known={known} />)}
      {showsHistory && <History user={known.user} onClose={() => setShowsHistory(false)} />}
    </div>
  );
}
