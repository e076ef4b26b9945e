// A pull query's answer, kept as the bytes that came. The server sends at most 64 MB, which bounds it.

import { BACKSLASH, closes, opens, QUOTE } from "../api/json";
import { type Column, kindOfType, type Row, type Rows } from "./rows";

/** In {"columns": [{...}], "rows": [[...]]} both a column and a row open at this depth. */
const DEPTH = 2;
const BRACKET = 0x5b;

const decoder = new TextDecoder();

function scan(bytes: Uint8Array, found: (start: number, end: number) => void) {
  let depth = 0;
  let start = 0;
  for (let at = 0; at < bytes.length; at++) {
    const code = bytes[at]!;
    if (code === QUOTE) {
      for (at++; at < bytes.length && bytes[at] !== QUOTE; at++) {
        if (bytes[at] === BACKSLASH) at++;
      }
    } else if (opens(code)) {
      if (depth++ === DEPTH) start = at;
    } else if (closes(code) && --depth === DEPTH) {
      found(start, at + 1);
    }
  }
}

export class Answer implements Rows {
  readonly columns: Column[] = [];
  length = 0;
  /** Where each row starts, and where another would. One comma lies between two. */
  private readonly starts: Uint32Array;

  constructor(private readonly bytes: Uint8Array) {
    scan(bytes, (start, end) => {
      if (bytes[start] === BRACKET) {
        this.length++;
      } else {
        const column = JSON.parse(decoder.decode(bytes.subarray(start, end))) as { name: string; type: string };
        this.columns.push({ ...column, kind: kindOfType(column.type) });
      }
    });
    this.starts = new Uint32Array(this.length + 1);
    let row = 0;
    scan(bytes, (start, end) => {
      if (bytes[start] !== BRACKET) return;
      this.starts[row++] = start;
      this.starts[row] = end + 1;
    });
  }

  at(index: number): Row | undefined {
    if (index >= this.length) return undefined;
    return { json: decoder.decode(this.bytes.subarray(this.starts[index], this.starts[index + 1]! - 1)) };
  }
}
