// One file on its way to being a stream. It outlasts a visit to another page.

import { signal } from "@preact/signals";
import { proxy, type Remote, wrap } from "comlink";
import { LOST, type Problem } from "../../api/http";
import { nameFrom } from "../../file/names";
import type { Dialect } from "../../file/source";
import type { Survey } from "../../file/survey";
import type { Target } from "../../file/target";
import type { Progress } from "../../file/upload";
import type { Reader } from "../../file/worker";
import { link } from "../../shell/address";
import { caller } from "../../shell/login";

/** What the user has made of a proposed column. */
export interface Edit {
  name?: string;
  reading?: string;
}

export class Job {
  readonly chosen = signal<Partial<Dialect>>({});
  readonly dialect = signal<Dialect | null>(null);
  readonly survey = signal<Survey | null>(null);
  readonly surveyed = signal(0);
  readonly name = signal("");
  readonly isAppendOnly = signal(true);
  readonly edits = signal<Record<number, Edit>>({});
  readonly progress = signal<Progress | null>(null);
  readonly problem = signal<Problem | null>(null);
  /** The address of the stream, once it is whole. */
  readonly loaded = signal<string | null>(null);

  private worker?: Worker;
  private reader!: Remote<Reader>;

  constructor(readonly file: File) {
    this.name.value = nameFrom(file.name.replace(/\.[^.]*$/, "")) || "loaded";
    void this.read({});
  }

  /** Reads the file afresh, with some more of its dialect given. */
  async read(more: Partial<Dialect>) {
    this.close();
    this.worker = new Worker("file-worker.js");
    this.worker.onerror = (event) => (this.problem.value = event.message ? { message: event.message } : LOST);
    this.reader = wrap<Reader>(this.worker);
    this.chosen.value = { ...this.chosen.value, ...more };
    this.survey.value = this.problem.value = null;
    this.surveyed.value = 0;
    this.edits.value = {};

    const dialect = await this.reader.proposeDialect(this.file, this.chosen.value);
    if (dialect.problem) {
      this.problem.value = dialect.problem;
      return;
    }
    this.dialect.value = dialect.value;
    const onProgress = proxy((share: number) => void (this.surveyed.value = share));
    const { value = null, problem = null } = await this.reader.survey(this.file, dialect.value, onProgress);
    this.survey.value = value;
    this.problem.value = problem;
  }

  edit(index: number, edit: Edit) {
    this.edits.value = { ...this.edits.value, [index]: { ...this.edits.value[index], ...edit } };
  }

  /** Null until each column has a name, and a reading that fits all its values. */
  get target(): Target | null {
    const columns: Target["columns"] = [];
    for (const { index, misfits, ...column } of this.survey.value?.columns ?? []) {
      const { name = column.name, reading = column.proposed } = this.edits.value[index] ?? {};
      if (!name || !reading || misfits[reading]) return null;
      columns.push({ index, name, reading });
    }
    return this.name.value ? { name: this.name.value, isAppendOnly: this.isAppendOnly.value, columns } : null;
  }

  async load(target: Target) {
    const who = caller.value;
    const warn = (event: Event) => event.preventDefault();
    addEventListener("beforeunload", warn);
    this.problem.value = null;
    this.progress.value = { rows: 0, isWaiting: false };
    const { value: schema, problem } = await this.reader.upload(
      { caller: who, file: this.file, dialect: this.dialect.value!, target, rows: this.survey.value!.rows },
      // Progress comes by another channel than the outcome, and may come after it.
      proxy((progress: Progress) => void (this.progress.value &&= progress)),
    );
    removeEventListener("beforeunload", warn);
    this.progress.value = null;
    if (problem) this.problem.value = problem;
    else this.loaded.value = link(["stream", schema, target.name], { db: who.database });
  }

  cancel() {
    void this.reader.cancel();
  }

  close() {
    this.worker?.terminate();
  }
}

export const job = signal<Job | null>(null);

export function choose(file: File | undefined) {
  if (!file || job.value?.progress.value) return;
  job.value?.close();
  job.value = new Job(file);
}
