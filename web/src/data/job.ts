// One job as its views see it: its data, within the scope and zoom of the URL.

import type { Finding, Layout, Overview } from "../api/job";
import { hostMatcher } from "./host_list";
import type { Route, Span } from "./route";
import { file, type JobSource, jobSource } from "./source";
import { useData } from "./use_data";

export interface Job {
  key: string;
  source: JobSource;
  overview: Overview;
  /** Absent while it loads. */
  layout?: Layout;
  route: Route;
  live: boolean;
  /** The zoom, or else the whole job. Null if its input has no times. */
  span: Span | null;
  inScope: (host: string | null) => boolean;
}

export function jobOf(overview: Overview, route: Route, layout?: Layout): Job {
  const { entry, from, to } = overview;
  return {
    key: entry.key,
    source: jobSource(entry.key),
    overview,
    layout,
    route,
    live: !file && entry.state !== "ended",
    span: route.zoom ?? (from !== null && to !== null && to > from ? { from, to } : null),
    inScope: hostMatcher(route.query.hosts ?? ""),
  };
}

export const useCharts = ({ key, source, route, live }: Job) =>
  useData(`charts ${key}`, () => source.charts(route.zoom), { variant: route.zoom, live });

export const useReadings = ({ key, source, route, live }: Job, hosts: string[]) =>
  useData(`readings ${key} ${hosts}`, () => source.readings(hosts, route.zoom), {
    variant: route.zoom,
    live,
  });

/** The layout's rows in the scope's communicator, or null if it names none. */
export function communicatorRows({ layout, route }: Job): number[] | null {
  const wanted = route.query.comm;
  return wanted ? (layout?.communicators.find(({ id }) => id === wanted)?.rows ?? []) : null;
}

export function rowsInScope(job: Job, { hosts, rows }: Layout): number[] {
  const wanted = hosts.map(job.inScope);
  return (communicatorRows(job) ?? [...rows.rank.keys()]).filter(
    (row) => wanted[rows.host[row] ?? -1] ?? job.inScope(null),
  );
}

export const identityOf = ({ hosts, rows }: Layout, row: number) => ({
  rank: rows.rank[row] ?? null,
  host: hosts[rows.host[row] ?? -1] ?? null,
  gpu: rows.gpu[row] ?? null,
});

/** A fault that blames no host, or has no time, is in every scope. */
export function findingsInScope(job: Job): Finding[] {
  const { zoom, query } = job.route;
  const members = new Set(communicatorRows(job)?.map((row) => job.layout?.rows.rank[row]));
  const inCommunicator = ({ communicators, ranks, victims }: Finding, id: string) =>
    communicators?.length
      ? communicators.includes(id)
      : ranks.length === 0 || [...ranks, ...victims].some(({ rank }) => members.has(rank));
  return job.overview.findings.filter(
    (finding) =>
      (finding.hosts.length === 0 || finding.hosts.some(job.inScope)) &&
      (!zoom || ((finding.start ?? 0) <= zoom.to && (finding.end ?? Infinity) >= zoom.from)) &&
      (!query.comm || !job.layout || inCommunicator(finding, query.comm)),
  );
}

export function episodeOf({ overview }: Job, { start, end }: Finding): Span | null {
  return start === null ? null : { from: start, to: Math.max(start, end ?? overview.to ?? start) };
}
