// Asks the worker one question at a time, so that questions never pile up behind a busy one.

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { sleep } from "../api/http";

/** The latest answer of `ask`, which is called again when `key` has changed, though not within `pause` ms. */
export function useLatest<Value>(key: string, ask: () => Promise<Value>, pause = 0): Value | undefined {
  const [value, setValue] = useState<Value>();
  const next = useRef<typeof ask | null>(null);
  const isBusy = useRef(false);
  const latest = useRef(ask);
  latest.current = ask;

  useLayoutEffect(() => {
    async function work() {
      isBusy.current = true;
      try {
        while (next.current) {
          const question = next.current;
          next.current = null;
          setValue(await question());
          if (pause) await sleep(pause);
        }
      } finally {
        // In the same turn as the last look at `next`, or a question could fall between the two.
        isBusy.current = false;
      }
    }
    next.current = latest.current;
    if (!isBusy.current) void work();
  }, [key, pause]);
  return value;
}
