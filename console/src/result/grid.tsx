// A result's rows. Only those in sight are fetched from the worker and drawn.

import { ArrowDown, ArrowUp, ChevronLeft, ChevronRight } from "lucide-preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { count } from "../format";
import { Dialog } from "../ui/dialog";
import type { Column } from "./rows";
import type { Run } from "./run";
import { useLatest } from "./use-latest";
import { useVirtual } from "./use-virtual";
import type { Summary, View } from "./worker";

const ROW_PX = 28;
const HEADER_PX = 34;

/** Browsers limit an element's height, some to under 10 million pixels. */
const PAGE_ROWS = 100_000;
const MOST_COLUMNS = 200;
const WIDEST_CHARACTERS = 60;

interface Props {
  run: Run;
  summary: Summary;
  view: View;
  /** With this, a column's name sorts by it. */
  onOrder?: (order: View["order"]) => void;
}

function Heading({ column, at, view, onOrder }: { column: Column; at: number } & Pick<Props, "view" | "onOrder">) {
  const own = view.order?.column === at ? view.order : undefined;
  const next = own?.isDescending ? undefined : { column: at, isDescending: own !== undefined };
  return (
    <div
      role="columnheader"
      class={column.kind}
      title={column.type}
      aria-sort={own && (own.isDescending ? "descending" : "ascending")}
    >
      {onOrder ? (
        <button title="Sort" onClick={() => onOrder(next)}>
          {column.name}
          {own && (own.isDescending ? <ArrowDown /> : <ArrowUp />)}
        </button>
      ) : (
        column.name
      )}
    </div>
  );
}

export function Grid({ run, summary, view, onOrder }: Props) {
  const { columns: all, length, skipped } = summary.views[view.of];
  const columns = all.slice(0, MOST_COLUMNS);
  const scroller = useRef<HTMLDivElement>(null);
  const [page, setPage] = useState(0);
  const [cursor, setCursor] = useState<number | null>(null);
  const [opened, setOpened] = useState<(string | null)[] | null>(null);

  const first = page * PAGE_ROWS;
  const onPage = Math.min(PAGE_ROWS, length - first);
  const virtualizer = useVirtual(scroller, onPage, ROW_PX, HEADER_PX);
  const items = virtualizer.getVirtualItems();

  // Like a terminal, a live result follows its end until the user scrolls away.
  const isAtEnd = useRef(true);
  const follows = summary.isPush && !view.order;
  const isFollowing = follows && isAtEnd.current;
  const from = first + (isFollowing ? Math.max(0, onPage - items.length - 12) : (items[0]?.index ?? 0));
  const to = first + (isFollowing ? onPage : (items.at(-1)?.index ?? 0) + 1);

  // While live it asks on each summary, since a new value's mark fades with no change to the rows.
  const moment = summary.phase === "live" ? summary.seconds : summary.version;
  const drawn = useLatest(JSON.stringify([view, from, to, moment]), async () => ({
    ...{ from, onPage, skipped },
    rows: await run.holder.draw(view, from, to),
  }));

  // A live height goes with the rows that are drawn, so that the end is never blank.
  const height = HEADER_PX + (summary.isPush && drawn ? drawn.onPage : onPage) * ROW_PX;
  const room = virtualizer.scrollRect?.height;
  useLayoutEffect(() => {
    if (follows && isAtEnd.current) scroller.current!.scrollTop = height;
  }, [follows, height, room]);
  useLayoutEffect(() => {
    if (view.order) scroller.current!.scrollTop = 0;
  }, [view.order]);
  useLayoutEffect(() => {
    if (cursor === null) return;
    const element = scroller.current!;
    const top = (cursor % PAGE_ROWS) * ROW_PX;
    element.scrollTop = Math.min(top, Math.max(element.scrollTop, top + HEADER_PX + ROW_PX - element.clientHeight));
  }, [cursor]);

  // Columns only widen, so that they stand still while values change.
  const widths = useRef<number[]>([]);
  widths.current = columns.map(({ name }, at) => {
    const lengths = drawn?.rows.map(({ cells }) => (cells[at]?.text ?? "NULL").length) ?? [];
    return Math.min(WIDEST_CHARACTERS, Math.max(widths.current[at] ?? 6, name.length + 2, ...lengths));
  });
  const tracks = [count(skipped + length).length, ...widths.current].map((width) => `calc(${width}ch + 25px)`);

  const open = (index: number) => void run.holder.values(view, index).then(setOpened);

  function turnTo(wanted: number) {
    setPage(wanted);
    setCursor(null);
    scroller.current!.scrollTop = 0;
  }

  function onKeyDown(event: KeyboardEvent) {
    if (event.target !== scroller.current || length === 0) return;
    const screen = Math.floor(scroller.current!.clientHeight / ROW_PX) - 2;
    const steps = { ArrowDown: 1, ArrowUp: -1, PageDown: screen, PageUp: -screen, End: length, Home: -length };
    const step = (steps as Record<string, number>)[event.key];
    const here = cursor ?? first + Math.ceil(scroller.current!.scrollTop / ROW_PX) - (step === 1 ? 1 : 0);
    if (event.key === "Enter") {
      open(here);
    } else if (step !== undefined) {
      const target = Math.max(0, Math.min(length - 1, here + step));
      setCursor(target);
      setPage(Math.floor(target / PAGE_ROWS));
    } else {
      return;
    }
    event.preventDefault();
  }

  return (
    <>
      <div
        class="grid"
        ref={scroller}
        role="grid"
        tabIndex={0}
        aria-label={view.of === "table" ? "Rows" : "Changes"}
        aria-rowcount={length + 1}
        aria-activedescendant={cursor === null ? undefined : `row-${cursor}`}
        onKeyDown={onKeyDown}
        onScroll={({ currentTarget: { scrollTop, scrollHeight, clientHeight } }) => {
          isAtEnd.current = scrollTop + clientHeight >= scrollHeight - ROW_PX / 2;
        }}
      >
        <div style={{ height: `${height}px`, "--tracks": `${tracks.join(" ")} 1fr` }}>
          <div role="row" class="head">
            <div aria-hidden="true" />
            {columns.map((column, at) => (
              <Heading key={at} {...{ column, at, view, onOrder }} />
            ))}
          </div>
          {drawn?.rows.map(({ cells, isGone }, offset) => {
            const index = drawn.from + offset;
            const sign = view.of === "changes" && (cells[0]?.text === "+" ? "added" : "retracted");
            return (
              <div
                key={index}
                id={`row-${index}`}
                role="row"
                class={isGone ? "gone" : sign || undefined}
                aria-rowindex={index + 2}
                aria-selected={index === cursor}
                style={{ top: `${HEADER_PX + (index % PAGE_ROWS) * ROW_PX}px` }}
                onDblClick={() => open(index)}
              >
                <div role="rowheader">{count(drawn.skipped + index + 1)}</div>
                {cells.slice(0, MOST_COLUMNS).map(({ text, isNew }, at) => (
                  <div key={at} role="gridcell" class={`${columns[at]?.kind ?? ""} ${isNew ? "new" : ""}`}>
                    {text ?? <i>NULL</i>}
                  </div>
                ))}
              </div>
            );
          })}
        </div>
      </div>
      {(length > PAGE_ROWS || all.length > MOST_COLUMNS) && (
        <footer class="bar">
          <span class="muted">
            Rows {count(first + 1)} to {count(first + onPage)} of {count(length)}
            {all.length > MOST_COLUMNS && `, and ${MOST_COLUMNS} of ${count(all.length)} columns. Open a row for all.`}
          </span>
          <button class="end" aria-label="Earlier rows" disabled={page === 0} onClick={() => turnTo(page - 1)}>
            <ChevronLeft />
          </button>
          <button aria-label="Later rows" disabled={first + onPage >= length} onClick={() => turnTo(page + 1)}>
            <ChevronRight />
          </button>
        </footer>
      )}
      {opened && (
        <Dialog title="Row" onClose={() => setOpened(null)}>
          <dl class="values">
            {opened.map((value, at) => (
              <div key={at}>
                <dt>{all[at]?.name}</dt>
                <dd>{value ?? <i>NULL</i>}</dd>
              </div>
            ))}
          </dl>
        </Dialog>
      )}
    </>
  );
}
