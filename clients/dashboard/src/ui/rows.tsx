import type { ComponentChildren } from "preact";
import { useRef, useState } from "preact/hooks";

import { useSize } from "./parts.js";

/** Drawn beyond each edge, so that the keyboard always has a next row to move to. */
const MARGIN = 8;

interface Props<T> {
  items: T[];
  rowHeight: number;
  /** Stays at the top. */
  head: ComponentChildren;
  minWidth: number;
  /** Must have a key. */
  children: (item: T) => ComponentChildren;
}

/** A list of any length, of which only the rows in sight are in the document. */
export function Rows<T>({ items, rowHeight, head, minWidth, children }: Props<T>) {
  const frame = useRef<HTMLDivElement>(null);
  const { height } = useSize(frame);
  const [top, setTop] = useState(0);
  const first = Math.max(0, Math.min(top, items.length) - MARGIN);
  const shown = items.slice(first, top + Math.ceil(height / rowHeight) + MARGIN);
  return (
    <div class="rows" ref={frame} onScroll={(event) => setTop(Math.floor(event.currentTarget.scrollTop / rowHeight))}>
      <div style={{ minWidth: `${minWidth}px`, "--row": `${rowHeight}px` }}>
        <header>{head}</header>
        <div style={{ height: `${items.length * rowHeight}px`, paddingTop: `${first * rowHeight}px` }}>
          {shown.map(children)}
        </div>
      </div>
    </div>
  );
}
