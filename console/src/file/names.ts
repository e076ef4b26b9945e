// Names for a stream and its columns, from those of a file and its headers.

/** A name has at most 63 bytes, and a suffix may be needed to tell two apart. */
const NAME_BYTES = 57;
const SYSTEM_COLUMNS = ["xmin", "xmax", "cmin", "cmax", "ctid", "tableoid"];

/** A name that mostly needs no quotes in SQL. */
export function nameFrom(text: string): string {
  const name = text
    .normalize("NFC")
    .replace(/(\p{Ll})(\p{Lu})/gu, "$1_$2")
    .toLowerCase()
    .replace(/[^\p{L}\p{M}\p{N}]+/gu, "_")
    .replace(/^_|_$/g, "")
    .replace(/^\d/, "_$&");
  return name.slice(0, new TextEncoder().encodeInto(name, new Uint8Array(NAME_BYTES)).read);
}

export function distinctNames(headers: string[]): string[] {
  const wanted = headers.map((header, at) => nameFrom(header) || `column_${at + 1}`);
  const taken = new Set(SYSTEM_COLUMNS);
  return wanted.map((base) => {
    let name = base;
    for (let copy = 2; taken.has(name) || (name !== base && wanted.includes(name)); copy++) name = `${base}_${copy}`;
    taken.add(name);
    return name;
  });
}
