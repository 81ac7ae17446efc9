// Figures as people read them. An unknown value is a dash, never a zero.

export const UNKNOWN = "–";
type Maybe = number | null | undefined;

const known =
  (format: (value: number) => string) =>
  (value: Maybe): string =>
    value == null || !Number.isFinite(value) ? UNKNOWN : format(value);

const whole = new Intl.NumberFormat("en-US", { maximumFractionDigits: 0 });
const threeDigits = new Intl.NumberFormat("en-US", { maximumSignificantDigits: 3 });

export const count = known((value) => whole.format(value));
export const figure = known((value) =>
  (Math.abs(value) >= 1000 ? whole : threeDigits).format(value),
);
export const withUnit = (unit: string) => known((value) => figure(value) + unit);
export const ratio = known((value) => `${value.toFixed(2)}x`);
export const rate = withUnit(" GB/s");
export const gpuHours = known((hours) =>
  hours > 0 && hours < 0.01 ? "<0.01" : figure(Number(hours.toFixed(2))),
);
export const percent = known((share) => {
  const tenths = share !== 0 && Math.abs(share) < 0.0995;
  return `${(100 * share).toFixed(tenths ? 1 : 0)}%`;
});

const TIME_UNITS = [
  [2 * 86400, 86400, "days"],
  [2 * 3600, 3600, "h"],
  [120, 60, "min"],
  [1, 1, "s"],
  [1e-3, 1e-3, "ms"],
  [0, 1e-6, "µs"],
] as const;

export const duration = known((seconds) => {
  if (seconds === 0) return "0 s";
  const [, size, unit] = TIME_UNITS.find(([least]) => Math.abs(seconds) >= least) ?? TIME_UNITS[3];
  return `${figure(size > 1 ? Number((seconds / size).toFixed(1)) : seconds / size)} ${unit}`;
});

export const bytes = known((size) => {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${figure(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
});

const two = (value: number) => String(value).padStart(2, "0");

/** The local time of day, with as many decimals as tell apart times `apart_s` from each other. */
export function clock(unix_s: Maybe, apart_s = 1): string {
  if (unix_s == null) return UNKNOWN;
  const decimals = Math.max(0, Math.min(6, Math.ceil(-Math.log10(apart_s) - 1e-3)));
  const [seconds, fraction] = unix_s.toFixed(decimals || 3).split(".");
  const date = new Date(Number(seconds) * 1000);
  const minute = `${two(date.getHours())}:${two(date.getMinutes())}`;
  if (apart_s >= 60) return minute;
  return `${minute}:${two(date.getSeconds())}${decimals ? `.${fraction}` : ""}`;
}

export const day = known((unix_s) => {
  const date = new Date(unix_s * 1000);
  return `${date.getFullYear()}-${two(date.getMonth() + 1)}-${two(date.getDate())}`;
});
export const dateTime = known((unix_s) => `${day(unix_s)} ${clock(unix_s)}`);
export const ago = known((unix_s) => {
  const seconds = Date.now() / 1000 - unix_s;
  return seconds < 5 ? "just now" : `${duration(Number(seconds.toPrecision(2)))} ago`;
});

export const plural = (n: number, noun: string) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;

const CAPITALS = /\b(gpu|cpu|nic|tcp|xid|nvlink|pcie|gpudirect)\b/g;
const SPELLINGS: Record<string, string> = {
  xid: "Xid",
  nvlink: "NVLink",
  pcie: "PCIe",
  gpudirect: "GPUDirect",
};

/** A name from the JSON, "gpu_health", as words. */
export const words = (name: string) =>
  name.replaceAll("_", " ").replace(CAPITALS, (word) => SPELLINGS[word] ?? word.toUpperCase());

/** "0–3, 7", and a count in place of what follows the first `most` runs. */
export function runs(numbers: number[], most = 6): string {
  const all: [number, number][] = [];
  for (const number of [...new Set(numbers)].sort((a, b) => a - b)) {
    const last = all.at(-1);
    if (last && last[1] === number - 1) last[1] = number;
    else all.push([number, number]);
  }
  const text = all
    .slice(0, most)
    .map(([a, b]) => (a === b ? `${a}` : `${a}–${b}`))
    .join(", ");
  const rest = all.slice(most).reduce((sum, [a, b]) => sum + b - a + 1, 0);
  return rest ? `${text} and ${count(rest)} more` : text;
}

const LONGEST_NAME = 40;

/** What is read from files may be named by their path, whose end tells most. */
export const tail = (name: string) =>
  name.length > LONGEST_NAME ? `…${name.slice(-LONGEST_NAME)}` : name;

export const some = (names: string[], most = 3) =>
  names.slice(0, most).map(tail).join(", ") +
  (names.length > most ? ` and ${count(names.length - most)} more` : "");

export interface Identity {
  rank: number | null;
  host: string | null;
  gpu?: number | null;
  pid?: number | null;
}

export function rankName({ rank, pid }: Identity): string {
  if (rank != null) return `rank ${rank}`;
  return pid != null ? `pid ${pid}` : "a rank";
}

export const placeOf = ({ host, gpu }: Identity) =>
  [host, gpu != null && `GPU ${gpu}`].filter(Boolean).join(" · ");

export const rankLabel = (identity: Identity) =>
  [rankName(identity), placeOf(identity)].filter(Boolean).join(" · ");

export function ranksLabel(ranks: Identity[], total = ranks.length): string {
  if (total === 1 && ranks[0]) return rankLabel(ranks[0]);
  const numbers = ranks.flatMap(({ rank }) => rank ?? []);
  return numbers.length === total && total > 0
    ? `ranks ${runs(numbers, 4)}`
    : plural(total, "rank");
}

export const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;
