// The thread that reads a file, so that a large one leaves the page responsive.

import { expose } from "comlink";
import { type Caller, type Problem, problemOf } from "../api/http";
import type { Dialect } from "./source";
import { proposeDialect, survey } from "./survey";
import type { Target } from "./target";
import { type Progress, Upload } from "./upload";

export type Outcome<Value> = { value: Value; problem?: undefined } | { value?: undefined; problem: Problem };

/** An exception would lose its hint on the way to the page. */
const outcome = <Value>(work: Promise<Value>): Promise<Outcome<Value>> =>
  work.then(
    (value) => ({ value }),
    (error: unknown) => ({ problem: problemOf(error) }),
  );

let upload: Upload | undefined;

const reader = {
  proposeDialect: (file: File, chosen: Partial<Dialect>) => outcome(proposeDialect(file, chosen)),

  survey: (file: File, dialect: Dialect, onProgress: (share: number) => void) =>
    outcome(survey(file, dialect, onProgress)),

  upload(
    job: { caller: Caller; file: File; dialect: Dialect; target: Target; rows: number },
    onProgress: (progress: Progress) => void,
  ) {
    upload = new Upload(job.caller, job.dialect, job.target, onProgress);
    return outcome(upload.run(job.file, job.rows));
  },

  cancel: () => upload?.cancel(),
};

export type Reader = typeof reader;

expose(reader);
