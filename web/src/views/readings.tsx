// What nodes' sensors read, over time or at one moment.

import { useState } from "preact/hooks";
import type { DeviceReadings, HostReadings, ReadingName } from "../api/job";
import { type Lane, Lanes, type Stretch } from "../charts/lanes";
import { type Episode, type Line, LineChart } from "../charts/line_chart";
import { around, type Span, zoomTo } from "../data/route";
import { count, dateTime, tail, UNKNOWN, withUnit, words } from "../ui/format";
import { Choice, Empty, Legend, Panel } from "../ui/parts";
import { type Column, Table } from "../ui/table";

const GPU_MEASURES = [
  { name: "sm_clock_mhz", label: "Clock", format: withUnit(" MHz") },
  { name: "temperature_c", label: "Temperature", format: withUnit(" °C") },
  { name: "power_w", label: "Power", format: withUnit(" W") },
  { name: "power_limit_w", label: "Power limit", format: withUnit(" W") },
  { name: "utilisation_percent", label: "Busy", format: withUnit("%") },
] as const;

const THROTTLES: [ReadingName, string][] = [
  ["throttle_power_cap", "power cap"],
  ["throttle_thermal", "thermal"],
  ["throttle_power_brake", "power brake"],
  ["throttle_hardware", "hardware slow"],
  ["throttle_clock_setting", "clock setting"],
];
const ERRORS: [ReadingName, string][] = [
  ["link_errors", "link errors"],
  ["retransmissions", "retransmissions"],
  ["memory_errors", "memory errors"],
];
const MOST_SINGLE_PEERS = 8;
const LONGEST_BRIDGE = 4; // times the usual gap

export interface Device extends DeviceReadings {
  host: string;
}

const isCount = (name: string) => ERRORS.some(([error]) => error === name);

/** Fills the bins between two samples. A gap far longer than usual stays one. */
function bridged(name: string, values: (number | null)[]): (number | null)[] {
  const read = values.flatMap((value, i) => (value === null ? [] : i));
  const gaps = read.slice(1).map((next, i) => next - (read[i] ?? 0));
  const usual = gaps.toSorted((a, b) => a - b)[gaps.length >> 1] ?? 0;
  const filled = [...values];
  gaps.forEach((gap, i) => {
    const last = read[i] ?? 0;
    if (gap <= LONGEST_BRIDGE * usual)
      filled.fill(isCount(name) ? 0 : (values[last] ?? null), last + 1, last + gap);
  });
  return filled;
}

export const devicesOf = (hosts: HostReadings[]): Device[] =>
  hosts.flatMap(({ host, devices }) =>
    devices.map((device) => {
      const series = Object.entries(device.series).map(([name, values]) => [
        name,
        bridged(name, values),
      ]);
      return { ...device, host, series: Object.fromEntries(series) };
    }),
  );

const nameOf = ({ host, label, rank }: Device) =>
  `${rank === null ? "" : `rank ${rank} · `}${tail(host)} · ${label}`;

/** Each peer, or where they are many their median and their range. */
function peerLines(peers: Device[], name: ReadingName, times: number[]): Line[] {
  if (peers.length <= MOST_SINGLE_PEERS) {
    return peers.map((peer) => ({
      label: nameOf(peer),
      values: peer.series[name] ?? [],
      ink: "peer",
      style: "faint",
    }));
  }
  const sorted = times.map((_, i) =>
    peers.flatMap(({ series }) => series[name]?.[i] ?? []).sort((a, b) => a - b),
  );
  const quantile = (share: number) =>
    sorted.map((values) => values[Math.round(share * (values.length - 1))] ?? null);
  return [
    { label: "highest peer", values: quantile(1), ink: "peer", style: "edge", band: true },
    { label: "lowest peer", values: quantile(0), ink: "peer", style: "edge" },
    { label: `median of ${peers.length} peers`, values: quantile(0.5), ink: "peer" },
  ];
}

/** Runs of bins in which any of the devices shows `name`. */
function stretchesOf(devices: Device[], name: ReadingName, times: number[]): Stretch[] {
  const half_s = ((times[1] ?? 0) - (times[0] ?? 0)) / 2;

  const runs: (Span & { last: number; total: number; where: Set<string> })[] = [];
  times.forEach((time, i) => {
    for (const device of devices) {
      const value = device.series[name]?.[i];
      if (!value) continue;
      let run = runs.at(-1);
      if (!run || run.last < i - 1) {
        run = { from: time - half_s, to: time, last: i, total: 0, where: new Set() };
        runs.push(run);
      }
      Object.assign(run, { to: time + half_s, last: i, total: run.total + value });
      run.where.add(`${device.host} ${device.label}`);
    }
  });
  return runs.map(({ from, to, total, where }) => ({
    from,
    to,
    ink: "late",
    label: `${isCount(name) ? `${count(total)} new` : "Clock held down"} on ${[...where].join(", ")}`,
  }));
}

interface Props {
  title: string;
  times: number[];
  span: Span;
  /** GPUs to draw boldly, and those to draw behind them. */
  marked: Device[];
  peers: Device[];
  /** Whose throttling and errors to draw. */
  watched: Device[];
  events: HostReadings["events"];
  episodes: Episode[];
}

export function GpuCharts({ title, times, span, marked, peers, watched, events, episodes }: Props) {
  const [chosen, setChosen] = useState<ReadingName>("sm_clock_mhz");
  const read = (devices: Device[], name: ReadingName) =>
    devices.filter(({ series }) => series[name]?.some((value) => value !== null));
  const measures = GPU_MEASURES.filter(({ name }) => read([...marked, ...peers], name).length > 0);
  const measure = measures.find(({ name }) => name === chosen) ?? measures[0];
  const unread = [...THROTTLES, ...ERRORS].filter(([name]) => read(watched, name).length === 0);
  const all: Lane[] = [...THROTTLES, ...ERRORS]
    .filter((entry) => !unread.includes(entry))
    .map(([name, label]) => ({
      label,
      marked: true,
      stretches: stretchesOf(watched, name, times),
    }));
  const lanes = all.filter(({ stretches }) => stretches.length > 0);
  const quiet = all.filter((lane) => !lanes.includes(lane));
  const timed = events.flatMap(({ at, text }) =>
    at === null ? [] : { from: at, to: at, ink: "late", label: text },
  );
  if (timed.length > 0) lanes.push({ label: "events", marked: true, stretches: timed });

  const legend: [string, string][] = [];
  if (marked[0])
    legend.push([
      "line is-late",
      marked.length === 1 ? nameOf(marked[0]) : `${marked.length} blamed GPUs`,
    ]);
  if (peers.length > 0)
    legend.push(["line is-peer", `${peers.length} ${marked.length ? "peers" : "GPUs"}`]);
  const tools = measure && (
    <>
      <Legend entries={legend} />
      <Choice<ReadingName>
        label="Reading"
        value={measure.name}
        options={measures.map(({ name, label }) => [name, label])}
        onChange={setChosen}
      />
    </>
  );
  return (
    <Panel title={title} tools={tools}>
      {measure ? (
        <LineChart
          label={measure.label}
          format={measure.format}
          bare={lanes.length > 0}
          {...{ span, times, episodes }}
          lines={[
            ...peerLines(read(peers, measure.name), measure.name, times),
            ...read(marked, measure.name).map(
              (gpu): Line => ({
                label: nameOf(gpu),
                values: gpu.series[measure.name] ?? [],
                ink: "late",
                style: "bold",
              }),
            ),
          ]}
        />
      ) : (
        <Empty>No GPU was read in this time.</Empty>
      )}
      {lanes.length > 0 && (
        <Lanes
          label="Throttle reasons and errors"
          span={span}
          lanes={lanes}
          onPick={({ from, to }) => zoomTo(around(from, to))}
        />
      )}
      <small class="quiet">
        {quiet.length > 0 && `Read and not seen: ${quiet.map(({ label }) => label).join(", ")}. `}
        {unread.length > 0 && `Not read: ${unread.map(([, label]) => label).join(", ")}.`}
      </small>
    </Panel>
  );
}

export const hasSeries = (devices: Device[], times: number[]) =>
  times.length > 1 && devices.some(({ series }) => Object.keys(series).length > 0);

function throttledBy({ latest }: Device): string {
  if (THROTTLES.every(([name]) => latest[name] === undefined)) return UNKNOWN;
  return THROTTLES.flatMap(([name, label]) => (latest[name] ? label : [])).join(", ") || "no";
}

export function LatestReadings({ devices }: { devices: Device[] }) {
  const rows = devices.filter(({ kind }) => kind !== "host");
  if (rows.length === 0) return null;
  const figures = [
    ...GPU_MEASURES,
    ...ERRORS.map(([name, label]) => ({
      name,
      label: label[0]?.toUpperCase() + label.slice(1),
      format: count,
    })),
  ]
    .filter(({ name }) => rows.some(({ latest }) => latest[name] !== undefined))
    .map(
      ({ name, label, format }): Column<Device> => ({
        head: label,
        kind: "number",
        order: ({ latest }) => latest[name] ?? null,
        cell: ({ latest }) => format(latest[name]),
      }),
    );
  return (
    <Panel title="Latest readings" hint="A dash was not read.">
      <Table
        rows={rows}
        first={16}
        columns={[
          { head: "Device", cell: nameOf },
          ...figures,
          { head: "Throttled", cell: throttledBy },
        ]}
      />
    </Panel>
  );
}

export function Events({ events }: { events: HostReadings["events"] }) {
  if (events.length === 0) return null;
  return (
    <Panel title="Events">
      <Table
        rows={events}
        columns={[
          { head: "Time", cell: ({ at }) => dateTime(at) },
          { head: "Kind", cell: ({ kind, code }) => `${words(kind)} ${code || ""}` },
          { head: "Message", kind: "wide", cell: ({ text }) => <code>{text}</code> },
        ]}
      />
    </Panel>
  );
}
