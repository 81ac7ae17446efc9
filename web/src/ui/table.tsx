import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { count, naturalOrder } from "./format";

export interface Column<Row> {
  head: string;
  cell: (row: Row) => ComponentChildren;
  /** Makes the column sortable. */
  order?: (row: Row) => number | string | null;
  kind?: "number" | "wide";
}

interface Props<Row> {
  rows: Row[];
  columns: (Column<Row> | false)[];
  /** The rows shown before the reader asks for more. */
  first?: number;
}

const MORE_ROWS = 100;

/** Numbers from the largest, text from A, and unknown values last. */
function compare(a: number | string | null, b: number | string | null, sign: number): number {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  return (
    sign * (typeof a === "number" && typeof b === "number" ? b - a : naturalOrder(`${a}`, `${b}`))
  );
}

export function Table<Row>({ rows, columns: given, first = 12 }: Props<Row>) {
  const columns = given.filter((column) => column !== false);
  const [shown, setShown] = useState(first);
  const [sort, setSort] = useState({ head: "", sign: 1 });
  const order = columns.find(({ head }) => head === sort.head)?.order;
  const sorted = order ? rows.toSorted((a, b) => compare(order(a), order(b), sort.sign)) : rows;
  const direction = ({ head, kind }: Column<Row>) => {
    if (head !== sort.head) return undefined;
    return sort.sign > 0 === (kind === "number") ? "descending" : "ascending";
  };
  const sortBy = (head: string) => setSort({ head, sign: head === sort.head ? -sort.sign : 1 });
  return (
    <div class="table">
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column.head} class={column.kind} aria-sort={direction(column)}>
                {column.order ? (
                  <button type="button" onClick={() => sortBy(column.head)}>
                    {column.head}
                  </button>
                ) : (
                  column.head
                )}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {sorted.slice(0, shown).map((row, i) => (
            <tr key={i}>
              {columns.map(({ head, cell, kind }) => (
                <td key={head} class={kind}>
                  {cell(row)}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
      {rows.length > shown && (
        <button type="button" class="more-rows" onClick={() => setShown(shown + MORE_ROWS)}>
          Show more ({count(shown)} of {count(rows.length)})
        </button>
      )}
    </div>
  );
}
