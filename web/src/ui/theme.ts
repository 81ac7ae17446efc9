// Light or dark: the system's choice, until the reader makes one.

import { useEffect, useState } from "preact/hooks";

const KEY = "laggard-theme";
const CHANGED = "laggard-theme-changed";
const system = matchMedia("(prefers-color-scheme: dark)");
const page = document.documentElement;

// A mail client's preview may forbid storage.
function withStorage<T>(use: (storage: Storage) => T): T | null {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function apply(theme: string) {
  page.dataset.theme = theme;
  dispatchEvent(new Event(CHANGED));
}

export function followTheme() {
  const follow = () =>
    apply(withStorage((storage) => storage.getItem(KEY)) ?? (system.matches ? "dark" : "light"));
  system.addEventListener("change", follow);
  follow();
}

export function toggleTheme() {
  const theme = page.dataset.theme === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem(KEY, theme));
  apply(theme);
}

/** Makes a component that paints on a canvas paint again when the theme changes. */
export function useTheme(): string | undefined {
  const [theme, setTheme] = useState(page.dataset.theme);
  useEffect(() => {
    const follow = () => setTheme(page.dataset.theme);
    addEventListener(CHANGED, follow);
    return () => removeEventListener(CHANGED, follow);
  }, []);
  return theme;
}

/** A colour of styles/theme.css, for a canvas. */
export const colour = (name: string) => getComputedStyle(page).getPropertyValue(`--${name}`).trim();

export const chartFont = () => `11px ${getComputedStyle(document.body).fontFamily}`;
