// Every rank, with where its time went.

import { identityOf, type Job, rowsInScope } from "../data/job";
import { jobHref } from "../data/route";
import { rankName, UNKNOWN, withUnit } from "../ui/format";
import { Badge, Empty, Panel } from "../ui/parts";
import { type Column, Table } from "../ui/table";
import { HostLink } from "./checks";
import { blameOf } from "./job_charts";
import { findingHref, kindName } from "./verdict";

// One unit for the whole table, so that ranks can be compared by eye.
const seconds = withUnit(" s");

export function Ranks({ job }: { job: Job }) {
  const { layout } = job;
  if (!layout)
    return (
      <p class="empty loading" aria-busy="true">
        Loading the ranks…
      </p>
    );
  const rows = rowsInScope(job, layout);
  const blame = blameOf(job);
  const who = (row: number) => identityOf(layout, row);
  const figure = (
    head: string,
    values: (number | null)[],
    format = (value?: number | null) => `${value ?? UNKNOWN}`,
  ): Column<number> => ({
    head,
    kind: "number",
    order: (row) => values[row] ?? null,
    cell: (row) => format(values[row]),
  });
  function verdict(row: number) {
    const finding = blame(who(row));
    return (
      finding && (
        <a href={findingHref(job, finding)}>
          <Badge tone="bad">{kindName(finding.kind)}</Badge>
        </a>
      )
    );
  }
  return (
    <Panel
      title="Ranks"
      hint="Over the whole job. A late rank works longer than its role, and waits less."
    >
      {rows.length === 0 ? (
        <Empty>No rank is in this scope.</Empty>
      ) : (
        <Table
          rows={rows}
          first={32}
          columns={[
            { head: "Rank", cell: (row) => rankName(who(row)) },
            {
              head: "Host",
              order: (row) => who(row).host,
              cell: (row) => <HostLink job={job} host={who(row).host} />,
            },
            figure("GPU", layout.rows.gpu),
            figure("Role", layout.rows.role),
            figure("Work", layout.rows.compute_s, seconds),
            figure("Wait", layout.rows.wait_s, seconds),
            figure("Transfer", layout.rows.transfer_s, seconds),
            { head: "Finding", kind: "wide", cell: verdict },
            {
              head: "Profile",
              cell: (row) =>
                who(row).rank !== null && (
                  <a href={jobHref(job.key, ["flame"], { rank: who(row).rank })}>flamegraph</a>
                ),
            },
          ]}
        />
      )}
    </Panel>
  );
}
