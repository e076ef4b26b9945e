// The one way in which a button changes something: it shows the SQL, and runs that when told to.

import type { ComponentChildren } from "preact";
import { useEffect, useState } from "preact/hooks";
import { lost, noticesOf, type Problem, problemOf } from "../api/http";
import { send } from "../api/sql";
import { caller } from "../shell/login";
import { Dialog } from "../ui/dialog";
import { Note, ProblemBox } from "../ui/notes";
import { Editor, markOf } from "./editor";
import { SqlText } from "./sql-text";

interface Props {
  title: string;
  action: string;
  sql: string;
  /** With this, the SQL can be edited. */
  onEdit?: (sql: string) => void;
  /** What to say of an answer that is not an error, if it needs saying. */
  remark?: (rows: unknown[][]) => string;
  onClose: () => void;
  children: ComponentChildren;
}

export function Confirm({ title, action, sql, onEdit, remark, onClose, children }: Props) {
  const [stop] = useState(() => new AbortController());
  const [isRunning, setRunning] = useState(false);
  const [failed, setFailed] = useState<{ problem: Problem; sql: string } | null>(null);
  const [notice, setNotice] = useState("");
  useEffect(() => () => stop.abort(), [stop]);

  async function run() {
    if (isRunning || notice) return;
    setRunning(true);
    setFailed(null);
    try {
      const response = await send(caller.value, sql, stop.signal);
      const { rows } = (await response.json().catch(lost)) as { rows: unknown[][] };
      const said = remark?.(rows) || noticesOf(response);
      if (said) setNotice(said);
      else onClose();
    } catch (error) {
      setFailed({ problem: problemOf(error), sql });
    }
    setRunning(false);
  }

  const mark = failed?.sql === sql ? markOf(failed.problem, sql) : null;
  return (
    <Dialog title={title} onClose={onClose}>
      {children}
      {onEdit ? <Editor text={sql} mark={mark} onChange={onEdit} onRun={() => void run()} /> : <SqlText sql={sql} />}
      {failed && <ProblemBox problem={failed.problem} />}
      {notice && <Note>{notice}</Note>}
      <footer class="bar">
        {isRunning && <span class="muted">Running. Closing this cancels it.</span>}
        <button class="end" onClick={onClose}>
          {notice ? "Done" : "Back"}
        </button>
        {!notice && (
          <button class="primary" aria-disabled={isRunning} onClick={() => void run()}>
            {action}
          </button>
        )}
      </footer>
    </Dialog>
  );
}
