import type { ComponentChildren } from "preact";

import { NONE } from "../text/format.js";

export interface Column<Row> {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** Any of "number", "wide" and "faint". */
  style?: string;
}

interface Props<Row> {
  rows: Row[];
  id: (row: Row) => string;
  columns: Column<Row>[];
}

/** On a narrow screen each row becomes a card, in which every cell has its column's title. */
export function Table<Row>({ rows, id, columns }: Props<Row>) {
  return (
    <div class="card table">
      <table>
        <thead>
          <tr>
            {columns.map(({ title, style }) => (
              <th class={style}>{title}</th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row) => (
            <tr key={id(row)}>
              {columns.map(({ title, cell, style = "" }) => {
                const content = cell(row);
                return (
                  <td class={content === NONE ? `${style} none` : style} data-title={title}>
                    {content}
                  </td>
                );
              })}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
