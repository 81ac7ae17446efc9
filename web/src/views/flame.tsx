// The CPU or CUDA profile of one rank.

import { useMemo } from "preact/hooks";
import type { Flame } from "../api/job";
import type { Call } from "../charts/flame_tree";
import { Flamegraph } from "../charts/flamegraph";
import type { Job } from "../data/job";
import { change } from "../data/route";
import { file } from "../data/source";
import { useData } from "../data/use_data";
import { clock, duration, rankLabel } from "../ui/format";
import { Await, Choice, Empty, Field, Panel, Sentences } from "../ui/parts";

const NS_PER_S = 1e9;

function treeOf({ frames, nodes }: Flame, versusPeers: boolean): Call {
  const call = (
    parent: Call | null,
    [name, file, kind]: readonly [string, string, string],
    line = 0,
    own = 0,
    offCpu = 0,
    peers = 0,
  ): Call => ({
    name,
    file,
    kind,
    line,
    parent,
    depth: parent ? parent.depth + 1 : 0,
    children: [],
    own,
    time: own,
    offCpu,
    peers,
    peersOwn: peers,
  });
  const root = call(null, ["all", "", "thread"]);
  const calls = [root];
  for (const [parentId, frame, line, ns, offCpuNs, peersNs] of nodes) {
    const parent = calls[parentId] ?? root;
    const child = call(
      parent,
      frames[frame] ?? ["?", "", "native"],
      line,
      ns / NS_PER_S,
      offCpuNs / NS_PER_S,
      versusPeers ? peersNs / NS_PER_S : 0,
    );
    parent.children.push(child);
    calls.push(child);
  }
  for (const child of calls.toReversed()) {
    child.children.sort((a, b) => b.time - a.time);
    if (!child.parent) continue;
    child.parent.time += child.time;
    child.parent.offCpu += child.offCpu;
    child.parent.peers += child.peers;
  }
  return root;
}

function Profile({
  flame,
  versusPeers,
  zoomed,
}: {
  flame: Flame;
  versusPeers: boolean;
  zoomed: boolean;
}) {
  const differential = versusPeers && flame.peers !== null;
  const root = useMemo(() => treeOf(flame, differential), [flame, differential]);
  const notes = [
    ...flame.notes.map((note) => `Not seen: ${note}`),
    ...(versusPeers && !differential
      ? ["Its peers have no profiles, so there is nothing to compare it with."]
      : []),
    ...(file && zoomed ? ["This file holds one window of the profile, whatever the zoom."] : []),
  ];
  return (
    <>
      <p>
        <b>{rankLabel(flame.rank)}</b>{" "}
        <span class="quiet">
          · {duration(flame.watched_s)} watched, from {clock(flame.from)} to {clock(flame.to)}
          {differential && `, against ${flame.peers?.label}`}
        </span>
      </p>
      {notes.length > 0 && (
        <div class="notice">
          <Sentences lines={notes} />
        </div>
      )}
      {root.time > 0 ? (
        <Flamegraph
          title={flame.cuda ? "CUDA flamegraph" : "CPU flamegraph"}
          root={root}
          differential={differential}
        />
      ) : (
        <Panel title="Flamegraph">
          <Empty>No sample falls in this time.</Empty>
        </Panel>
      )}
    </>
  );
}

export function FlameView({ job, finding }: { job: Job; finding: number | null }) {
  const { query, zoom } = job.route;
  const request = {
    finding,
    rank: query.rank ? Number(query.rank) : null,
    cuda: query.kind === "cuda",
    native: query.native === "1" && query.kind !== "cuda",
    versusPeers: query.diff === "1",
    zoom,
  };
  const flame = useData(`flame ${job.key}`, () => job.source.flame(request), { variant: request });
  return (
    <>
      <div class="toolbar">
        <Choice
          label="Profile"
          value={request.cuda}
          options={[
            [false, "CPU"],
            [true, "CUDA"],
          ]}
          onChange={(cuda) => change({ kind: cuda ? "cuda" : "cpu" })}
        />
        <Choice
          label="Comparison"
          value={request.versusPeers}
          options={[
            [false, "Alone"],
            [true, "Against peers"],
          ]}
          onChange={(diff) => change({ diff: diff ? 1 : null })}
        />
        {!file && !request.cuda && (
          <Choice
            label="Frames"
            value={request.native}
            options={[
              [false, "Python"],
              [true, "With native frames"],
            ]}
            onChange={(native) => change({ native: native ? 1 : null })}
          />
        )}
        <Field
          label="Rank"
          value={query.rank}
          example={`${flame.value?.rank.rank ?? ""}`}
          onCommit={(rank) => change({ rank })}
        />
      </div>
      <Await data={flame} failure="No flamegraph.">
        {(value) => (
          <Profile flame={value} versusPeers={request.versusPeers} zoomed={zoom !== null} />
        )}
      </Await>
    </>
  );
}
