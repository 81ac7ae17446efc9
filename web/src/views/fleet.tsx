// The fleet: jobs by what they lose, open incidents, and what is blamed again and again.

import type { Offender } from "../api/fleet";
import type { JobEntry } from "../api/job";
import { hostMatcher } from "../data/host_list";
import { change, href, type Route } from "../data/route";
import { type FleetScope, file, fleet, MOST_JOBS } from "../data/source";
import { useData } from "../data/use_data";
import { ago, count, duration, gpuHours, plural, UNKNOWN, words } from "../ui/format";
import { Await, Empty, Field, Panel, Sentence, Sentences, Stats } from "../ui/parts";
import { Table } from "../ui/table";
import { IncidentTable, JobTable } from "./lists";

const live = !file;
const NOTICEABLE_LAG_S = 10;

function Summary({ jobs }: { jobs?: JobEntry[] }) {
  const { value: status } = useData("status", fleet.status, { live });
  if (!status || !jobs) return null;
  const running = jobs.filter(({ state }) => state === "running");
  const sum = (of: JobEntry[], value: (job: JobEntry) => number | null) =>
    of.reduce((total, job) => total + (value(job) ?? 0), 0);
  const troubles = [
    ...status.troubles,
    ...(status.lag_s > NOTICEABLE_LAG_S
      ? [`Analysis is ${duration(status.lag_s)} behind the agents.`]
      : []),
    ...(status.thinning
      ? ["The server is asking agents to send less, so some steps are not seen."]
      : []),
  ];
  return (
    <>
      {troubles.length > 0 && (
        <div class="notice" role="status">
          <Sentences lines={troubles} />
        </div>
      )}
      <section class="panel" aria-label="Summary">
        <Stats
          stats={[
            {
              label: "Running",
              value: count(running.length),
              note: running.length === 1 ? "job" : "jobs",
            },
            { label: "Watched", value: count(sum(running, (job) => job.ranks)), note: "ranks" },
            { label: "Open incidents", value: count(sum(jobs, (job) => job.open_incidents)) },
            {
              label: "Lost by the jobs listed",
              value: gpuHours(sum(jobs, (job) => job.gpu_hours_lost)),
              note: "GPU-hours",
            },
          ]}
        />
      </section>
    </>
  );
}

function OpenIncidents({ scope }: { scope: FleetScope }) {
  const data = useData("incidents", () => fleet.openIncidents(scope), { variant: scope, live });
  return (
    <Panel title="Open incidents">
      <Await data={data}>
        {({ incidents }) => {
          const shown = incidents.filter(({ user }) => !scope.user || user === scope.user);
          return shown.length ? (
            <IncidentTable incidents={shown} />
          ) : (
            <Empty>No incident is open.</Empty>
          );
        }}
      </Await>
    </Panel>
  );
}

type Joined = Offender & { gpus: Offender[] };

/** A fault of a host, such as its network's, blames all of its GPUs alike. They get one row. */
function joined(offenders: Offender[]): Joined[] {
  const rows = new Map<string, Joined>();
  for (const offender of offenders) {
    const { host, jobs, causes, incidents, last_blamed, gpu_hours_lost } = offender;
    const key = JSON.stringify([host, jobs, causes, incidents, last_blamed]);
    const row: Joined = rows.get(key) ?? { ...offender, gpus: [], gpu_hours_lost: 0 };
    row.gpu_hours_lost += gpu_hours_lost;
    row.gpus.push(offender);
    rows.set(key, row);
  }
  return [...rows.values()];
}

function gpusOf({ gpus, gpu_uuid, gpu_index }: Joined) {
  if (gpus.length > 1) return plural(gpus.length, "GPU");
  const name = gpu_index === null ? (gpu_uuid ?? UNKNOWN) : `GPU ${gpu_index}`;
  return gpu_uuid ? (
    <a href={href(["gpu", gpu_uuid])} title={gpu_uuid}>
      {name}
    </a>
  ) : (
    name
  );
}

function Offenders({ scope }: { scope: FleetScope }) {
  const inScope = hostMatcher(scope.hosts ?? "");
  return (
    <Panel title="Repeat offenders" hint="GPUs, by the number of jobs in which they were blamed.">
      <Await data={useData("offenders", fleet.offenders, { live })}>
        {({ offenders }) => {
          const rows = joined(offenders.filter(({ host }) => inScope(host)));
          return rows.length === 0 ? (
            <Empty>No GPU has been blamed.</Empty>
          ) : (
            <Table
              rows={rows}
              first={8}
              columns={[
                {
                  head: "Host",
                  order: ({ host }) => host,
                  cell: ({ host }) => <a href={href(["host", host])}>{host}</a>,
                },
                {
                  head: "GPU",
                  cell: gpusOf,
                },
                {
                  head: "Causes",
                  kind: "wide",
                  cell: ({ causes }) => causes.map(words).join(", "),
                },
                {
                  head: "Jobs",
                  kind: "number",
                  order: ({ jobs }) => jobs.length,
                  cell: ({ jobs, jobs_served }) => `${count(jobs.length)} of ${count(jobs_served)}`,
                },
                {
                  head: "Incidents",
                  kind: "number",
                  order: (row) => row.incidents,
                  cell: (row) => count(row.incidents),
                },
                {
                  head: "Open",
                  kind: "number",
                  order: (row) => row.open_incidents,
                  cell: (row) => count(row.open_incidents),
                },
                {
                  head: "GPU-hours",
                  kind: "number",
                  order: (row) => row.gpu_hours_lost,
                  cell: (row) => gpuHours(row.gpu_hours_lost),
                },
                {
                  head: "Last blamed",
                  kind: "number",
                  order: (row) => row.last_blamed,
                  cell: (row) => ago(row.last_blamed),
                },
              ]}
            />
          );
        }}
      </Await>
    </Panel>
  );
}

export function FleetView({ route }: { route: Route }) {
  const { job, user, hosts } = route.query;
  const scope = { job, user, hosts };
  const jobs = useData("jobs", () => fleet.jobs(scope), { variant: scope, live });
  const none =
    job || user || hosts
      ? "No job is in this scope."
      : file
        ? "This file holds no job."
        : `No job has reported yet. Point an agent at this server: \`LAGGARD_SERVER=${location.origin} laggard agent\``;
  return (
    <>
      <div class="toolbar">
        <h1>{file ? "Jobs in this file" : "Fleet"}</h1>
        <span class="push" />
        <Field label="Job" value={job} example="48211" onCommit={(job) => change({ job })} />
        {!file && (
          <Field label="User" value={user} example="any" onCommit={(user) => change({ user })} />
        )}
        <Field
          label="Hosts"
          value={hosts}
          example="node[01-08]"
          onCommit={(hosts) => change({ hosts })}
        />
      </div>
      {!file && <Summary jobs={jobs.value} />}
      <Panel
        title="Jobs"
        hint={`${jobs.value?.length === MOST_JOBS ? `The latest ${MOST_JOBS}, by` : "By"} GPU-hours lost.`}
      >
        <Await data={jobs}>
          {(all) =>
            all.length ? (
              <JobTable
                hosts={hosts}
                jobs={all.toSorted(
                  (a, b) =>
                    (b.gpu_hours_lost ?? 0) - (a.gpu_hours_lost ?? 0) || b.findings - a.findings,
                )}
              />
            ) : (
              <Empty>
                <Sentence text={none} />
              </Empty>
            )
          }
        </Await>
      </Panel>
      {!file && (
        <>
          <OpenIncidents scope={scope} />
          <Offenders scope={scope} />
        </>
      )}
    </>
  );
}
