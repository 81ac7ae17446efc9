// The five checks. One that could not be read never looks clean.

import type { Check, Overview } from "../api/job";
import type { Job } from "../data/job";
import { jobHref } from "../data/route";
import { count, tail, words } from "../ui/format";
import { Badge, Empty, Panel, Sentence } from "../ui/parts";
import { Table } from "../ui/table";

const LOOKS = {
  found: { tone: "bad" },
  unreadable: { tone: "warn", mark: "?" },
  clean: { tone: "good" },
} as const;
const STATUSES = ["found", "unreadable", "clean"] as const;

export function HostLink({ job, host }: { job: Job; host: string | null }) {
  return host ? <a href={jobHref(job.key, ["host", host])}>{host}</a> : null;
}

export const NoReadings = () => (
  <Empty>
    <Sentence text="No node was read. Start the job under `laggard run`, or keep `laggard agent` on its nodes." />
  </Empty>
);

function CheckTable({ job, checks }: { job: Job; checks: Check[] }) {
  const hosts = new Set(checks.map(({ host, file }) => host ?? file));
  return (
    <Table
      rows={checks}
      first={10}
      columns={[
        hosts.size > 1 && {
          head: "Host",
          cell: ({ host, file }) => (host ? <HostLink job={job} host={host} /> : tail(file ?? "")),
        },
        { head: "Check", cell: ({ name }) => words(name) },
        { head: "Result", cell: ({ status }) => <Badge {...LOOKS[status]}>{status}</Badge> },
        { head: "Detail", kind: "wide", cell: ({ detail }) => <Sentence text={detail} /> },
      ]}
    />
  );
}

export function Checks({ job, checks }: { job: Job; checks: Check[] }) {
  const hosts = [...new Set(checks.map(({ host }) => host))];
  return (
    <Panel
      title="The five checks"
      hint={hosts.length === 1 && <HostLink job={job} host={hosts[0] ?? null} />}
    >
      {checks.length ? <CheckTable job={job} checks={checks} /> : <NoReadings />}
    </Panel>
  );
}

function Counts({ counts }: { counts: Overview["check_counts"][number] }) {
  return (
    <span class="toolbar">
      {STATUSES.filter((status) => counts[status] > 0).map((status) => (
        <Badge key={status} {...LOOKS[status]}>
          {count(counts[status])} {status}
        </Badge>
      ))}
    </span>
  );
}

export function JobChecks({ job }: { job: Job }) {
  const { checks, check_counts } = job.overview;
  const inScope = checks.filter(({ host }) => job.inScope(host));
  return (
    <Panel title="The five checks" hint="Hosts of the whole job, by result.">
      {checks.length === 0 ? (
        <NoReadings />
      ) : (
        <>
          <dl class="facts">
            {check_counts.map((counts) => [
              <dt key="name">{words(counts.name)}</dt>,
              <dd key="counts">
                <Counts counts={counts} />
              </dd>,
            ])}
          </dl>
          <details>
            <summary class="quiet">Host by host</summary>
            <CheckTable
              job={job}
              checks={inScope.toSorted(
                (a, b) => STATUSES.indexOf(a.status) - STATUSES.indexOf(b.status),
              )}
            />
          </details>
        </>
      )}
    </Panel>
  );
}
