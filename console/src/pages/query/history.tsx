// The statements that this user has run in this browser.

import { useState } from "preact/hooks";
import { SqlText } from "../../editor/sql-text";
import { shorten } from "../../format";
import { Dialog } from "../../ui/dialog";
import { historyOf, setHistory, text } from "./state";

export function History({ user, onClose }: { user: string; onClose: () => void }) {
  const [wanted, setWanted] = useState("");
  const entries = historyOf(user).filter((sql) => sql.toLowerCase().includes(wanted.toLowerCase()));

  function pick(sql: string) {
    onClose();
    text.value = sql;
  }

  function forget() {
    setHistory(user, []);
    onClose();
  }

  return (
    <Dialog title="History" onClose={onClose}>
      <input
        aria-label="Search the history"
        placeholder="Search"
        autofocus
        onInput={(event) => setWanted(event.currentTarget.value)}
      />
      <div class="picks">
        {entries.map((sql) => (
          <button key={sql} onClick={() => pick(sql)}>
            <SqlText sql={shorten(sql, 400)} />
          </button>
        ))}
        {entries.length === 0 && <p class="muted">No statements.</p>}
      </div>
      <footer class="bar">
        <span class="muted">Kept in this browser, except for those that may hold a password.</span>
        <button class="end" onClick={forget}>
          Forget all
        </button>
      </footer>
    </Dialog>
  );
}
