// The charts of a whole job: lateness, step time and bandwidth.

import { useMemo, useState } from "preact/hooks";
import type { BandwidthSeries, Charts, Finding, Layout } from "../api/job";
import { decodeHeat, HeatMap, type HeatRow } from "../charts/heat_map";
import { type Episode, LineChart } from "../charts/line_chart";
import { episodeOf, findingsInScope, identityOf, type Job, rowsInScope } from "../data/job";
import { change, go, jobHref } from "../data/route";
import {
  bytes,
  count,
  duration,
  type Identity,
  naturalOrder,
  percent,
  plural,
  rankLabel,
  rankName,
  rate,
  ratio,
} from "../ui/format";
import { Choice, Empty, Legend, Panel, Sentence } from "../ui/parts";
import { findingHref, kindName, reach, subjectOf } from "./verdict";

export function episodesOf(job: Job, findings = findingsInScope(job)): Episode[] {
  return findings.flatMap((finding) => {
    const episode = episodeOf(job, finding);
    return episode ? { ...episode, label: `${kindName(finding.kind)}, ${subjectOf(finding)}` } : [];
  });
}

const keyOf = ({ rank, host, gpu }: Identity) => rank ?? `${host} ${gpu}`;

export function blameOf({ overview }: Job): (identity: Identity) => Finding | undefined {
  const blamed = overview.findings.filter(({ kind }) => kind !== "imbalance").toReversed();
  const findings = new Map(
    blamed.flatMap((finding) => finding.ranks.map((rank) => [keyOf(rank), finding] as const)),
  );
  return (identity) => findings.get(keyOf(identity));
}

function heatRows(job: Job, layout: Layout, byRole: boolean): HeatRow[] {
  const blame = blameOf(job);
  const groups = new Map<string, HeatRow[]>();
  for (const row of rowsInScope(job, layout)) {
    const identity = identityOf(layout, row);
    const group = byRole
      ? `role ${layout.rows.role[row] ?? "unknown"}`
      : (identity.host ?? "unknown host");
    if (!groups.has(group)) groups.set(group, []);
    groups
      .get(group)
      ?.push({ row, group, name: rankName(identity), blamed: blame(identity) !== undefined });
  }
  return [...groups].sort(([a], [b]) => naturalOrder(a, b)).flatMap(([, rows]) => rows);
}

export function Lateness({ job, charts }: { job: Job; charts: Charts }) {
  const { layout, span, route, overview } = job;
  const byRole = route.query.group === "role";
  const heat = useMemo(() => charts.heat && decodeHeat(charts.heat), [charts.heat]);
  const rows = useMemo(
    () => (layout ? heatRows(job, layout, byRole) : []),
    [layout, overview, route],
  );
  if (!heat || !span) {
    return (
      <Panel title="Lateness">
        <Empty>
          <Sentence text={charts.no_heat ?? "This input gives no times to draw."} />
        </Empty>
      </Panel>
    );
  }
  function open(identity: Identity) {
    const finding = blameOf(job)(identity);
    if (finding) go(findingHref(job, finding));
    else if (identity.host) go(jobHref(job.key, ["host", identity.host]));
  }
  const tools = (
    <>
      <span class="legend">
        <span>
          0%
          <i class="ramp" />≥ {percent(heat.scale)} of a step
        </span>
        <span>
          <i class="unknown" />
          not measured
        </span>
      </span>
      <Choice
        label="Group ranks"
        value={byRole}
        options={[
          [false, "By host"],
          [true, "By role"],
        ]}
        onChange={(role) => change({ group: role ? "role" : null })}
      />
    </>
  );
  return (
    <Panel
      title="Lateness"
      hint="Each rank's own work beyond its peers'. Drag to zoom."
      tools={tools}
    >
      {!layout || layout.rows.rank.length !== charts.heat?.rows ? (
        <p class="empty loading" aria-busy="true">
          Loading the ranks…
        </p>
      ) : rows.length === 0 ? (
        <Empty>No rank is in this scope.</Empty>
      ) : (
        <HeatMap
          {...{ heat, rows, span }}
          describeRow={(row) => rankLabel(identityOf(layout, row))}
          onPick={(row) => open(identityOf(layout, row))}
        />
      )}
    </Panel>
  );
}

export function StepTime({ job, charts: { steps } }: { job: Job; charts: Charts }) {
  const whole = job.overview.steps;
  if (!job.span || steps.at.length === 0) {
    return (
      <Panel
        title="Step time"
        hint={whole ? "No step ends in this time." : "No repeating step was seen."}
      />
    );
  }
  return (
    <Panel
      title="Step time"
      hint={
        whole &&
        `Median ${duration(whole.p50_s)}, 99th percentile ${duration(whole.p99_s)}, over ${plural(whole.count, "step")}.`
      }
      tools={
        <Legend
          entries={[
            ["line is-peer", "mean"],
            ["band is-peer", "up to the longest"],
            ["is-episode", "episode: click to zoom"],
          ]}
        />
      }
    >
      <LineChart
        label="Step time"
        span={job.span}
        times={steps.at}
        format={duration}
        height={100}
        episodes={episodesOf(job)}
        lines={[
          { label: "longest", values: steps.longest_s, ink: "peer", style: "edge", band: true },
          { label: "mean", values: steps.mean_s, ink: "peer" },
        ]}
      />
    </Panel>
  );
}

function Bandwidth({ job, series }: { job: Job; series: BandwidthSeries }) {
  const { at, least_busbw_gbs, normal_busbw_gbs, busbw_gbs } = series;
  if (!job.span) return null;
  const { from, to } = job.span;
  const finding = job.overview.findings.filter(({ id }) => id === series.finding);
  const worst = Math.min(
    1,
    ...at.map((time, i) => {
      const [least, normal] = [least_busbw_gbs[i], normal_busbw_gbs[i]];
      return time >= from && time <= to && least && normal ? least / normal : 1;
    }),
  );
  const facts = [
    series.communicator,
    plural(series.rank_count, "rank"),
    reach(series.inter_node),
    worst < 1 &&
      `slowest shown: ${percent(1 - worst)} less bandwidth, ${ratio(1 / worst)} the time`,
  ];
  return (
    <Panel
      title={`${series.collective} of ${bytes(series.bytes)}`}
      hint={facts.filter(Boolean).join(" · ")}
      tools={
        <Legend
          entries={[
            ["line is-peer", "bus bandwidth"],
            ["band is-peer", "down to the slowest"],
            ["line dashed is-neutral", "normal"],
          ]}
        />
      }
    >
      <LineChart
        label={`Bus bandwidth of ${series.collective}`}
        span={job.span}
        times={at}
        format={rate}
        height={100}
        episodes={episodesOf(job, finding)}
        lines={[
          { label: "normal", values: normal_busbw_gbs, ink: "neutral", style: "dashed" },
          { label: "bus bandwidth", values: busbw_gbs, ink: "peer", band: true },
          { label: "slowest", values: least_busbw_gbs, ink: "peer", style: "edge" },
        ]}
      />
    </Panel>
  );
}

const CHARTS_AT_A_TIME = 3;

export function Bandwidths({ job, all }: { job: Job; all: BandwidthSeries[] }) {
  const [shown, setShown] = useState(CHARTS_AT_A_TIME);
  const { layout, route } = job;
  const reachesScope = (id: string) =>
    !route.query.hosts ||
    !layout ||
    layout.communicators
      .find((other) => other.id === id)
      ?.rows.some((row) => job.inScope(identityOf(layout, row).host));
  const series = all.filter(
    ({ communicator }) =>
      (!route.query.comm || communicator === route.query.comm) && reachesScope(communicator),
  );
  if (series.length === 0 || !job.span) {
    return (
      <Panel title="Bandwidth">
        <Empty>
          {all.length
            ? "No charted operation is in this scope."
            : "No timed transfer of a known size was seen."}
        </Empty>
      </Panel>
    );
  }
  return (
    <>
      {series.slice(0, shown).map((one) => (
        <Bandwidth
          key={`${one.communicator} ${one.collective} ${one.bytes}`}
          job={job}
          series={one}
        />
      ))}
      {series.length > shown && (
        <button type="button" onClick={() => setShown(shown + CHARTS_AT_A_TIME)}>
          Show more ({count(shown)} of {count(series.length)})
        </button>
      )}
    </>
  );
}
