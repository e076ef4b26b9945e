// Making a stream from a file.

import { CircleCheck, FileUp } from "lucide-preact";
import { useState } from "preact/hooks";
import { SqlText } from "../../editor/sql-text";
import type { Dialect } from "../../file/source";
import { createStatement } from "../../file/target";
import { bytes, count, plural } from "../../format";
import { Meter } from "../../ui/figures";
import { Note, ProblemBox } from "../../ui/notes";
import { Columns } from "./columns";
import { DialectForm } from "./dialect-form";
import { choose, type Job, job } from "./job";

function Picker({ title }: { title: string }) {
  return (
    <label class="button picker">
      {title}
      <input
        type="file"
        onChange={({ currentTarget }) => {
          choose(currentTarget.files?.[0]);
          // The same file may be chosen again, once it has been mended.
          currentTarget.value = "";
        }}
      />
    </label>
  );
}

function Creation({ job, dialect, rows }: { job: Job; dialect: Dialect; rows: number }) {
  const { target } = job;
  const progress = job.progress.value;
  return (
    <section class="card padded">
      <fieldset class="bar" disabled={progress !== null}>
        <label class="choice">
          <span>Name of the stream</span>
          <input value={job.name.value} onInput={(event) => (job.name.value = event.currentTarget.value)} />
        </label>
        <label class="choice">
          <input
            type="checkbox"
            checked={job.isAppendOnly.value}
            onChange={(event) => (job.isAppendOnly.value = event.currentTarget.checked)}
          />
          <span>Its rows are never updated or deleted</span>
        </label>
      </fieldset>
      {target ? (
        <SqlText sql={createStatement(dialect, target)} />
      ) : (
        <Note>The stream and each column need a name, and each column a type that fits.</Note>
      )}
      {job.problem.value && <ProblemBox problem={job.problem.value} />}
      {progress && <Meter label="Loaded" share={progress.rows / rows} />}
      <div class="bar">
        {progress ? (
          <button onClick={() => job.cancel()}>Cancel</button>
        ) : (
          <button class="primary" disabled={!target} onClick={() => void job.load(target!)}>
            Create and load {plural(rows, "row")}
          </button>
        )}
        {progress && (
          <span class="muted">
            {count(progress.rows)} of {plural(rows, "row")}. {progress.isWaiting && "Waiting for the server…"}
          </span>
        )}
      </div>
    </section>
  );
}

function Chosen({ job }: { job: Job }) {
  const [survey, dialect, problem] = [job.survey.value, job.dialect.value, job.problem.value];
  const isLoading = job.progress.value !== null;
  if (job.loaded.value) {
    return (
      <div class="drop" role="status">
        <CircleCheck class="good" />
        <h2>
          Loaded {plural(survey!.rows, "row")} into {job.name.value}
        </h2>
        <div class="bar">
          <a class="button primary" href={job.loaded.value}>
            Open the stream
          </a>
          <Picker title="Load another file" />
        </div>
      </div>
    );
  }
  return (
    <>
      <fieldset class="card" disabled={isLoading}>
        <header class="bar">
          <h2>{job.file.name}</h2>
          <span class="muted">
            {bytes(job.file.size)} {survey && `· ${plural(survey.rows, "row")}`}
          </span>
          <span class="end">
            <Picker title="Choose another" />
          </span>
        </header>
        <DialectForm job={job} />
        {!survey && problem && <ProblemBox problem={problem} />}
        {!survey && !problem && <Meter label="Read" share={job.surveyed.value} />}
        {survey && dialect && <Columns {...{ job, survey, dialect }} />}
        {survey?.notes.map((note) => (
          <Note key={note}>{note}</Note>
        ))}
      </fieldset>
      {survey && dialect && <Creation job={job} dialect={dialect} rows={survey.rows} />}
    </>
  );
}

export function LoadPage() {
  const [isOver, setOver] = useState(false);
  return (
    <div
      class={`page loading ${isOver ? "over" : ""}`}
      onDragOver={(event) => {
        event.preventDefault();
        setOver(true);
      }}
      onDragLeave={() => setOver(false)}
      onDrop={(event) => {
        event.preventDefault();
        setOver(false);
        choose(event.dataTransfer?.files[0]);
      }}
    >
      <h1>Load a file</h1>
      {job.value ? (
        <Chosen key={job.value} job={job.value} />
      ) : (
        <div class="drop">
          <FileUp />
          <h2>Drop a CSV or JSON lines file here</h2>
          <p class="muted">You see its columns first. Nothing leaves this browser until you create the stream.</p>
          <Picker title="Choose a file" />
        </div>
      )}
    </div>
  );
}
