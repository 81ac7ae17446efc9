// Draws the flamegraph in #data. Names come from the profiled program, so they reach the page only
// as text nodes.

/**
 * @typedef {object} Graph
 * @property {string} title
 * @property {string[]} facts
 * @property {string[]} notes
 * @property {boolean} differential
 * @property {[name: string, file: string, kind: string][]} frames
 * @property {number[][]} nodes parent (0 is the root, 1 the first of these), frame, line, and in
 *     nanoseconds its own time, the part of that off the CPU, and its peers' own time
 */

/**
 * A node of the tree. Times are in nanoseconds, and hold its children's unless named "own".
 * @typedef {object} Call
 * @property {number} id
 * @property {string} name
 * @property {string} file
 * @property {string} kind
 * @property {number} line
 * @property {number} depth
 * @property {Call | null} parent
 * @property {Call[]} children
 * @property {number} time
 * @property {number} offCpu
 * @property {number} peers
 * @property {number} own
 * @property {number} peersOwn
 */

const ROW_PX = 20;
const NARROWEST_PX = 1.5;
const NARROWEST_LABEL_PX = 28;
const TOP_ROWS = 10;
const KIND_NAMES = {
  python: "Python",
  native: "native",
  operator: "operator",
  call: "CUDA call",
  kernel: "kernel",
  copy: "copy or fill",
};

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @type {Graph} */
const data = JSON.parse(byId("data").textContent ?? "");
const calls = buildTree();
const root = calls[0];
const graph = byId("graph");
const search = /** @type {HTMLInputElement} */ (byId("search"));
const tip = byId("tip");
// Small differences stay pale even where there are no large ones.
const strongest = calls.reduce(
  (most, c) => Math.max(most, Math.abs(c.time - c.peers)),
  root.time / 20,
);

const view = { zoom: root, current: root, peersWidths: false };
/** @type {Map<Call, HTMLElement>} */
const drawn = new Map();

/** @returns {Call[]} */
function buildTree() {
  /** @type {Call[]} */
  const all = [];
  for (const [parentId, frame, line, own, offCpu, peersOwn] of [
    [-1, -1, 0, 0, 0, 0],
    ...data.nodes,
  ]) {
    const [name, file, kind] = data.frames[frame] ?? ["all", "", "thread"];
    const parent = all[parentId] ?? null;
    const place = { id: all.length, depth: parent ? parent.depth + 1 : 0, parent, children: [] };
    const times = { own, peersOwn, time: own, offCpu, peers: peersOwn };
    all.push({ name, file, kind, line, ...place, ...times });
    parent?.children.push(all[place.id]);
  }
  for (const call of [...all].reverse()) {
    call.children.sort((a, b) => b.time - a.time || b.peers - a.peers);
    if (!call.parent) continue;
    call.parent.time += call.time;
    call.parent.offCpu += call.offCpu;
    call.parent.peers += call.peers;
  }
  return all;
}

/**
 * @param {string} tag
 * @param {string} className
 * @param {(Node | string)[]} content
 */
function element(tag, className, ...content) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...content);
  return made;
}

/** @param {number} ns */
function duration(ns) {
  if (ns === 0) return "0";
  const [size, unit] = ns >= 1e9 ? [1e9, "s"] : ns >= 1e6 ? [1e6, "ms"] : [1e3, "µs"];
  return `${(ns / size).toFixed(ns / size < 10 ? 2 : ns / size < 100 ? 1 : 0)} ${unit}`;
}

/** @param {number} ns */
const signed = (ns) => (ns > 0 ? "+" : ns < 0 ? "−" : "") + duration(Math.abs(ns));
/** @type {(part: number, whole: number) => string} */
const percent = (part, whole) => `${(whole > 0 ? (100 * part) / whole : 0).toFixed(1)}%`;
/** @param {Call} call */
const widthOf = (call) => (view.peersWidths ? call.peers : call.time);
/** @param {Call} call */
const placeOf = (call) => call.file + (call.file && call.line > 0 ? `:${call.line}` : "");
/** @param {Call} call */
const shortPlaceOf = (call) => (call.name.startsWith("[") ? "" : placeOf(call).replace(/.*\//, ""));
/** @param {Call} call */
const shortNameOf = (call) => call.name.replace(/^void |\(anonymous namespace\)::/g, "");
/** @param {Call} call */
const labelOf = (call) => [shortNameOf(call), element("small", "", shortPlaceOf(call))];

/** @param {Call} call */
function matches(call) {
  return (
    call !== root && `${call.name} ${call.file}`.toLowerCase().includes(search.value.toLowerCase())
  );
}

/** @param {Call} call */
function describe(call) {
  const lines = [
    call.name.length > 400 ? `${call.name.slice(0, 400)}…` : call.name,
    placeOf(call),
    `${duration(call.time)}, ${percent(call.time, root.time)} of all; ${duration(call.own)} its own`,
  ];
  if (call.offCpu > 0) lines.push(`${percent(call.offCpu, call.time)} of it off the CPU`);
  if (data.differential) {
    lines.push(`${signed(call.time - call.peers)} against its peers' ${duration(call.peers)}`);
  }
  return lines.filter((line) => line);
}

/** @type {(call: Call, left: number, width: number, pixels: number) => HTMLElement} */
function drawCall(call, left, width, pixels) {
  const excess = call === root ? 0 : call.time - call.peers;
  const box = element(
    "div",
    `frame ${!data.differential ? call.kind : excess > 0 ? "more" : "less"}`,
  );
  if (width * pixels >= NARROWEST_LABEL_PX) box.append(...labelOf(call));
  box.dataset.id = String(call.id);
  box.style.left = `${100 * left}%`;
  box.style.width = `${100 * width}%`;
  box.style.top = `${call.depth * ROW_PX}px`;
  if (data.differential) {
    box.style.setProperty("--strength", percent((Math.abs(excess) / strongest) ** 0.7, 1));
  }
  if (call.offCpu > 0 && !view.peersWidths) {
    box.classList.add("off-cpu");
    box.style.setProperty("--off-cpu", percent(call.offCpu, call.time));
  }
  box.classList.toggle("above", call.depth < view.zoom.depth);
  box.classList.toggle("missed", search.value !== "" && !matches(call));
  drawn.set(call, box);
  return box;
}

function draw() {
  const pixels = graph.clientWidth;
  const whole = widthOf(view.zoom);
  const boxes = document.createDocumentFragment();
  drawn.clear();
  for (let above = view.zoom.parent; above; above = above.parent) {
    boxes.append(drawCall(above, 0, 1, pixels));
  }
  let deepest = view.zoom.depth;
  const waiting = [{ call: view.zoom, left: 0, width: 1 }];
  for (const { call, left, width } of waiting) {
    boxes.append(drawCall(call, left, width, pixels));
    deepest = call.depth;
    let at = left;
    for (const child of call.children) {
      const part = widthOf(child) / whole;
      if (part * pixels >= NARROWEST_PX) waiting.push({ call: child, left: at, width: part });
      at += part;
    }
  }
  graph.style.height = `${(deepest + 1) * ROW_PX}px`;
  graph.replaceChildren(boxes);
  byId("reset").toggleAttribute("disabled", view.zoom === root);
  byId("matches").textContent = search.value ? summariseMatches() : "";
  select(drawn.has(view.current) ? view.current : view.zoom);
}

// Time under a match counts once, however many matches lie below it.
function summariseMatches() {
  const covered = new Set();
  let time = 0;
  for (const call of calls) {
    if (covered.has(call.parent)) {
      covered.add(call);
    } else if (matches(call)) {
      covered.add(call);
      time += widthOf(call);
    }
  }
  return covered.size ? `${duration(time)}, ${percent(time, widthOf(root))} of all` : "no match";
}

/** @param {Call} call */
function select(call) {
  drawn.get(view.current)?.classList.remove("current");
  view.current = call;
  drawn.get(call)?.classList.add("current");
  const [name, ...rest] = describe(call);
  byId("status").textContent = [name.slice(0, 80), ...rest].join(" · ");
}

/** @param {Call} call */
function zoomTo(call) {
  view.zoom = call;
  view.current = call;
  tip.hidden = true;
  draw();
  drawTop();
}

function drawLegend() {
  const kinds = new Set(calls.map((call) => call.kind));
  const entries = data.differential
    ? Object.entries({ more: "more than its peers", less: "less" })
    : Object.entries(KIND_NAMES).filter(([kind]) => kinds.has(kind));
  if (root.offCpu > 0) entries.push(["off-cpu", "off the CPU"]);
  byId("legend").append(
    ...entries.map(([kind, text]) => element("span", "", element("i", kind), text)),
  );
}

// Within the zoom, the functions with most time of their own, or with the largest excess of it.
function drawTop() {
  /** @type {Map<string, {call: Call, own: number, peers: number}>} */
  const functions = new Map();
  const within = [view.zoom];
  for (const call of within) {
    for (const child of call.children) within.push(child);
    const key = `${call.name}\n${call.file}`;
    const sums = functions.get(key) ?? { call, own: 0, peers: 0 };
    functions.set(key, {
      call: sums.call,
      own: sums.own + call.own,
      peers: sums.peers + call.peersOwn,
    });
  }
  const rows = [...functions.values()].filter(
    (sums) => sums.own - sums.peers > view.zoom.time / 1000,
  );
  byId("top").replaceChildren();
  if (rows.length === 0) return;
  rows.sort((a, b) => b.own - b.peers - (a.own - a.peers));
  const heads = data.differential
    ? ["Largest excess in own time", "this rank", "peers", "excess"]
    : ["Most own time", "time", "share"];
  byId("top").append(element("tr", "", ...heads.map((head) => element("th", "", head))));
  for (const { call, own, peers } of rows.slice(0, TOP_ROWS)) {
    const button = element(
      "button",
      "",
      shortNameOf(call),
      element("span", "quiet", ` ${shortPlaceOf(call)}`),
    );
    button.addEventListener("click", () => {
      search.value = call.name;
      zoomTo(root);
    });
    const figures = data.differential
      ? [duration(peers), signed(own - peers)]
      : [percent(own, root.time)];
    const cells = [button, duration(own), ...figures].map((cell) => element("td", "", cell));
    byId("top").append(element("tr", "", ...cells));
  }
}

/** @param {Event} event */
function callAt(event) {
  const box = event.target instanceof Element ? event.target.closest(".frame") : null;
  return box instanceof HTMLElement ? calls[Number(box.dataset.id)] : undefined;
}

/** @param {MouseEvent} event */
function showTip(event) {
  const call = callAt(event);
  tip.hidden = !call;
  if (!call) return;
  tip.replaceChildren(...describe(call).map((line) => element("div", "", line)));
  tip.style.left = "0";
  const below = event.clientY + 18;
  tip.style.top = `${below + tip.offsetHeight < innerHeight ? below : event.clientY - tip.offsetHeight - 8}px`;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
}

/** @param {KeyboardEvent} event */
function move(event) {
  const from = view.current;
  const row = [...drawn.keys()].filter((call) => call.depth === from.depth);
  /** @type {Record<string, Call | null | undefined>} */
  const targets = {
    ArrowUp: from.parent,
    ArrowDown: from.children.find((child) => drawn.has(child)),
    ArrowLeft: row[row.indexOf(from) - 1],
    ArrowRight: row[row.indexOf(from) + 1],
  };
  if (event.key === "Enter") zoomTo(from);
  if (!(event.key in targets) || event.altKey || event.metaKey) return;
  event.preventDefault();
  select(targets[event.key] ?? from);
  drawn.get(view.current)?.scrollIntoView({ block: "nearest" });
}

/** @param {KeyboardEvent} event */
function handleKey(event) {
  if (event.key === "Escape") {
    if (event.target === search || view.zoom === root) search.value = "";
    zoomTo(root);
    graph.focus({ preventScroll: true });
  } else if (event.target === search) {
    if (event.key !== "Enter" || !search.value) return;
    const widest = calls.filter(matches).sort((a, b) => widthOf(b) - widthOf(a))[0];
    if (widest && widthOf(widest) > 0) zoomTo(widest);
    graph.focus({ preventScroll: true });
  } else if (event.key === "/") {
    event.preventDefault();
    search.select();
    search.focus();
  } else if (event.target === graph) {
    move(event);
  }
}

// A rank has many threads that only wait, and they would leave the main one a sliver.
function firstView() {
  const main = root.children.find((call) => call.name === "main thread" && call.time > 0);
  if (!main) return root;
  return root.offCpu - main.offCpu > 0.9 * (root.time - main.time) ? main : root;
}

function toggleWidths() {
  view.peersWidths = !view.peersWidths;
  byId("widths").setAttribute("aria-pressed", String(view.peersWidths));
  zoomTo(widthOf(view.zoom) > 0 ? view.zoom : root);
}

document.title = data.title;
byId("title").textContent = data.title;
byId("facts").textContent = data.facts.join(" · ");
byId("notes").append(...data.notes.map((note) => element("li", "", `Not seen: ${note}`)));
byId("widths").hidden = !data.differential;
byId("widths").addEventListener("click", toggleWidths);
byId("reset").addEventListener("click", () => zoomTo(root));
search.addEventListener("input", draw);
graph.addEventListener("click", (event) => zoomTo(callAt(event) ?? view.zoom));
graph.addEventListener("mousemove", showTip);
graph.addEventListener("mouseleave", showTip);
addEventListener("keydown", handleKey);
addEventListener("resize", draw);
drawLegend();
zoomTo(firstView());
