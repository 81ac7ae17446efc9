// Who waits for whom: the origins on the left, and an arrow from each group to what it waits for.

import type { ChainLink, RankSet } from "../api/job";
import { count, percent, placeOf, plural, some } from "../ui/format";

const BOX = { width: 268, height: 60, across: 56, down: 10 };
const LONGEST_NAME = 36;
const LONGEST_NOTE = 44;

interface Group {
  ranks: RankSet;
  lines: [name: string, ...notes: string[]];
  column: number;
  row: number;
  awaits: { group: Group; share: number }[];
}

const overlap = (a: RankSet, b: RankSet) =>
  a.label === b.label || a.ranks.some(({ rank }) => b.ranks.some((other) => other.rank === rank));

// A long list is cut short, so it begins with its count.
const nameOf = ({ label, count: total }: RankSet) =>
  label.length > LONGEST_NAME ? label.replace(/^ranks/, `${count(total)} ranks:`) : label;

function placesOf({ ranks, count: total }: RankSet): string {
  if (total === 1 && ranks[0]) return placeOf(ranks[0]);
  return total > ranks.length
    ? plural(total, "rank")
    : some([...new Set(ranks.flatMap(({ host }) => host ?? []))]);
}

function waitingLines(link: ChainLink): Group["lines"] {
  const verb = link.waiting.count === 1 ? "waits" : "wait";
  const share = link.wait_share === null ? "" : ` ${percent(link.wait_share)} of the time`;
  const where =
    link.communicator_count > 1
      ? plural(link.communicator_count, "communicator")
      : (link.communicators[0] ?? "");
  return [
    nameOf(link.waiting),
    `${verb}${share} in ${link.collective}${link.sequence === null ? "" : ` #${link.sequence}`}`,
    `${where} of ${count(link.communicator_size)} ranks`,
  ];
}

function groupsOf(chain: ChainLink[], originNote: string): Group[] {
  const groups: Group[] = [];
  function add(ranks: RankSet, lines: Group["lines"], column: number, awaits: Group["awaits"]) {
    const lowest = groups.findLast((other) => other.column === column)?.row ?? -1;
    const group = {
      ranks,
      lines,
      column,
      row: Math.max(lowest + 1, awaits[0]?.group.row ?? 0),
      awaits,
    };
    groups.push(group);
    return group;
  }
  for (const link of chain) {
    const { awaited, hop } = link;
    const before = groups.filter(({ column }) => column === hop - 1);
    let targets = before.filter(({ ranks }) =>
      hop === 1 ? ranks.label === awaited.label : overlap(ranks, awaited),
    );
    if (targets.length === 0) {
      const lines: Group["lines"] = awaited.count
        ? [nameOf(awaited), placesOf(awaited), hop === 1 ? originNote : "held up in turn"]
        : ["no recorded rank is missing"];
      targets = [add(awaited, lines, hop - 1, [])];
    }
    add(
      link.waiting,
      waitingLines(link),
      hop,
      targets.map((group) => ({ group, share: link.wait_share ?? 0 })),
    );
  }
  return groups;
}

const leftOf = ({ column }: Group) => 1 + column * (BOX.width + BOX.across);
const topOf = ({ row }: Group) => 1 + row * (BOX.height + BOX.down);
const shortened = (text: string, most: number) =>
  text.length > most ? `${text.slice(0, most - 1)}…` : text;

function arrow(from: Group, to: Group): string {
  const [start, end] = [leftOf(from), leftOf(to) + BOX.width + 9];
  const [y1, y2] = [topOf(from) + BOX.height / 2, topOf(to) + BOX.height / 2];
  return `M${start},${y1} C${(start + end) / 2},${y1} ${(start + end) / 2},${y2} ${end},${y2}`;
}

export function Chain({ chain, originNote }: { chain: ChainLink[]; originNote: string }) {
  const groups = groupsOf(chain, originNote);
  const width = Math.max(...groups.map(leftOf)) + BOX.width + 1;
  const height = Math.max(...groups.map(topOf)) + BOX.height + 1;
  return (
    <div class="graph">
      <svg
        width={width}
        height={height}
        role="img"
        aria-label={groups.map(({ lines }) => lines.join(" ")).join(". ")}
      >
        <marker
          id="arrow"
          markerUnits="userSpaceOnUse"
          markerWidth="9"
          markerHeight="10"
          refY="5"
          orient="auto"
        >
          <path d="M0,0 L8,5 L0,10" />
        </marker>
        {groups.map((group) => (
          <g
            key={`${group.column} ${group.row}`}
            class={group.column === 0 && group.ranks.count > 0 ? "origin" : undefined}
          >
            <title>{group.lines.join("\n")}</title>
            {group.awaits.map(({ group: target, share }) => (
              <path
                key={target.row}
                class="edge"
                d={arrow(group, target)}
                stroke-width={1.2 + 4 * share}
                marker-end="url(#arrow)"
              />
            ))}
            <rect x={leftOf(group)} y={topOf(group)} width={BOX.width} height={BOX.height} rx="6" />
            {group.lines.filter(Boolean).map((line, i) => (
              <text
                key={i}
                class={i ? "note" : "name"}
                x={leftOf(group) + 10}
                y={topOf(group) + 19 + 16 * i}
              >
                {shortened(line, i ? LONGEST_NOTE : LONGEST_NAME)}
              </text>
            ))}
          </g>
        ))}
      </svg>
    </div>
  );
}
