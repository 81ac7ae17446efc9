// The place in the application, with its scope and zoom, all in the URL's fragment.

import { useEffect, useState } from "preact/hooks";

/** Unix seconds. */
export interface Span {
  from: number;
  to: number;
}

const PARAMETERS = [
  "hosts",
  "comm",
  "from",
  "to",
  "group",
  "job",
  "user",
  "rank",
  "kind",
  "diff",
  "native",
] as const;
export type Query = { [name in (typeof PARAMETERS)[number]]?: string | number | null };

export interface Route {
  path: string[];
  query: { [name in keyof Query]?: string };
  zoom: Span | null;
}

function decoded(segment: string): string {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

function currentRoute(): Route {
  const [path = "", ...search] = location.hash.slice(1).split("?");
  const query: Route["query"] = Object.fromEntries(new URLSearchParams(search.join("?")));
  const zoom = { from: Number(query.from), to: Number(query.to) };
  return {
    path: path.split("/").filter(Boolean).map(decoded),
    query,
    zoom: zoom.from < zoom.to && zoom.from >= 0 && zoom.to < 9e9 ? zoom : null,
  };
}

export function useRoute(): Route {
  const [route, setRoute] = useState(currentRoute);
  useEffect(() => {
    const follow = () => setRoute(currentRoute());
    addEventListener("hashchange", follow);
    follow();
    return () => removeEventListener("hashchange", follow);
  }, []);
  return route;
}

export function href(path: (string | number)[], query: Query = {}): string {
  const search = new URLSearchParams();
  for (const name of PARAMETERS) {
    if (query[name] != null && query[name] !== "") search.set(name, String(query[name]));
  }
  return `#/${path.map(encodeURIComponent).join("/")}${search.size ? `?${search}` : ""}`;
}

/** Another view of a job, with the present scope and zoom. */
export function jobHref(key: string, path: (string | number)[] = [], query: Query = {}): string {
  const { hosts, comm, from, to, group } = currentRoute().query;
  return href(["job", key, ...path], { hosts, comm, from, to, group, ...query });
}

/** This view, with some parameters changed. */
export function changedHref(query: Query): string {
  const route = currentRoute();
  return href(route.path, { ...route.query, ...query });
}

export function go(target: string) {
  location.hash = target;
}

export const change = (query: Query) => go(changedHref(query));

export const spanQuery = (span: Span | null): Query => ({
  from: span && Number(span.from.toFixed(6)),
  to: span && Number(span.to.toFixed(6)),
});

const SHORTEST_ZOOM_S = 1e-4;

export function zoomTo(span: Span | null) {
  if (!span || span.to - span.from >= SHORTEST_ZOOM_S) change(spanQuery(span));
}

/** An episode with a little of the time around it, which shows what was normal. */
export function around(from: number, to: number): Span {
  const margin = to > from ? (to - from) / 10 : 1;
  return { from: Math.max(0, from - margin), to: to + margin };
}

/** The keys that every chart takes: plus and minus zoom, Shift with an arrow pans, 0 shows all. */
export function zoomByKey(event: KeyboardEvent, { from, to }: Span): boolean {
  if (event.ctrlKey || event.metaKey || event.altKey) return false;
  const quarter = (to - from) / 4;
  const closer = { from: from + quarter, to: to - quarter };
  const spans: Record<string, Span | null> = {
    "+": closer,
    "=": closer,
    "-": { from: from - 2 * quarter, to: to + 2 * quarter },
    0: null,
    ...(event.shiftKey && {
      ArrowLeft: { from: from - quarter, to: to - quarter },
      ArrowRight: { from: from + quarter, to: to + quarter },
    }),
  };
  const span = spans[event.key];
  if (span === undefined) return false;
  event.preventDefault();
  zoomTo(span);
  return true;
}
