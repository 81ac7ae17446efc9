// A profile as a tree of calls. Times are seconds, and hold the children's unless named "own".

export interface Call {
  name: string;
  file: string;
  kind: string;
  line: number;
  depth: number;
  parent: Call | null;
  children: Call[];
  time: number;
  offCpu: number;
  peers: number;
  own: number;
  peersOwn: number;
}

export interface Box {
  call: Call;
  /** Shares of the graph's width. */
  left: number;
  width: number;
}

const NARROWEST_SHARE = 0.001;

export function layOut(zoom: Call): Box[] {
  const boxes: Box[] = [{ call: zoom, left: 0, width: 1 }];
  for (const { call, left } of boxes) {
    let at = left;
    for (const child of call.children) {
      const width = child.time / zoom.time;
      if (width >= NARROWEST_SHARE) boxes.push({ call: child, left: at, width });
      at += width;
    }
  }
  for (let above = zoom.parent; above; above = above.parent)
    boxes.unshift({ call: above, left: 0, width: 1 });
  return boxes;
}

export function within(root: Call): Call[] {
  const calls = [root];
  for (const call of calls) for (const child of call.children) calls.push(child);
  return calls;
}

export const matches = (call: Call, search: string) =>
  call.parent !== null && `${call.name} ${call.file}`.toLowerCase().includes(search.toLowerCase());

/** Time under a match counts once, however many matches lie below it. */
export function matchedTime(root: Call, search: string): number {
  let time = 0;
  const waiting = [root];
  for (const call of waiting) {
    if (matches(call, search)) time += call.time;
    else for (const child of call.children) waiting.push(child);
  }
  return time;
}

export interface FunctionTime {
  call: Call;
  own: number;
  peers: number;
}

/** Those with most time of their own first, or with the largest excess of it. */
export function functionsOf(zoom: Call): FunctionTime[] {
  const functions = new Map<string, FunctionTime>();
  for (const call of within(zoom)) {
    const key = `${call.name}\n${call.file}`;
    const sums = functions.get(key) ?? { call, own: 0, peers: 0 };
    functions.set(key, {
      call: sums.call,
      own: sums.own + call.own,
      peers: sums.peers + call.peersOwn,
    });
  }
  return [...functions.values()]
    .filter(({ own, peers }) => Math.max(own, peers) > zoom.time * NARROWEST_SHARE)
    .sort((a, b) => b.own - b.peers - (a.own - a.peers));
}

/** A rank has many threads that only wait, and they would leave the main one a sliver. */
export function firstZoom(root: Call): Call {
  const main = root.children.find((call) => call.name === "main thread" && call.time > 0);
  return main && root.offCpu - main.offCpu > 0.9 * (root.time - main.time) ? main : root;
}
