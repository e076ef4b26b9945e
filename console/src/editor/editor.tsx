// The SQL editor.

import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  closeCompletion,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { Compartment, type EditorState } from "@codemirror/state";
import { EditorView, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Problem } from "../api/http";
import { usePoll } from "../shell/poll";
import { completions, type Named, NAMES } from "./completion";
import { dialect, highlighter } from "./language";
import { theme } from "./theme";

/** An error, and the index in the editor's text at which it is. */
export interface Mark {
  problem: Problem;
  at: number;
}

/** The server counts characters, where JavaScript counts a character such as an emoji twice. */
export function markOf(problem: Problem | null | undefined, sent: string, start = 0): Mark | null {
  if (!problem?.position) return null;
  return { problem, at: start + [...sent].slice(0, problem.position - 1).join("").length };
}

interface Props {
  text: string;
  mark: Mark | null;
  onChange: (text: string) => void;
  onSelect?: (selected: Range | null) => void;
  onRun: (selected: Range | null) => void;
}

type Range = [from: number, to: number];

const selectedIn = ({ selection: { main } }: EditorState): Range | null => (main.empty ? null : [main.from, main.to]);

const names = new Compartment();

/** Left to type over coloured text, Chromium carries the colour on in a style attribute, which the policy forbids. */
const typingOver = EditorView.domEventHandlers({
  beforeinput({ inputType, data }, view) {
    if (inputType !== "insertText" || data === null || view.state.selection.main.empty) return false;
    view.dispatch(view.state.replaceSelection(data), { userEvent: "input.type", scrollIntoView: true });
    return true;
  },
});

export function Editor(props: Props) {
  const { text, mark } = props;
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | null>(null);
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    // Outside a shadow root CodeMirror adds a <style>, which the Content-Security-Policy forbids.
    const root = host.current!.attachShadow({ mode: "open" });
    const run = (own: EditorView) => {
      closeCompletion(own);
      latest.current.onRun(selectedIn(own.state));
      return true;
    };
    const editor = new EditorView({
      root,
      parent: root,
      doc: latest.current.text,
      extensions: [
        keymap.of([
          { key: "Mod-Enter", run },
          { key: "Tab", run: acceptCompletion },
        ]),
        keymap.of([...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap]),
        [history(), lineNumbers(), closeBrackets(), bracketMatching(), EditorView.lineWrapping],
        [dialect.language, syntaxHighlighting(highlighter), theme, typingOver, names.of([])],
        placeholder("SELECT … EMIT CHANGES"),
        EditorView.contentAttributes.of({ "aria-label": "SQL" }),
        EditorView.updateListener.of(({ state, docChanged, selectionSet }) => {
          if (docChanged) latest.current.onChange(state.doc.toString());
          if (docChanged || selectionSet) latest.current.onSelect?.(selectedIn(state));
        }),
      ],
    });
    view.current = editor;
    editor.focus();
    return () => editor.destroy();
  }, []);

  useLayoutEffect(() => {
    const editor = view.current!;
    if (editor.state.doc.toString() === text) return;
    editor.dispatch({ changes: { from: 0, to: editor.state.doc.length, insert: text } });
    editor.focus();
  }, [text]);

  const at = mark?.at;
  const message = mark && [mark.problem.message, mark.problem.hint].filter(Boolean).join("\n");
  useEffect(() => {
    const editor = view.current!;
    if (at === undefined || !message) return editor.dispatch(setDiagnostics(editor.state, []));
    const rest = editor.state.sliceDoc(at);
    const from = Math.min(at, editor.state.doc.length);
    const to = from + (/^("[^"]*"|'[^']*'|[\p{L}\p{N}_.]+|\S)/u.exec(rest)?.[0].length ?? 0);
    editor.dispatch(setDiagnostics(editor.state, [{ from, to, severity: "error", message }]), {
      effects: EditorView.scrollIntoView(from),
    });
  }, [at, message]);

  // As text, so that an answer with nothing new leaves an open list of completions alone.
  const known = JSON.stringify(usePoll<Named>(NAMES, 5000).rows ?? []);
  useEffect(() => {
    const override = completions(JSON.parse(known) as Named[]);
    view.current!.dispatch({ effects: names.reconfigure(autocompletion({ override, icons: false })) });
  }, [known]);

  return <div class="editor" ref={host} />;
}
