// What to do first, in a database that has nothing yet.

import { Play, Upload } from "lucide-preact";
import { SqlText } from "../editor/sql-text";
import { link } from "../shell/address";
import { openInEditor } from "./query/state";

const EXAMPLE = `CREATE STREAM orders (shop text, amount numeric) APPEND ONLY;
CREATE STREAM totals AS
  SELECT shop, sum(amount) AS total FROM orders GROUP BY shop;
INSERT INTO orders VALUES ('north', 5), ('south', 7), ('north', 2);`;

export function FirstSteps() {
  return (
    <div class="first-steps">
      <h1>There are no streams yet</h1>
      <p class="muted">A stream holds rows as a table does. One that is made from a query keeps itself current.</p>
      <div>
        <section class="card">
          <h2>Start with SQL</h2>
          <SqlText sql={EXAMPLE} />
          <button class="primary" onClick={() => openInEditor(EXAMPLE)}>
            <Play /> Open in the editor
          </button>
        </section>
        <section class="card">
          <h2>Start with your data</h2>
          <p>Make a stream from a CSV or JSON lines file. Its columns and their types are proposed for you.</p>
          <a class="button" href={link(["load"])}>
            <Upload /> Choose a file
          </a>
        </section>
      </div>
      <p class="muted">
        To watch data that moves by itself, start the server with <code>--demo</code>.
      </p>
    </div>
  );
}
