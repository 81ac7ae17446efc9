// A host: its readings during one job, and its history over all of them.

import type { History } from "../api/fleet";
import type { JobEntry, ReadingName, Readings } from "../api/job";
import { type Line, LineChart } from "../charts/line_chart";
import { type Job, jobOf, useReadings } from "../data/job";
import { href, type Route } from "../data/route";
import { file, fleet, jobSource } from "../data/source";
import { useData } from "../data/use_data";
import { count, gpuHours, plural, withUnit } from "../ui/format";
import { Await, Empty, Legend, Panel, Sentences, Stats } from "../ui/parts";
import { Checks, NoReadings } from "./checks";
import { blameOf, episodesOf } from "./job_charts";
import { IncidentTable, JobTable } from "./lists";
import { type Device, devicesOf, Events, GpuCharts, hasSeries, LatestReadings } from "./readings";
import { findingHref, jobName } from "./verdict";
import { Zoom } from "./zoom";

const LOADS: (Omit<Line, "values"> & { name: ReadingName })[] = [
  { name: "cpu_percent", label: "CPUs busy", ink: "peer" },
  { name: "cpu_pressure_percent", label: "waiting for a CPU", ink: "late", style: "bold" },
  { name: "memory_pressure_percent", label: "for memory", ink: "neutral" },
  { name: "io_pressure_percent", label: "for I/O", ink: "neutral", style: "dashed" },
];

function Load({ job, times, device }: { job: Job; times: number[]; device?: Device }) {
  const lines = LOADS.flatMap(({ name, ...line }) =>
    device?.series[name] ? { ...line, values: device.series[name] } : [],
  );
  if (lines.length === 0 || !job.span) return null;
  return (
    <Panel
      title="Host load"
      hint="Shares of the time."
      tools={
        <Legend
          entries={lines.map(({ ink, style, label }) => [`line is-${ink} ${style ?? ""}`, label])}
        />
      }
    >
      <LineChart
        label="Host load"
        span={job.span}
        times={times}
        lines={lines}
        format={withUnit("%")}
        height={90}
      />
    </Panel>
  );
}

function Charts({
  job,
  host,
  readings: { at, hosts },
}: {
  job: Job;
  host: string;
  readings: Readings;
}) {
  const devices = devicesOf(hosts);
  const events = hosts.flatMap(({ events }) => events);
  if (devices.length + events.length === 0) {
    const leftOut = file && job.overview.checks.length > 0;
    return (
      <Panel title="Readings">
        {leftOut || job.route.zoom ? (
          <Empty>
            There are no readings of {host} {leftOut ? "in this file" : "in this time"}.
          </Empty>
        ) : (
          <NoReadings />
        )}
      </Panel>
    );
  }
  const blame = blameOf(job);
  const gpus = devices.filter(({ kind }) => kind === "gpu");
  const marked = gpus.filter((gpu) => blame(gpu));
  const episodes = episodesOf(
    job,
    job.overview.findings.filter(({ hosts }) => hosts.includes(host)),
  );
  return (
    <>
      {job.span && hasSeries(devices, at) && (
        <>
          <GpuCharts
            title="GPUs, throttling and errors"
            times={at}
            span={job.span}
            peers={gpus.filter((gpu) => !blame(gpu))}
            watched={devices}
            {...{ marked, events, episodes }}
          />
          <Load job={job} times={at} device={devices.find(({ kind }) => kind === "host")} />
        </>
      )}
      <LatestReadings devices={devices} />
      <Events events={events} />
    </>
  );
}

function HostInJob({ job, host }: { job: Job; host: string }) {
  const checks = job.overview.checks.filter((check) => (check.host ?? check.file) === host);
  return (
    <>
      <Await data={useReadings(job, [host])}>
        {(readings) => <Charts {...{ job, host, readings }} />}
      </Await>
      {checks.length > 0 && <Checks job={job} checks={checks} />}
    </>
  );
}

function Past({ history: { incidents, jobs, evidence } }: { history: History<JobEntry> }) {
  return (
    <>
      <Panel title="Incidents that blame it">
        {evidence.length > 0 && <Sentences lines={evidence} />}
        {incidents.length ? (
          <IncidentTable incidents={incidents} />
        ) : (
          <Empty>It has never been blamed.</Empty>
        )}
      </Panel>
      <Panel title="Jobs that it served">
        {jobs.length ? <JobTable jobs={jobs} /> : <Empty>No job of it is on record.</Empty>}
      </Panel>
    </>
  );
}

const useHistory = (of: "hosts" | "gpus", name: string) =>
  useData(`${of} ${name}`, () => fleet.history(of, name), { live: true });

function HostPast({ host }: { host: string }) {
  return <Await data={useHistory("hosts", host)}>{(history) => <Past history={history} />}</Await>;
}

export function JobHostView({ job, host }: { job: Job; host: string }) {
  const findings = job.overview.findings.filter(({ hosts }) => hosts.includes(host));
  return (
    <>
      <section class={findings.length ? "panel verdict bad" : "panel verdict"} aria-label="Verdict">
        <h2>{host}</h2>
        {findings.map((finding) => (
          <a key={finding.id} href={findingHref(job, finding)}>
            {finding.summary}
          </a>
        ))}
        {findings.length === 0 && <p class="quiet">No finding of this job blames it.</p>}
      </section>
      <HostInJob job={job} host={host} />
      {!file && <HostPast host={host} />}
    </>
  );
}

function LatestJob({ entry, host, route }: { entry: JobEntry; host: string; route: Route }) {
  const overview = useData(`overview ${entry.key}`, jobSource(entry.key).overview, {
    live: entry.state !== "ended",
  });
  return (
    <>
      <div class="toolbar">
        <span class="quiet">
          Readings during its latest job:{" "}
          <a href={href(["job", entry.key, "host", host])}>{jobName(entry)}</a>
        </span>
        <span class="push" />
        <Zoom zoom={route.zoom} />
      </div>
      <Await data={overview}>
        {(value) => <HostInJob job={jobOf(value, route)} host={host} />}
      </Await>
    </>
  );
}

export function HistoryView({
  of,
  name,
  route,
}: {
  of: "hosts" | "gpus";
  name: string;
  route: Route;
}) {
  return (
    <>
      <h1>{name}</h1>
      <Await data={useHistory(of, name)}>
        {(history) => {
          const { jobs, incidents } = history;
          const host = history.host ?? history.gpus[0]?.host;
          const latest = jobs.toSorted((a, b) => (b.updated ?? 0) - (a.updated ?? 0))[0];
          return (
            <>
              <section class="panel" aria-label="Summary">
                <Stats
                  stats={[
                    of === "gpus" && host !== undefined && { label: "Host", value: host },
                    {
                      label: "Blamed in",
                      value: count(new Set(incidents.map(({ job_key }) => job_key)).size),
                      note: `of ${plural(jobs.length, "job")}`,
                    },
                    {
                      label: "Open incidents",
                      value: count(incidents.filter(({ open }) => open).length),
                    },
                    {
                      label: "Lost",
                      value: gpuHours(
                        incidents.reduce(
                          (sum, { gpu_hours_lost }) => sum + (gpu_hours_lost ?? 0),
                          0,
                        ),
                      ),
                      note: "GPU-hours",
                    },
                  ]}
                />
              </section>
              <Past history={history} />
              {latest && host && <LatestJob entry={latest} host={host} route={route} />}
            </>
          );
        }}
      </Await>
    </>
  );
}
