// A modal dialog. The browser keeps the focus inside it, closes it on Escape, and gives the focus back.

import { X } from "lucide-preact";
import type { ComponentChildren } from "preact";
import { useLayoutEffect, useRef } from "preact/hooks";

export function Dialog(props: { title: string; onClose: () => void; children: ComponentChildren }) {
  const dialog = useRef<HTMLDialogElement>(null);
  useLayoutEffect(() => {
    const element = dialog.current!;
    element.showModal();
    return () => element.close();
  }, []);
  return (
    <dialog ref={dialog} aria-label={props.title} onClose={props.onClose}>
      <header class="bar">
        <h2>{props.title}</h2>
        <button class="plain end" aria-label="Close" onClick={props.onClose}>
          <X />
        </button>
      </header>
      {props.children}
    </dialog>
  );
}
