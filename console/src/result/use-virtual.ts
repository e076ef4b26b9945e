// Which rows of a long list are in sight: TanStack Virtual, bound to Preact.

import {
  elementScroll,
  observeElementOffset,
  observeElementRect,
  type Rect,
  Virtualizer,
} from "@tanstack/virtual-core";
import { useLayoutEffect, useState } from "preact/hooks";

export function useVirtual(scroller: { current: HTMLElement | null }, count: number, size: number, header: number) {
  const [, redraw] = useState({});
  const [options] = useState(() => ({
    getScrollElement: () => scroller.current,
    estimateSize: () => size,
    onChange: () => redraw({}),
    scrollToFn: elementScroll,
    // The virtualizer itself reports a new size only if other rows come into sight.
    observeElementRect: (own: Virtualizer<HTMLElement, HTMLElement>, report: (rect: Rect) => void) =>
      observeElementRect(own, (rect) => {
        report(rect);
        redraw({});
      }),
    observeElementOffset,
    paddingStart: header,

    overscan: 12,
  }));
  const [virtualizer] = useState(() => new Virtualizer<HTMLElement, HTMLElement>({ ...options, count }));
  virtualizer.setOptions({ ...options, count });
  useLayoutEffect(() => virtualizer._didMount(), [virtualizer]);
  useLayoutEffect(() => virtualizer._willUpdate());
  return virtualizer;
}
