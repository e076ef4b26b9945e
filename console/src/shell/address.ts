// The page's address, as in #/stream/public/orders?db=shop. Any site may link here, so it only says what to look at.

import { computed, signal } from "@preact/signals";

export const DEFAULT_DATABASE = "postgres";

function decode(part: string): string {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

function read() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").filter(Boolean).map(decode), options: new URLSearchParams(query.join("?")) };
}

export const address = signal(read());
addEventListener("hashchange", () => (address.value = read()));

export const database = computed(() => address.value.options.get("db") || DEFAULT_DATABASE);

export function link(path: string[], options: Record<string, string> = {}): string {
  const { db, ...others } = { db: database.value, ...options };
  const given = Object.entries({ db: db === DEFAULT_DATABASE ? "" : db, ...others }).filter(([, value]) => value);
  const query = new URLSearchParams(given).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${query && `?${query}`}`;
}

export const option = (name: string) => address.value.options.get(name) ?? "";

/** Changes the address with no step for the Back button. */
export function setOptions(changed: Record<string, string>) {
  const { path, options } = address.value;
  history.replaceState(null, "", link(path, { ...Object.fromEntries(options), ...changed }));
  address.value = read();
}
