// The small pieces that every view is made of.

import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { type Loaded, PassingError } from "../data/use_data";

interface PanelProps {
  title: string;
  hint?: ComponentChildren;
  tools?: ComponentChildren;
  children?: ComponentChildren;
}

export function Panel({ title, hint, tools, children }: PanelProps) {
  return (
    <section class="panel" aria-label={title}>
      <header>
        <h2>{title}</h2>
        <span class="hint">{hint}</span>
        {tools}
      </header>
      {children}
    </section>
  );
}

export const Empty = ({ children }: { children: ComponentChildren }) => (
  <p class="empty">{children}</p>
);

interface AwaitProps<T> {
  data: Loaded<T>;
  failure?: string;
  children: (value: T) => ComponentChildren;
}

/** Shows what has loaded, or that it is loading, or why it failed. */
export function Await<T>({ data, failure = "Could not load this.", children }: AwaitProps<T>) {
  const { value, error, stale } = data;
  return (
    <>
      {error && (
        <p class="notice" role="alert">
          <b>{value === undefined ? failure : "Not up to date."}</b>{" "}
          <Sentence text={error.message} />
          {error instanceof PassingError && " Trying again…"}
        </p>
      )}
      {value !== undefined ? (
        <div class="stack" aria-busy={stale}>
          {children(value)}
        </div>
      ) : (
        !error && (
          <p class="empty loading" role="status" aria-busy="true">
            Loading…
          </p>
        )
      )}
    </>
  );
}

export type Tone = "bad" | "warn" | "good" | "plain";
// Shapes say what the colours say, for readers who cannot tell those apart.
const MARKS: Record<Tone, string> = { bad: "▲", warn: "◆", good: "✓", plain: "" };

export function Badge({
  tone = "plain",
  mark = MARKS[tone],
  children,
}: {
  tone?: Tone;
  mark?: string;
  children: ComponentChildren;
}) {
  return (
    <span class={`badge ${tone}`}>
      {mark && <span aria-hidden="true">{mark} </span>}
      {children}
    </span>
  );
}

export interface Stat {
  label: string;
  value: string;
  note?: string;
}

export function Stats({ stats }: { stats: (Stat | false | null)[] }) {
  return (
    <dl class="stats">
      {stats.map(
        (stat) =>
          stat && (
            <div key={stat.label}>
              <dt>{stat.label}</dt>
              <dd>
                {stat.value} <small>{stat.note}</small>
              </dd>
            </div>
          ),
      )}
    </dl>
  );
}

// Browsers give no clipboard to a page on plain HTTP, as a cluster's server often is.
async function copy(code: Element): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(code.textContent ?? "");
    return true;
  } catch {
    getSelection()?.selectAllChildren(code);
    return document.execCommand("copy");
  }
}

export function Command({ text }: { text: string }) {
  const [label, setLabel] = useState("Copy");
  async function onClick(event: Event) {
    const code = (event.currentTarget as Element).previousElementSibling;
    setLabel(code && (await copy(code)) ? "Copied" : "Press Ctrl+C");
    setTimeout(() => setLabel("Copy"), 1500);
  }
  return (
    <span class="command">
      <code>{text}</code>
      <button type="button" onClick={onClick} aria-live="polite">
        {label}
      </button>
    </span>
  );
}

/** A report's sentence, in which commands stand between backticks. */
export function Sentence({ text }: { text: string }) {
  const parts = text.split(/`([^`]+)`/);
  return <>{parts.map((part, i) => (i % 2 ? <Command key={part} text={part} /> : part))}</>;
}

export function Sentences({ lines }: { lines: string[] }) {
  return (
    <ul class="sentences">
      {lines.map((line) => (
        <li key={line}>
          <Sentence text={line} />
        </li>
      ))}
    </ul>
  );
}

interface ChoiceProps<T> {
  label: string;
  value: T;
  options: [value: T, label: string][];
  onChange: (value: T) => void;
}

export function Choice<T>({ label, value, options, onChange }: ChoiceProps<T>) {
  return (
    <fieldset class="choice" aria-label={label}>
      {options.map(([option, text]) => (
        <button
          type="button"
          key={text}
          aria-pressed={option === value}
          onClick={() => onChange(option)}
        >
          {text}
        </button>
      ))}
    </fieldset>
  );
}

interface FieldProps {
  label: string;
  value?: string;
  example: string;
  onCommit: (value: string) => void;
}

/** A text box that takes effect on Enter or on leaving it. */
export function Field({ label, value = "", example, onCommit }: FieldProps) {
  return (
    <label class="field">
      {label}
      <input
        key={value}
        type="text"
        defaultValue={value}
        placeholder={example}
        spellcheck={false}
        onChange={(event) => onCommit(event.currentTarget.value.trim())}
      />
    </label>
  );
}

/** `swatch` is a class of styles/charts.css. */
export function Legend({ entries }: { entries: [swatch: string, label: string][] }) {
  return (
    <span class="legend">
      {entries.map(([swatch, label]) => (
        <span key={label}>
          <i class={swatch} />
          {label}
        </span>
      ))}
    </span>
  );
}

export function Bar({ share, children }: { share: number; children: ComponentChildren }) {
  return (
    <span class="bar">
      {children}
      <span>
        <i style={{ width: `${Math.min(100, 100 * share || 0)}%` }} />
      </span>
    </span>
  );
}
