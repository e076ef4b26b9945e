// SQL to read, in the editor's colours.

import { highlightCode } from "@lezer/highlight";
import type { ComponentChild } from "preact";
import { useMemo } from "preact/hooks";
import { dialect, highlighter } from "./language";

export function SqlText({ sql }: { sql: string }) {
  const pieces = useMemo(() => {
    const found: ComponentChild[] = [];
    const add = (text: string, classes: string) => found.push(classes ? <span class={classes}>{text}</span> : text);
    highlightCode(sql, dialect.language.parser.parse(sql), highlighter, add, () => found.push("\n"));
    return found;
  }, [sql]);
  return <pre class="sql">{pieces}</pre>;
}
