// A few steps, rank by rank: work, wait and transfer.

import type { Timeline as TimelineJson, TimelineRow } from "../api/job";
import { Lanes, type Stretch } from "../charts/lanes";
import type { Span } from "../data/route";
import { bytes, duration, rankName } from "../ui/format";
import { Legend, Panel } from "../ui/parts";

// Operations run beside work and each other, so waits lie within transfers' height, on top.
function stretchesOf({ from, kinds }: TimelineJson, { work, operations }: TimelineRow): Stretch[] {
  const stretch = (start_s: number, length_s: number, ink: string, label: string): Stretch[] =>
    length_s > 0
      ? [
          {
            from: from + start_s,
            to: from + start_s + length_s,
            ink,
            label,
            level: ink === "wait" ? [0.25, 0.5] : undefined,
          },
        ]
      : [];
  const names = kinds.map(
    (kind) =>
      `${kind.collective}${kind.bytes ? ` of ${bytes(kind.bytes)}` : ""} on ${kind.communicator}`,
  );
  return [
    ...work.flatMap(([start_s, length_s]) => stretch(start_s, length_s, "work", "Own work")),
    ...operations.flatMap(([start_s, wait_s, transfer_s, kind]) =>
      stretch(start_s + wait_s, transfer_s, "transfer", `Transfer in ${names[kind]}`),
    ),
    ...operations.flatMap(([start_s, wait_s, , kind]) =>
      stretch(start_s, wait_s, "wait", `Wait in ${names[kind]}`),
    ),
  ];
}

export function Timeline({ timeline, zoom }: { timeline: TimelineJson; zoom: Span | null }) {
  const whole = { from: timeline.from, to: timeline.from + timeline.duration_s };
  const inside =
    zoom &&
    zoom.to - zoom.from < timeline.duration_s &&
    zoom.from < whole.to &&
    zoom.to > whole.from;
  const lanes = timeline.rows.map((row) => ({
    label: rankName(row.rank) + (row.part === "origin" ? " ▸" : ""),
    marked: row.part === "origin",
    stretches: stretchesOf(timeline, row),
  }));
  const ends = timeline.step_ends_s.map((end_s) => ({
    from: whole.from + end_s,
    to: whole.from + end_s,
    ink: "text",
    label: "A step ends",
  }));
  if (ends.length > 0) lanes.push({ label: "step ends", marked: false, stretches: ends });
  return (
    <Panel
      title="A few steps"
      hint={`${duration(timeline.duration_s)} of the episode, on an axis of its own.`}
      tools={
        <Legend
          entries={[
            ["is-work", "work"],
            ["thin is-wait", "wait"],
            ["is-transfer", "transfer"],
          ]}
        />
      }
    >
      <Lanes
        label="Work, wait and transfer of each rank"
        span={inside ? zoom : whole}
        lanes={lanes}
      />
    </Panel>
  );
}
