// Lines over time, with bands between them and episodes behind them.

import type uPlot from "uplot";
import { around, type Span, zoomTo } from "../data/route";
import { clock } from "../ui/format";
import { colour } from "../ui/theme";
import { fillSpan, type Pointer, type Surface, TimePlot } from "./time_plot";

export interface Line {
  label: string;
  values: (number | null)[];
  /** A colour of the theme. */
  ink: string;
  style?: "bold" | "dashed" | "faint" | "edge";
  /** Shades down to the line that follows. */
  band?: boolean;
}

export interface Episode extends Span {
  label: string;
}

interface Props {
  label: string;
  span: Span;
  times: number[];
  lines: Line[];
  /** Gives a value its unit. */
  format: (value: number | null | undefined) => string;
  episodes?: Episode[];
  height?: number;
  bare?: boolean;
}

const MOST_TIP_LINES = 10;

function seriesOf({ ink, style }: Line): uPlot.Series {
  // A value between two gaps has no line to stand on.
  const alone = (plot: uPlot, series: number) => {
    const values = [...(plot.data[series] ?? [])];
    return values.flatMap((value, i) =>
      value != null && values[i - 1] == null && values[i + 1] == null ? i : [],
    );
  };
  return {
    stroke: style === "edge" ? "transparent" : colour(ink),
    width: style === "bold" ? 2 : style === "faint" ? 1 : 1.5,
    dash: style === "dashed" ? [5, 4] : undefined,
    points: {
      show: false,
      size: 4,
      width: 0,
      fill: colour(ink),
      filter: style === "edge" ? undefined : alone,
    },
  };
}

function nearest(times: number[], time: number): number {
  const after = times.findIndex((other) => other >= time);
  if (after < 0) return times.length - 1;
  return after > 0 && time - (times[after - 1] ?? 0) < (times[after] ?? 0) - time
    ? after - 1
    : after;
}

export function LineChart({
  label,
  span,
  times,
  lines,
  format,
  episodes = [],
  height = 130,
  bare,
}: Props) {
  const episodeAt = ({ time, width }: Pointer) => {
    const slack = (3 * (span.to - span.from)) / width;
    const under = episodes.filter(({ from, to }) => time >= from - slack && time <= to + slack);
    return under.sort((a, b) => a.to - a.from - (b.to - b.from))[0];
  };
  function paint(surface: Surface) {
    for (const episode of episodes) {
      surface.pen.fillStyle = colour("episode");
      fillSpan(surface, episode, 0, surface.height, 3);
    }
  }
  function describe(at: Pointer) {
    const i = nearest(times, at.time);
    const episode = episodeAt(at);
    return [
      clock(times[i], (span.to - span.from) / 100),
      ...lines
        .filter(({ values }) => values[i] != null)
        .slice(-MOST_TIP_LINES)
        .map((line) => `${line.label}: ${format(line.values[i])}`),
      episode ? `${episode.label}: click to zoom` : null,
    ];
  }
  function onPick(at: Pointer) {
    const episode = episodeAt(at);
    if (episode) zoomTo(around(episode.from, episode.to));
  }
  const options = () => ({
    series: [{}, ...lines.map(seriesOf)],
    bands: lines.flatMap(({ band, ink }, i): uPlot.Band[] =>
      band ? [{ series: [i + 1, i + 2], fill: `${colour(ink)}33` }] : [],
    ),
    axis: { space: 32, values: (_: uPlot, ticks: number[]) => ticks.map((tick) => format(tick)) },
    scale: {
      range: (_: uPlot, __: number, most: number): [number, number] => [0, 1.12 * most || 1],
    },
  });
  const shape = JSON.stringify([label, lines.map(({ ink, style, band }) => [ink, style, band])]);
  return (
    <TimePlot
      {...{ label, span, height, bare, paint, describe }}
      lines={{ data: [times, ...lines.map(({ values }) => values)], shape, options }}
      onPick={episodes.length ? onPick : undefined}
    />
  );
}
