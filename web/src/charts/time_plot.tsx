// What every chart over time shares: the axis, the cursor, the tooltip, zoom and the keyboard.

import { useLayoutEffect, useRef } from "preact/hooks";
import uPlot from "uplot";
import { type Span, zoomByKey, zoomTo } from "../data/route";
import { clock, day } from "../ui/format";
import { chartFont, colour, useTheme } from "../ui/theme";
import { hideTip, showTip } from "../ui/tip";

// The same for all charts, so that those on one page line up.
const GUTTER_PX = 104;
const AXIS_PX = 36;
const TOP_PX = 8;
const TICK_SPACING_PX = 110;
const KEY_STEP_PX = 8;
const LEAST_DRAG_PX = 4;

/** The plotting area in CSS pixels, with its top left corner at 0, 0. */
export interface Surface {
  pen: CanvasRenderingContext2D;
  width: number;
  height: number;
  x: (time: number) => number;
}

export interface Pointer {
  time: number;
  x: number;
  y: number;
  width: number;
}

export interface TimePlotProps {
  label: string;
  span: Span;
  /** Of the plotting area. */
  height: number;
  /** Lines for uPlot to draw. `options` is read again only when `shape` changes. */
  lines?: {
    data: uPlot.AlignedData;
    shape: string;
    options: () => Pick<uPlot.Options, "series" | "bands"> & {
      axis: uPlot.Axis;
      scale: uPlot.Scale;
    };
  };
  /** The chart below it has the time axis. */
  bare?: boolean;
  /** Paints under the lines. */
  paint?: (surface: Surface) => void;
  describe: (at: Pointer) => (string | false | null)[] | null;
  onPick?: (at: Pointer) => void;
  /** How far the arrow keys move the cursor up and down. */
  rowHeight?: number;
}

const TICKS_S = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200, 86400,
];

function tickStep({ from, to }: Span, width: number): number {
  const least = ((to - from) * TICK_SPACING_PX) / Math.max(width, TICK_SPACING_PX);
  if (least > 0.5) return TICKS_S.find((step) => step >= least) ?? 86400 * Math.ceil(least / 86400);
  const decade = 10 ** Math.floor(Math.log10(least));
  return decade * ([1, 2, 5].find((times) => times * decade >= least) ?? 10);
}

function timeAxis(span: () => Span): uPlot.Axis {
  const step = (plot: uPlot) => tickStep(span(), plot.width - GUTTER_PX);
  return {
    size: AXIS_PX,
    gap: 2,
    grid: { show: false },
    splits(plot) {
      const { from, to } = span();
      const zone_s = new Date(from * 1000).getTimezoneOffset() * 60;
      const first = Math.ceil((from - zone_s) / step(plot)) * step(plot) + zone_s;
      return Array.from(
        { length: Math.floor((to - first) / step(plot)) + 1 },
        (_, i) => first + i * step(plot),
      );
    },
    values: (plot, times) =>
      times.map(
        (time, i) =>
          clock(time, step(plot)) +
          (i === 0 || day(time) !== day(times[i - 1]) ? `\n${day(time)}` : ""),
      ),
  };
}

function pointerOf(plot: uPlot): Pointer | null {
  const { left: x = -1, top: y = -1 } = plot.cursor;
  return x < 0 || y < 0
    ? null
    : { x, y, time: plot.posToVal(x, "x"), width: plot.over.clientWidth };
}

function paint(plot: uPlot, { paint, span }: TimePlotProps) {
  const scale = uPlot.pxRatio;
  const { ctx: pen, bbox } = plot;
  const width = bbox.width / scale;
  pen.save();
  pen.translate(bbox.left, bbox.top);
  pen.scale(scale, scale);
  pen.font = chartFont();
  pen.textBaseline = "middle";
  paint?.({
    pen,
    width,
    height: bbox.height / scale,
    x: (time) => ((time - span.from) / (span.to - span.from)) * width,
  });
  pen.restore();
}

function tell(plot: uPlot, { describe }: TimePlotProps) {
  const at = pointerOf(plot);
  const lines = at && describe(at);
  if (!at || !lines) return hideTip();
  const box = plot.over.getBoundingClientRect();
  showTip({ clientX: box.left + at.x, clientY: box.top + at.y }, lines);
}

const dataOf = ({ lines, span }: TimePlotProps): uPlot.AlignedData =>
  lines?.data ?? [
    [span.from, span.to],
    [null, null],
  ];

function create(element: HTMLElement, props: () => TimePlotProps): uPlot {
  const given = props().lines?.options();
  const look: uPlot.Axis = {
    font: chartFont(),
    stroke: colour("quiet"),
    ticks: { stroke: colour("rule"), width: 1, size: 4 },
  };
  const plot = new uPlot(
    {
      width: element.clientWidth,
      height: props().height + (props().bare ? TOP_PX : AXIS_PX) + TOP_PX,
      padding: [TOP_PX, 28, props().bare ? TOP_PX : 0, given ? 0 : GUTTER_PX],
      legend: { show: false },
      cursor: {
        y: !given,
        points: { show: false },
        sync: {
          key: "time",
          scales: ["x", null],
          filters: { pub: (type) => type === "mousemove" || type === "mouseleave" },
        },
        drag: { x: true, y: false, setScale: false, dist: LEAST_DRAG_PX },
        bind: { dblclick: () => null },
      },
      scales: {
        x: { time: false, range: () => [props().span.from, props().span.to] },
        y: given?.scale ?? { range: [0, 1] },
      },
      axes: [
        { ...look, ...timeAxis(() => props().span), show: !props().bare },
        given
          ? { ...look, size: GUTTER_PX, grid: { stroke: colour("grid"), width: 1 }, ...given.axis }
          : { show: false },
      ],
      series: given?.series ?? [{}, {}],
      bands: given?.bands,
      hooks: { drawAxes: [(plot) => paint(plot, props())] },
    },
    dataOf(props()),
    element,
  );
  followMouse(plot, props);
  return plot;
}

function followMouse(plot: uPlot, props: () => TimePlotProps) {
  plot.over.addEventListener("mousemove", () => tell(plot, props()));
  plot.over.addEventListener("mouseleave", hideTip);
  plot.over.addEventListener("mousedown", (down) => {
    if (down.button !== 0) return;
    const release = (up: MouseEvent) => {
      const { left, width } = plot.over.getBoundingClientRect();
      const timeOf = (x: number) => plot.posToVal(Math.max(0, Math.min(width, x - left)), "x");
      const [from, to] = [
        timeOf(Math.min(down.clientX, up.clientX)),
        timeOf(Math.max(down.clientX, up.clientX)),
      ];
      const at = pointerOf(plot);
      plot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
      if (Math.abs(up.clientX - down.clientX) >= LEAST_DRAG_PX) zoomTo({ from, to });
      else if (at) props().onPick?.(at);
    };
    addEventListener("mouseup", release, { once: true });
  });
}

function handleKey(event: KeyboardEvent, plot: uPlot, props: TimePlotProps) {
  if (zoomByKey(event, props.span)) return;
  const row = props.rowHeight ?? 0;
  const moves: Record<string, [number, number]> = {
    ArrowLeft: [-KEY_STEP_PX, 0],
    ArrowRight: [KEY_STEP_PX, 0],
    ...(row > 0 && { ArrowUp: [0, -row], ArrowDown: [0, row] }),
  };
  const at = pointerOf(plot);
  const move = moves[event.key];
  if (event.key === "Enter" && at) props.onPick?.(at);
  if (event.key === "Escape") hideTip();
  if (!move || event.altKey) return;
  event.preventDefault();
  const { clientWidth, clientHeight } = plot.over;
  const within = (value: number, size: number) => Math.max(1, Math.min(size - 1, value));
  plot.setCursor({
    left: within(at ? at.x + move[0] : clientWidth / 2, clientWidth),
    top: within(at ? at.y + move[1] : row / 2, clientHeight),
  });
  tell(plot, props);
}

export function TimePlot(props: TimePlotProps) {
  const element = useRef<HTMLDivElement>(null);
  const plot = useRef<uPlot | null>(null);
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    const parent = element.current;
    if (!parent) return;
    const made = create(parent, () => latest.current);
    plot.current = made;
    const observer = new ResizeObserver(() => {
      if (parent.clientWidth !== made.width)
        made.setSize({ width: parent.clientWidth, height: made.height });
    });
    observer.observe(parent);
    return () => {
      observer.disconnect();
      made.destroy();
    };
  }, [useTheme(), props.height, props.bare, props.lines?.shape]);

  useLayoutEffect(() => plot.current?.setData(dataOf(props)));

  return (
    <div
      ref={element}
      class={props.onPick ? "plot pickable" : "plot"}
      role="application"
      aria-label={`${props.label}. Arrow keys read values, plus and minus zoom.`}
      // biome-ignore lint/a11y/noNoninteractiveTabindex: the chart takes keys
      tabIndex={0}
      onKeyDown={(event) => plot.current && handleKey(event, plot.current, props)}
      onBlur={hideTip}
    />
  );
}

/** Writes left of the plotting area, and shortens what does not fit. */
export function writeInGutter({ pen }: Surface, text: string, y: number, ink = "quiet") {
  let shown = text;
  for (
    let keep = Math.min(text.length, 24);
    keep > 1 && pen.measureText(shown).width > GUTTER_PX - 10;
    keep--
  ) {
    shown = `${text.slice(0, keep >> 1)}…${text.slice(-(keep >> 1) || -1)}`;
  }
  pen.fillStyle = colour(ink);
  pen.textAlign = "right";
  pen.fillText(shown, -8, y);
}

/** Fills a stretch of time, at least `leastWidth` wide, within the plotting area. */
export function fillSpan(
  { pen, x, width }: Surface,
  { from, to }: Span,
  top: number,
  height: number,
  leastWidth = 1,
) {
  if (x(to) < 0 || x(from) > width) return;
  const left = Math.max(0, x(from));
  pen.fillRect(left, top, Math.max(leastWidth, Math.min(width, x(to)) - left), height);
}
