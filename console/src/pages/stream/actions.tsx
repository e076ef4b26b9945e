// Pausing, resuming, rebuilding and editing a derived stream.

import { Pause, Pencil, Play, RefreshCw } from "lucide-preact";
import { useState } from "preact/hooks";
import { qualified } from "../../api/sql";
import { Confirm } from "../../editor/confirm";
import type { Stream } from "../../shell/overview";
import { Choice } from "../../ui/controls";

export interface Definition {
  /** As SHOW CREATE gives it: perhaps followed by indexes and comments. */
  statements: string;
  query: string;
}

const HISTORY = [
  ["", "refuse"],
  [" WITH (keep_history = false)", "compute it from what is left"],
  [" WITH (keep_history = true)", "keep its rows"],
] as const;

/** The first statement whole, since a replacement must give the query's options again. */
function replacement({ statements, query }: Definition): string | null {
  const at = statements.indexOf(` AS ${query}`);
  return at < 0 ? null : `${statements.slice(0, at).replace(/^CREATE /, "CREATE OR REPLACE ")} AS\n${query}`;
}

interface Props {
  stream: Stream;
  definition?: Definition;
  onDone: () => void;
}

export function Actions({ stream, definition, onDone }: Props) {
  const [open, setOpen] = useState<"Pause" | "Resume" | "Rebuild" | "Edit" | null>(null);
  const [history, setHistory] = useState<string>("");
  const [edited, setEdited] = useState("");
  const alter = `ALTER STREAM ${qualified(stream)}`;
  const editable = definition && replacement(definition);
  const toggle = stream.status === "paused" ? "Resume" : "Pause";

  function close() {
    setOpen(null);
    setHistory("");
    onDone();
  }

  function edit(sql: string) {
    setEdited(sql);
    setOpen("Edit");
  }

  const common = { title: `${open} ${stream.name}`, action: open ?? "", onClose: close };
  return (
    <>
      <button onClick={() => setOpen(toggle)}>
        {toggle === "Pause" ? <Pause /> : <Play />} {toggle}
      </button>
      <button onClick={() => setOpen("Rebuild")}>
        <RefreshCw /> Rebuild
      </button>
      <button disabled={!editable} onClick={() => edit(editable!)}>
        <Pencil /> Edit query
      </button>
      {open === "Pause" && (
        <Confirm {...common} sql={`${alter} PAUSE`}>
          <p>
            Until it is resumed, neither it nor what derives from it can be read. Its inputs' changes are kept for it.
          </p>
        </Confirm>
      )}
      {open === "Resume" && (
        <Confirm {...common} sql={`${alter} RESUME`}>
          <p>It catches up with the changes that it has missed.</p>
        </Confirm>
      )}
      {open === "Rebuild" && (
        <Confirm {...common} sql={`${alter} REBUILD${history}`}>
          <p>Its query is computed again, late rows included, and its readers get the difference.</p>
          <Choice<string> label="If rows have been forgotten" value={history} options={HISTORY} onChange={setHistory} />
        </Confirm>
      )}
      {open === "Edit" && (
        <Confirm {...common} action="Replace" sql={edited} onEdit={setEdited}>
          <p>
            This statement runs as you leave it. The old query serves until the new one is filled. Columns keep their
            names and types, and new ones go last.
          </p>
        </Confirm>
      )}
    </>
  );
}
