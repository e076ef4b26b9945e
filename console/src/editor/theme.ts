// The editor's looks. The page's style sheet does not reach into its shadow root, but the page's variables do.

import { EditorView } from "@codemirror/view";
import { TOKENS } from "./language";

export const theme = EditorView.theme({
  "&": { height: "100%", fontSize: "13px" },
  "&.cm-focused": { outline: "none" },
  ".cm-scroller": { fontFamily: "var(--mono)", lineHeight: "1.6" },
  ".cm-content": { padding: "10px 0", caretColor: "var(--text)" },
  ".cm-gutters": { background: "transparent", border: "none", color: "var(--muted)", paddingLeft: "6px" },
  ".cm-placeholder": { color: "var(--muted)" },
  ".cm-tooltip": {
    background: "var(--surface)",
    border: "1px solid var(--line-strong)",
    borderRadius: "6px",
    boxShadow: "var(--shadow)",
    overflow: "hidden",
  },
  ".cm-tooltip.cm-tooltip-autocomplete > ul": { fontFamily: "var(--mono)" },
  ".cm-tooltip.cm-tooltip-autocomplete > ul > li": { padding: "3px 10px" },
  ".cm-tooltip-autocomplete ul li[aria-selected]": { background: "var(--accent)", color: "var(--surface)" },
  ".cm-lintRange-error": {
    backgroundImage: "none",
    backgroundColor: "color-mix(in srgb, var(--failing) 16%, transparent)",
    textDecoration: "underline wavy var(--failing)",
  },
  ...Object.fromEntries(Object.keys(TOKENS).map((name) => [`.sql-${name}`, { color: `var(--sql-${name})` }])),
});
