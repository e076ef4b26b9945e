// Light or dark: the system's choice, unless the user has made the other.

import { computed, effect, signal } from "@preact/signals";
import { keep, recall } from "./stored";

const media = matchMedia("(prefers-color-scheme: dark)");
const ofSystem = signal(media.matches);
const chosen = signal(recall("localStorage", "dark"));
media.addEventListener("change", () => (ofSystem.value = media.matches));

export const isDark = computed(() => (typeof chosen.value === "boolean" ? chosen.value : ofSystem.value));

effect(() => {
  document.documentElement.style.colorScheme = isDark.value ? "dark" : "light";
});

export function switchTheme() {
  const wanted = !isDark.value;
  chosen.value = wanted === ofSystem.value ? null : wanted;
  keep("localStorage", "dark", chosen.value);
}
