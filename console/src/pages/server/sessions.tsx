// The server's sessions, and cancelling what one of them is running.

import { useState } from "preact/hooks";
import { Confirm } from "../../editor/confirm";
import { SqlText } from "../../editor/sql-text";
import { count, duration, shorten } from "../../format";
import { usePoll } from "../../shell/poll";
import { Badge, Note, ProblemBox } from "../../ui/notes";
import { type Column, Table } from "../../ui/table";

interface Session {
  pid: number;
  usename: string | null;
  datname: string | null;
  client: string | null;
  state: string | null;
  wait_event: string | null;
  seconds: number | null;
  query: string | null;
  total: number;
}

const MOST_LISTED = 200;

// Each HTTP request is a session, the console's own too, so one is listed only once it has lasted a second.
const SESSIONS = `SELECT pid, usename, datname, state, wait_event, left(query, 2000) AS query, count(*) OVER () AS total,
    coalesce(nullif(concat_ws(' ', application_name, client_addr), ''), backend_type) AS client,
    date_part('epoch', now() - CASE state WHEN 'active' THEN query_start ELSE state_change END) AS seconds
  FROM pg_catalog.pg_stat_activity
  WHERE pid <> pg_backend_pid() AND (application_name = 'http' AND backend_start > now() - INTERVAL '1 second') IS NOT TRUE
  ORDER BY state IS NOT DISTINCT FROM 'idle', pid LIMIT ${MOST_LISTED}`;

export function Sessions() {
  const { rows = [], problem } = usePoll<Session>(SESSIONS, 1000);
  const [chosen, setChosen] = useState<Session | null>(null);
  const total = rows[0]?.total ?? 0;

  const columns: Column<Session>[] = [
    { title: "Pid", class: "number", cell: ({ pid }) => pid },
    { title: "User", cell: ({ usename }) => usename },
    { title: "Database", cell: ({ datname }) => datname },
    { title: "Client", cell: ({ client }) => client },
    {
      title: "State",
      cell: ({ state }) => (state === "active" ? <Badge condition={{ tone: "good", label: state }} /> : state),
    },
    { title: "For", class: "number", cell: ({ seconds }) => seconds !== null && duration(seconds) },
    { title: "Waits for", cell: ({ wait_event }) => wait_event },
    { title: "Statement", class: "code", cell: ({ query }) => shorten(query?.replace(/\s+/g, " ") ?? "", 160) },
    {
      title: "Action",
      cell: (session) =>
        session.state === "active" && (
          <button aria-label={`Cancel session ${session.pid}`} onClick={() => setChosen(session)}>
            Cancel
          </button>
        ),
    },
  ];

  return (
    <section class="card">
      <h2>Sessions</h2>
      {problem && <ProblemBox problem={problem} />}
      {rows.length > 0 && <Table label="Sessions" columns={columns} rows={rows} keyOf={({ pid }) => pid} />}
      {rows.length === 0 && !problem && <p class="muted">There are none, apart from brief HTTP requests.</p>}
      {total > rows.length && (
        <Note>
          These are {MOST_LISTED} of {count(total)}, idle ones last. All are in pg_stat_activity.
        </Note>
      )}
      {chosen && (
        <Confirm
          title={`Cancel the statement of session ${chosen.pid}`}
          action="Cancel it"
          sql={`SELECT pg_cancel_backend(${chosen.pid})`}
          remark={(answer) => (answer[0]?.[0] ? "" : "That session has already ended.")}
          onClose={() => setChosen(null)}
        >
          <p>The session stays, and its client gets an error. It was running:</p>
          <SqlText sql={chosen.query ?? ""} />
          <p>This cancels whatever it is running now:</p>
        </Confirm>
      )}
    </section>
  );
}
