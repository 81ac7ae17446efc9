// Lateness, ranks by time. Where cells share a pixel it shows their maximum, so none is lost.

import { useMemo } from "preact/hooks";
import type { HeatMap as HeatJson } from "../api/job";
import type { Span } from "../data/route";
import { clock, count, percent } from "../ui/format";
import { colour } from "../ui/theme";
import { ramp } from "./ramp";
import { type Pointer, type Surface, TimePlot, writeInGutter } from "./time_plot";

const UNKNOWN_BYTE = 255;
const BYTE_PER_SHARE = 250;
const MOST_HEIGHT_PX = 336;
const THINNEST_BAND_PX = 3;
const THICKEST_BAND_PX = 18;
const LABEL_PX = 13;
const SCALES = [0.1, 0.2, 0.3, 0.5, 1];

export interface Heat extends Span {
  bins: number;
  /** Row by row. */
  cells: Uint8Array;
  /** The share that takes the strongest colour. */
  scale: number;
}

export function decodeHeat({ from, to, bins, cells: base64 }: HeatJson): Heat {
  const text = atob(base64);
  const cells = new Uint8Array(text.length);
  const counts = new Uint32Array(256);
  for (let i = 0; i < text.length; i++) {
    const byte = text.charCodeAt(i);
    cells[i] = byte;
    counts[byte] = (counts[byte] ?? 0) + 1;
  }
  // What lasts a tenth of the time sets the scale: one spike must not make the rest pale.
  let level = UNKNOWN_BYTE;
  for (let above = 0; level > 0 && above < bins / 10; ) above += counts[--level] ?? 0;
  return {
    from,
    to,
    bins,
    cells,
    scale: SCALES.find((scale) => scale * BYTE_PER_SHARE >= level) ?? 1,
  };
}

export interface HeatRow {
  /** A row of the cells. */
  row: number;
  /** Rows of one group follow each other. */
  group: string;
  name: string;
  blamed: boolean;
}

interface Props {
  heat: Heat;
  rows: HeatRow[];
  span: Span;
  describeRow: (row: number) => string;
  onPick: (row: number) => void;
}

/** Rows that share one stripe of the picture, with their largest value in each bin; -1 is unknown. */
interface Band {
  rows: HeatRow[];
  peaks: Int16Array;
}

function bandsOf({ cells, bins }: Heat, rows: HeatRow[]): Band[] {
  const size = Math.ceil(rows.length / (MOST_HEIGHT_PX / THINNEST_BAND_PX));
  return Array.from({ length: Math.ceil(rows.length / size) }, (_, i) => {
    const band = {
      rows: rows.slice(i * size, (i + 1) * size),
      peaks: new Int16Array(bins).fill(-1),
    };
    for (const { row } of band.rows) {
      for (let bin = 0; bin < bins; bin++) {
        const byte = cells[row * bins + bin] ?? UNKNOWN_BYTE;
        if (byte !== UNKNOWN_BYTE && byte > (band.peaks[bin] ?? -1)) band.peaks[bin] = byte;
      }
    }
    return band;
  });
}

/** Names blamed ranks, then groups, then other ranks, wherever there is still room. */
function paintLabels(surface: Surface, bands: Band[], bandPx: number) {
  const taken: number[] = [];
  function label(band: number, text: string, ink: string, room = LABEL_PX) {
    const y = (band + 0.5) * bandPx;
    if (taken.some((other) => Math.abs(other - y) < room)) return false;
    taken.push(y);
    writeInGutter(surface, text, y, ink);
    return true;
  }
  bands.forEach(({ rows }, i) => {
    const blamed = rows.find((row) => row.blamed);
    if (blamed) label(i, `${blamed.name} ▸`, "bad");
  });
  const roomy = bandPx >= LABEL_PX;
  bands.forEach(({ rows: [first] }, i) => {
    if (!first) return;
    const opens = first.group !== bands[i - 1]?.rows[0]?.group;
    if (opens && !roomy) {
      const after = bands.findIndex(({ rows }, next) => next > i && rows[0]?.group !== first.group);
      const last = (after < 0 ? bands.length : after) - 1;
      for (const at of [(i + last) / 2, i + 1, last - 1]) {
        if (at >= i && at <= last && label(at, first.group, "quiet", 1.3 * LABEL_PX)) break;
      }
    }
    if (opens && roomy) label(i, `${first.group} · ${first.name.replace("rank ", "")}`, "text");
    else if (roomy) label(i, first.name, "quiet");
  });
}

function paintCells({ pen, width, height, x }: Surface, heat: Heat, bands: Band[], bandPx: number) {
  pen.save();
  pen.beginPath();
  pen.rect(0, 0, width, height);
  pen.clip();
  pen.strokeStyle = colour("grid");
  pen.beginPath();
  for (let left = -height; left < width; left += 7) {
    pen.moveTo(left, height);
    pen.lineTo(left + height, 0);
  }
  pen.stroke();
  const shade = ramp();
  const edge = (bin: number) =>
    Math.round(
      Math.max(-1, Math.min(width + 1, x(heat.from + ((heat.to - heat.from) * bin) / heat.bins))),
    );
  bands.forEach(({ peaks }, i) => {
    let peak = -1;
    for (let bin = 0; bin < heat.bins; bin++) {
      const [left, right] = [edge(bin), edge(bin + 1)];
      if (right < 0 || left > width) continue;
      peak = Math.max(peak, peaks[bin] ?? -1);
      if (right === left) continue;
      if (peak >= 0) {
        pen.fillStyle = shade(peak / BYTE_PER_SHARE / heat.scale);
        pen.fillRect(left, i * bandPx, right - left, bandPx);
      }
      peak = -1;
    }
  });
  const starts = [...bands.keys()].filter(
    (i) => i > 0 && bands[i]?.rows[0]?.group !== bands[i - 1]?.rows[0]?.group,
  );
  pen.fillStyle = colour("panel");
  if (starts.length * LABEL_PX < height)
    for (const i of starts) pen.fillRect(0, i * bandPx, width, 1);
  pen.restore();
}

export function HeatMap({ heat, rows, span, describeRow, onPick }: Props) {
  const bands = useMemo(() => bandsOf(heat, rows), [heat, rows]);
  const bandPx = Math.min(THICKEST_BAND_PX, Math.floor(MOST_HEIGHT_PX / bands.length));
  function paint(surface: Surface) {
    paintCells(surface, heat, bands, bandPx);
    paintLabels(surface, bands, bandPx);
  }
  function latestAt({ time, y }: Pointer) {
    const band = bands[Math.floor(y / bandPx)];
    const bin = Math.floor(((time - heat.from) / (heat.to - heat.from)) * heat.bins);
    const peak = band?.peaks[bin] ?? -1;
    const row =
      band?.rows.find(({ row }) => heat.cells[row * heat.bins + bin] === peak) ?? band?.rows[0];
    return band && row && { row: row.row, peak, among: band.rows.length };
  }
  function describe(at: Pointer) {
    const latest = latestAt(at);
    if (!latest) return null;
    return [
      describeRow(latest.row),
      latest.peak < 0
        ? "Not measured"
        : `Late by ${percent(latest.peak / BYTE_PER_SHARE)} of a step`,
      latest.among > 1 && `The latest of ${count(latest.among)} ranks in this stripe`,
      clock(at.time, (span.to - span.from) / 100),
    ];
  }
  function pick(at: Pointer) {
    const latest = latestAt(at);
    if (latest) onPick(latest.row);
  }
  return (
    <TimePlot
      label="Lateness of ranks over time"
      {...{ span, paint, describe }}
      height={bands.length * bandPx}
      rowHeight={bandPx}
      onPick={pick}
    />
  );
}
