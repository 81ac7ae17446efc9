import { useMemo, useState } from "preact/hooks";
import { duration, percent } from "../ui/format";
import { Legend, Panel } from "../ui/parts";
import { Table } from "../ui/table";
import { hideTip, showTip } from "../ui/tip";
import {
  type Box,
  type Call,
  firstZoom,
  functionsOf,
  layOut,
  matchedTime,
  matches,
  within,
} from "./flame_tree";

const ROW_PX = 21;
const NARROWEST_LABEL_SHARE = 0.02;
const KINDS: [string, string][] = [
  ["python", "Python"],
  ["native", "native"],
  ["operator", "operator"],
  ["call", "CUDA call"],
  ["kernel", "kernel"],
  ["copy", "copy or fill"],
];

const signed = (seconds: number) =>
  (seconds > 0 ? "+" : seconds < 0 ? "−" : "") + duration(Math.abs(seconds));
const sourceOf = ({ file, line }: Call) => file + (file && line > 0 ? `:${line}` : "");
const shortName = ({ name }: Call) => name.replace(/^void |\(anonymous namespace\)::/g, "");
const shortSource = (call: Call) =>
  call.name.startsWith("[") ? "" : sourceOf(call).replace(/.*\//, "");

interface Props {
  title: string;
  root: Call;
  differential: boolean;
}

export function Flamegraph({ title, root, differential }: Props) {
  const [chosen, setChosen] = useState<{ root: Call; zoom: Call; current: Call } | null>(null);
  const [search, setSearch] = useState("");
  const { zoom, current } =
    chosen?.root === root ? chosen : { zoom: firstZoom(root), current: root };
  const calls = useMemo(() => within(root), [root]);
  const boxes = useMemo(() => layOut(zoom), [zoom]);
  const functions = useMemo(() => functionsOf(zoom), [zoom]);
  // Small differences stay pale even where there are no large ones.
  const strongest = calls.reduce(
    (most, call) => Math.max(most, Math.abs(call.time - call.peers)),
    root.time / 20,
  );
  const found = search ? matchedTime(root, search) : 0;

  function zoomInto(call: Call) {
    hideTip();
    setChosen({ root, zoom: call, current: call });
  }
  const describe = (call: Call) => [
    call.name.slice(0, 400),
    sourceOf(call),
    `${duration(call.time)}, ${percent(call.time / root.time)} of all; ${duration(call.own)} its own`,
    call.offCpu > 0 && `${percent(call.offCpu / call.time)} of it off the CPU`,
    differential && `${signed(call.time - call.peers)} against its peers' ${duration(call.peers)}`,
  ];
  function callAt({ target }: Event) {
    const frame = (target as Element).closest<HTMLElement>(".frame");
    return frame ? boxes[Number(frame.dataset.box)]?.call : undefined;
  }
  function onMouseMove(event: MouseEvent) {
    const call = callAt(event);
    if (call) showTip(event, describe(call));
    else hideTip();
  }
  function onKeyDown(event: KeyboardEvent) {
    const row = boxes.filter(({ call }) => call.depth === current.depth).map(({ call }) => call);
    const targets: Record<string, Call | null | undefined> = {
      ArrowUp: current.parent,
      ArrowDown: boxes.find(({ call }) => call.parent === current)?.call,
      ArrowLeft: row[row.indexOf(current) - 1],
      ArrowRight: row[row.indexOf(current) + 1],
    };
    if (event.key === "Enter") zoomInto(current);
    if (event.key === "Escape") zoomInto(root);
    if (!(event.key in targets) || event.altKey) return;
    event.preventDefault();
    const next = targets[event.key] ?? current;
    const { left, top, width } = (event.currentTarget as Element).getBoundingClientRect();
    const share = boxes.find(({ call }) => call === next)?.left ?? 0;
    setChosen({ root, zoom, current: next });
    showTip(
      { clientX: left + share * width, clientY: top + (next.depth + 0.5) * ROW_PX },
      describe(next),
    );
  }
  function frame({ call, left, width }: Box, index: number) {
    const excess = call === root ? 0 : call.time - call.peers;
    const classes = [
      "frame",
      differential ? (excess > 0 ? "more" : "less") : `is-${call.kind}`,
      call.offCpu > 0 && "off-cpu",
      call.depth < zoom.depth && "above",
      search && !matches(call, search) && "missed",
      call === current && "current",
    ];
    const style = {
      left: `${100 * left}%`,
      width: `${100 * width}%`,
      top: `${call.depth * ROW_PX}px`,
      "--strength": `${100 * (Math.abs(excess) / strongest) ** 0.7}%`,
      "--off-cpu": `${(100 * call.offCpu) / call.time}%`,
    };
    return (
      <div key={index} class={classes.filter(Boolean).join(" ")} data-box={index} style={style}>
        {width >= NARROWEST_LABEL_SHARE && (
          <>
            {shortName(call)} <small>{shortSource(call)}</small>
          </>
        )}
      </div>
    );
  }

  const legend: [string, string][] = differential
    ? [
        ["more", "more than its peers"],
        ["less", "less"],
      ]
    : KINDS.filter(([kind]) => calls.some((call) => call.kind === kind)).map(([kind, text]) => [
        `is-${kind}`,
        text,
      ]);
  if (root.offCpu > 0) legend.push(["off-cpu", "off the CPU"]);
  const rows = boxes.reduce((most, { call }) => Math.max(most, call.depth + 1), 0);
  return (
    <>
      <Panel
        title={title}
        hint="Width is time. Click a frame to zoom."
        tools={<Legend entries={legend} />}
      >
        <div class="toolbar">
          <input
            type="search"
            aria-label="Search functions"
            placeholder="Search functions and files"
            value={search}
            onInput={(event) => setSearch(event.currentTarget.value)}
          />
          <button type="button" disabled={zoom === root} onClick={() => zoomInto(root)}>
            Show all frames
          </button>
          <output class="quiet">
            {search &&
              (found ? `${duration(found)}, ${percent(found / root.time)} of all` : "No match")}
          </output>
        </div>
        <div
          class="flame"
          role="application"
          aria-label="Flamegraph. Arrow keys move, Enter zooms, Escape shows all."
          // biome-ignore lint/a11y/noNoninteractiveTabindex: the graph takes keys
          tabIndex={0}
          style={{ height: `${rows * ROW_PX}px` }}
          onClick={(event) => zoomInto(callAt(event) ?? zoom)}
          onMouseMove={onMouseMove}
          onMouseLeave={hideTip}
          onBlur={hideTip}
          onKeyDown={onKeyDown}
        >
          {boxes.map(frame)}
        </div>
      </Panel>
      <Panel
        title={differential ? "Largest excess over its peers" : "Most time"}
        hint="A function's own time, without what it calls."
      >
        <Table
          rows={functions}
          columns={[
            {
              head: "Function",
              kind: "wide",
              cell: ({ call }) => (
                <button type="button" class="link" onClick={() => setSearch(call.name)}>
                  {shortName(call)} <span class="quiet">{shortSource(call)}</span>
                </button>
              ),
            },
            {
              head: "Time",
              kind: "number",
              order: ({ own }) => own,
              cell: ({ own }) => duration(own),
            },
            { head: "Share", kind: "number", cell: ({ own }) => percent(own / root.time) },
            differential && {
              head: "Peers",
              kind: "number",
              order: ({ peers }) => peers,
              cell: ({ peers }) => duration(peers),
            },
            differential && {
              head: "Excess",
              kind: "number",
              order: ({ own, peers }) => own - peers,
              cell: ({ own, peers }) => signed(own - peers),
            },
          ]}
        />
      </Panel>
    </>
  );
}
