// A file as pieces of text, so that one larger than memory can be read.

import { Failure } from "../api/http";
import { count } from "../format";

const PIECE_BYTES = 1 << 20;

/** Far longer than any real row, and well under the server's limit on a request. */
const MOST_ROW_CHARACTERS = 8_000_000;

export function refuse(message: string, hint?: string): never {
  throw new Failure({ message, hint });
}

/** For what is left over from one piece to the next. */
export function checkLength(rest: string, line: number) {
  if (rest.length > MOST_ROW_CHARACTERS) {
    refuse(`the row on line ${count(line)} is longer than 8 MB`, "A quote may have been left open there.");
  }
}

/** By its byte-order mark. Nothing else tells an encoding for certain. */
export async function encodingOf(file: Blob): Promise<string> {
  const [first, second] = new Uint8Array(await file.slice(0, 2).arrayBuffer());
  if (first === 0xff && second === 0xfe) return "utf-16le";
  return first === 0xfe && second === 0xff ? "utf-16be" : "utf-8";
}

/** Every line ending becomes "\n", and the last piece ends with one. */
export async function* pieces(file: Blob, encoding: string): AsyncGenerator<{ text: string; share: number }> {
  const decoder = new TextDecoder(encoding, { fatal: true });
  let held = "";
  for (let start = 0; start < file.size; start += PIECE_BYTES) {
    const isLast = start + PIECE_BYTES >= file.size;
    const bytes = await file.slice(start, start + PIECE_BYTES).arrayBuffer();
    let text = held;
    try {
      text += decoder.decode(bytes, { stream: !isLast });
    } catch {
      refuse(
        `the file is not text in ${encoding.toUpperCase()}`,
        "Choose its encoding: Excel on Windows mostly saves Windows-1252. A workbook or an archive must first be saved as CSV.",
      );
    }
    if (text.includes("\0")) {
      refuse("the file has zero bytes", "If it is in UTF-16, choose that encoding. Otherwise it is not a text file.");
    }
    // The next piece may start with the rest of this line ending.
    held = isLast ? "" : (/\r\r?$/.exec(text.slice(-2))?.[0] ?? "");
    // A mark comes again where two files have been joined.
    text = text
      .slice(0, text.length - held.length)
      .replace(/\r\r?\n|\r/g, "\n")
      .replaceAll("\n\ufeff", "\n");
    if (isLast && !text.endsWith("\n")) text += "\n";
    yield { text, share: Math.min(1, (start + PIECE_BYTES) / file.size) };
  }
}
