// The lists of jobs and incidents, for the fleet and for a host's history.

import type { Incident } from "../api/fleet";
import type { JobEntry } from "../api/job";
import { href } from "../data/route";
import { file } from "../data/source";
import { ago, count, dateTime, gpuHours, ratio, some, tail, words } from "../ui/format";
import { Badge, Bar } from "../ui/parts";
import { Table } from "../ui/table";
import { kindName } from "./verdict";

export function State({ entry }: { entry: JobEntry }) {
  if (entry.state === "silent")
    return (
      <Badge tone="warn" mark="?">
        silent
      </Badge>
    );
  return entry.state === "running" ? (
    <Badge tone="good" mark="●">
      running
    </Badge>
  ) : (
    <Badge>ended</Badge>
  );
}

const When = ({ time }: { time: number | null }) => (
  <span title={dateTime(time)}>{file ? dateTime(time) : ago(time)}</span>
);

export function JobTable({ jobs, hosts }: { jobs: JobEntry[]; hosts?: string }) {
  const most = Math.max(0, ...jobs.map(({ gpu_hours_lost }) => gpu_hours_lost ?? 0));
  const verdict = ({ findings, headline, simulated, collectives_matched }: JobEntry) => (
    <>
      {findings > 0 && <Badge tone="bad">{count(findings)}</Badge>}{" "}
      <span class={findings ? undefined : "quiet"}>
        {headline || (collectives_matched > 0 ? "No fault found." : "No verdict.")}
      </span>{" "}
      {simulated && <Badge>simulated</Badge>}
    </>
  );
  return (
    <Table
      rows={jobs}
      first={15}
      columns={[
        {
          head: "Job",
          order: ({ id }) => id,
          cell: ({ key, id, name }) => (
            <a href={href(["job", key], { hosts })}>
              {tail(id) || "no id"} {name}
            </a>
          ),
        },
        jobs.some(({ user }) => user) && {
          head: "User",
          order: ({ user }) => user,
          cell: ({ user }) => user,
        },
        !file && {
          head: "State",
          order: ({ state }) => state,
          cell: (entry) => <State entry={entry} />,
        },
        {
          head: "Ranks",
          kind: "number",
          order: ({ ranks }) => ranks,
          cell: ({ ranks }) => count(ranks),
        },
        {
          head: "GPU-hours lost",
          kind: "number",
          order: (job) => job.gpu_hours_lost,
          cell: ({ gpu_hours_lost: lost }) => (
            <Bar share={(lost ?? 0) / most}>{gpuHours(lost)}</Bar>
          ),
        },
        {
          head: "Slowdown",
          kind: "number",
          order: ({ slowdown }) => slowdown,
          cell: ({ slowdown }) => ratio(slowdown),
        },
        { head: "Verdict", kind: "wide", cell: verdict },
        {
          head: "Started",
          kind: "number",
          order: ({ start }) => start,
          cell: ({ start }) => <When time={start} />,
        },
      ]}
    />
  );
}

export function IncidentTable({ incidents }: { incidents: Incident[] }) {
  const target = ({ job_key, finding_id }: Incident) =>
    href(finding_id ? ["job", job_key, "finding", finding_id] : ["job", job_key]);
  const hostLink = ({ hosts }: Incident) =>
    hosts[0] && <a href={href(["host", hosts[0]])}>{some(hosts, 1)}</a>;
  return (
    <Table
      rows={incidents}
      first={8}
      columns={[
        {
          head: "Kind",
          order: ({ kind }) => kind,
          cell: ({ kind, open }) => (
            <Badge tone={open ? "bad" : "plain"}>
              {kindName(kind)}
              {!open && ", over"}
            </Badge>
          ),
        },
        { head: "Incident", kind: "wide", cell: (row) => <a href={target(row)}>{row.summary}</a> },
        { head: "Job", order: ({ job_id }) => job_id, cell: ({ job_id }) => job_id },
        { head: "Host", cell: hostLink },
        { head: "Cause", order: ({ cause }) => cause, cell: ({ cause }) => words(cause) },
        {
          head: "GPU-hours",
          kind: "number",
          order: (row) => row.gpu_hours_lost,
          cell: (row) => gpuHours(row.gpu_hours_lost),
        },
        {
          head: "Began",
          kind: "number",
          order: ({ start, opened }) => start ?? opened,
          cell: ({ start, opened }) => <When time={start ?? opened} />,
        },
      ]}
    />
  );
}
