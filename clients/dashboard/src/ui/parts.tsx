/** Small pieces that every page uses. */

import type { ComponentChildren, RefObject } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { Code, type Error as Failure, type Task, TaskStatus } from "ripieno";

import type { Query } from "../api/query.js";
import { here } from "../route.js";
import type { Status } from "../task/history.js";
import { ago, date, NONE } from "../text/format.js";

export interface Children {
  children?: ComponentChildren;
}

/** Each status has a shape as well as a colour. */
const SHAPES: Record<Status | "pending", string> = {
  pending: "",
  queued: "M8 5v3.2l2 1.2",
  running: "M8 1.75A6.25 6.25 0 0 1 14.25 8",
  waiting: "M6.3 5.7v4.6M9.7 5.7v4.6",
  succeeded: "M5.2 8.2l2 2 3.6-4.2",
  failed: "M5.8 5.8l4.4 4.4M10.2 5.8l-4.4 4.4",
  cancelled: "M3.8 12.2l8.4-8.4",
  skipped: "M5.4 8h5.2",
};

export function Icon({ status }: { status: Status | "pending" }) {
  return (
    <svg class={`icon ${status}`} viewBox="0 0 16 16" role="img" aria-label={status}>
      <circle cx="8" cy="8" r="6.25" />
      <path d={SHAPES[status]} />
    </svg>
  );
}

export function Badge({ status }: { status: Status }) {
  return (
    <span class={`badge ${status}`}>
      <span aria-hidden="true">
        <Icon status={status} />
      </span>
      {status}
    </span>
  );
}

export function statusOf(task: Task): Status {
  return TaskStatus[task.status].toLowerCase() as Status;
}

export function When({ ms }: { ms: number }) {
  return <time title={date(ms)}>{ago(ms)}</time>;
}

export function Empty({ title, children }: { title: string } & Children) {
  return (
    <div class="empty">
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Alert({ text, failure }: { text?: string; failure?: Failure }) {
  return text || failure ? (
    <p class="alert" role="alert">
      {failure && <code>{failure.code}</code>} {text ?? failure?.message}
    </p>
  ) : null;
}

const TITLES: Partial<Record<Code, string>> = {
  [Code.NotFound]: "Not found",
  [Code.PermissionDenied]: "This key may not see this",
};

export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ComponentChildren }) {
  if (query.error) {
    return (
      <Empty title={TITLES[query.error.code] ?? "This could not be loaded"}>
        <p role="alert">{query.error.rawMessage}</p>
        <button onClick={query.refresh}>Try again</button>
      </Empty>
    );
  }
  return <>{query.data === undefined ? <p class="loading">Loading…</p> : children(query.data)}</>;
}

export function Page({ title, tools, children }: { title: string; tools?: ComponentChildren } & Children) {
  useTitle(title);
  return (
    <div class="page">
      <header>
        <h1>{title}</h1>
        {tools}
      </header>
      {children}
    </div>
  );
}

export function Section({ title, tools, children }: { title: string; tools?: ComponentChildren } & Children) {
  return (
    <section aria-label={title}>
      <header>
        <h3>{title}</h3>
        {tools}
      </header>
      {children}
    </section>
  );
}

export function Facts({ of }: { of: Record<string, ComponentChildren> }) {
  return (
    <dl class="facts">
      {Object.entries(of).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value ?? NONE}</dd>
        </div>
      ))}
    </dl>
  );
}

/** Links that set one name of the query. The choice "" is the default. */
export function Choices({ name, value, of }: { name: string; value: string; of: Record<string, string> }) {
  return (
    <nav class="choices" aria-label={name}>
      {Object.entries(of).map(([choice, label]) => (
        <a key={choice} href={here({ [name]: choice, page: "" })} aria-current={choice === value}>
          {label}
        </a>
      ))}
    </nav>
  );
}

/** A heading that starts with ">" is of numbers. */
export function Table({ columns, children }: { columns: string[] } & Children) {
  return (
    <div class="card table">
      <table>
        <thead>
          <tr>
            {columns.map((column) => (
              <th key={column} class={column.startsWith(">") ? "number" : ""}>
                {column.replace(">", "")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{children}</tbody>
      </table>
    </div>
  );
}

export function useTitle(title: string): void {
  useEffect(() => {
    document.title = `${title} · ripieno`;
  }, [title]);
}

export function useSize(element: RefObject<HTMLElement | null>): { width: number; height: number } {
  const [size, setSize] = useState({ width: 0, height: 0 });
  useLayoutEffect(() => {
    const measure = () => setSize({ width: element.current?.offsetWidth ?? 0, height: element.current?.offsetHeight ?? 0 });
    const observer = new ResizeObserver(measure);
    if (element.current) {
      observer.observe(element.current);
    }
    measure();
    return () => observer.disconnect();
  }, []);
  return size;
}
