// What a reader of a file gives, whatever the file's format.

/** How a file is written. Each part is proposed, and the user may change it. */
export interface Dialect {
  format: "csv" | "jsonl";
  encoding: string;
  delimiter: string;
  /** The line on which the table starts. */
  firstLine: number;
  hasHeader: boolean;
  /** What stands for NULL, as well as nothing. */
  missing: string;
}

export interface FileRow {
  line: number;
  /** By the index of their column. From JSON lines, each is still JSON. */
  values: (string | null | undefined)[];
}

export interface Source {
  /** As the file has them. JSON lines may add more on any line. */
  names: string[];
  /** What was passed over or is in doubt. It is complete once the batches have ended. */
  notes: string[];
  batches: AsyncGenerator<{ rows: FileRow[]; share: number }>;
}
