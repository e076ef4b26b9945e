// Asks the worker one question at a time, so that questions never pile up behind a busy one.

import { useEffect, useRef, useState } from "preact/hooks";
import { sleep } from "../api/http";

/** The latest answer of `ask`, which is called again when `key` has changed, though not within `pause` ms. */
export function useLatest<Value>(key: string, ask: () => Promise<Value>, pause = 0): Value | undefined {
  const [value, setValue] = useState<Value>();
  const next = useRef<typeof ask | null>(null);
  const isBusy = useRef(false);
  const latest = useRef(ask);
  latest.current = ask;

  useEffect(() => {
    next.current = latest.current;
    if (isBusy.current) return;
    isBusy.current = true;
    void (async () => {
      while (next.current) {
        const question = next.current;
        next.current = null;
        setValue(await question());
        if (pause) await sleep(pause);
      }
    })().finally(() => (isBusy.current = false));
  }, [key, pause]);
  return value;
}
