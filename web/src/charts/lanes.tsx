// Rows of stretches of time: a timeline of ranks, or when a GPU was throttled.

import type { Span } from "../data/route";
import { clock, duration } from "../ui/format";
import { colour } from "../ui/theme";
import { fillSpan, type Pointer, type Surface, TimePlot, writeInGutter } from "./time_plot";

export interface Stretch extends Span {
  /** A colour of the theme. */
  ink: string;
  label: string;
  /** The top and the height, as shares of the lane's. */
  level?: [number, number];
}

export interface Lane {
  label: string;
  marked?: boolean;
  /** Later ones are painted over earlier ones. */
  stretches: Stretch[];
}

interface Props {
  label: string;
  span: Span;
  lanes: Lane[];
  onPick?: (stretch: Stretch) => void;
}

const LANE_PX = 20;
const GAP_PX = 2;

export function Lanes({ label, span, lanes, onPick }: Props) {
  function paint(surface: Surface) {
    const inks = new Map<string, string>();
    const inner = LANE_PX - 2 * GAP_PX;
    lanes.forEach((lane, row) => {
      const top = row * LANE_PX + GAP_PX;
      writeInGutter(surface, lane.label, top + inner / 2, lane.marked ? "bad" : "quiet");
      surface.pen.fillStyle = colour("grid");
      surface.pen.fillRect(0, top + inner / 2, surface.width, 1);
      for (const stretch of lane.stretches) {
        const ink = inks.get(stretch.ink) ?? colour(stretch.ink);
        const [down, height] = stretch.level ?? [0, 1];
        inks.set(stretch.ink, ink);
        surface.pen.fillStyle = ink;
        fillSpan(
          surface,
          stretch,
          top + down * inner,
          height * inner,
          onPick || stretch.from === stretch.to ? 2 : 0.5,
        );
      }
    });
  }
  function under({ time, y, width }: Pointer) {
    const lane = lanes[Math.floor(y / LANE_PX)];
    const near = (slack: number) =>
      lane?.stretches.findLast(({ from, to }) => time >= from - slack && time <= to + slack);
    return { lane, stretch: near(0) ?? near((3 * (span.to - span.from)) / width) };
  }
  function describe(at: Pointer) {
    const { lane, stretch } = under(at);
    if (!lane || !stretch) return null;
    const length = stretch.to - stretch.from;
    return [
      lane.label,
      stretch.label,
      clock(stretch.from, (span.to - span.from) / 100) +
        (length > 0 ? `, for ${duration(length)}` : ""),
    ];
  }
  function pick(at: Pointer) {
    const { stretch } = under(at);
    if (stretch) onPick?.(stretch);
  }
  return (
    <TimePlot
      {...{ label, span, paint, describe }}
      height={lanes.length * LANE_PX}
      rowHeight={LANE_PX}
      onPick={onPick && pick}
    />
  );
}
