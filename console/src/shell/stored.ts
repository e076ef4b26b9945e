// What the browser keeps between visits. It may refuse to, and the console works without.

type Place = "localStorage" | "sessionStorage";

export function recall(place: Place, key: string): unknown {
  try {
    return JSON.parse(window[place].getItem(`freshet.${key}`) ?? "null");
  } catch {
    return null;
  }
}

export function keep(place: Place, key: string, value: unknown) {
  try {
    window[place].setItem(`freshet.${key}`, JSON.stringify(value));
  } catch {
    // Storage is full or turned off.
  }
}
