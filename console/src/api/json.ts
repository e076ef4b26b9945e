// Cuts valid JSON into the text of its parts. JSON.parse would round a bigint and reorder keys such as "2".

export const QUOTE = 0x22;
export const BACKSLASH = 0x5c;
const COMMA = 0x2c;
const COLON = 0x3a;

export const opens = (code: number) => code === 0x5b || code === 0x7b;
export const closes = (code: number) => code === 0x5d || code === 0x7d;

/** The elements of an array, or the keys and values of an object by turns, each still as JSON. */
export function parts(json: string): string[] {
  const found: string[] = [];
  let depth = 0;
  let start = 0;
  for (let at = 0; at < json.length; at++) {
    const code = json.charCodeAt(at);
    if (code === QUOTE) {
      for (at++; at < json.length && json.charCodeAt(at) !== QUOTE; at++) {
        if (json.charCodeAt(at) === BACKSLASH) at++;
      }
    } else if (opens(code)) {
      if (depth++ === 0) start = at + 1;
    } else if (closes(code) ? --depth === 0 : depth === 1 && (code === COMMA || code === COLON)) {
      const part = json.slice(start, at).trim();
      if (part) found.push(part);
      start = at + 1;
    }
  }
  return found;
}

export const isString = (json: string) => json.charCodeAt(0) === QUOTE;

export const isNumber = (json: string) => /^-?\d/.test(json);

/** A string's content, or any other value as it was written. */
export function textOf(json: string): string {
  if (!isString(json)) return json;
  return json.includes("\\") ? (JSON.parse(json) as string) : json.slice(1, -1);
}
