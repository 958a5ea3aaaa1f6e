/** Small pieces that every page uses. */

import type { ComponentChildren, RefObject } from "preact";
import { useEffect, useLayoutEffect, useState } from "preact/hooks";
import { Code, type Error as Failure, type Task, TaskStatus } from "ripieno";

import type { Query } from "../api/query.js";
import { here } from "../route.js";
import type { Status } from "../task/history.js";
import { count, date, NONE, relative } from "../text/format.js";
import { t } from "../text/i18n.js";

export interface Children {
  children?: ComponentChildren;
}

export const STATUS_NAMES: Record<Status | "pending", string> = {
  pending: t("pending"),
  queued: t("queued"),
  running: t("running"),
  waiting: t("waiting"),
  succeeded: t("succeeded"),
  failed: t("failed"),
  cancelled: t("cancelled"),
  skipped: t("skipped"),
};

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
    <svg class={`icon ${status}`} viewBox="0 0 16 16" role="img" aria-label={STATUS_NAMES[status]}>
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
      {STATUS_NAMES[status]}
    </span>
  );
}

export function statusOf({ status }: Pick<Task, "status">): Status {
  return TaskStatus[status].toLowerCase() as Status;
}

export function planTitle(name: string): string {
  return name || t("(unnamed plan)");
}

/** A sentence in which backticks mark code. */
export function Hint({ text }: { text: string }) {
  return <p class="faint">{text.split("`").map((piece, index) => (index % 2 ? <code>{piece}</code> : piece))}</p>;
}

export function When({ ms }: { ms: number }) {
  return <time title={date(ms)}>{relative(ms)}</time>;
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
  [Code.NotFound]: t("Not found"),
  [Code.PermissionDenied]: t("This key may not see this"),
};

export function Loaded<T>({ query, children }: { query: Query<T>; children: (data: T) => ComponentChildren }) {
  if (query.error) {
    return (
      <Empty title={TITLES[query.error.code] ?? t("This could not be loaded")}>
        <p role="alert">{query.error.rawMessage}</p>
        <button onClick={query.refresh}>{t("Try again")}</button>
      </Empty>
    );
  }
  return <>{query.data === undefined ? <p class="loading">{t("Loading…")}</p> : children(query.data)}</>;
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
export function Choices({
  label,
  name,
  value,
  of,
}: {
  label: string;
  name: string;
  value: string;
  of: Record<string, string>;
}) {
  return (
    <nav class="choices" aria-label={label}>
      {Object.entries(of).map(([choice, title]) => (
        <a key={choice} href={here({ [name]: choice, page: "" })} aria-current={choice === value}>
          {title}
        </a>
      ))}
    </nav>
  );
}

/** Its content is neither fetched nor drawn until it is opened. */
export function Fold({ summary, children }: { summary: ComponentChildren } & Children) {
  const [isOpen, setOpen] = useState(false);
  return (
    <details onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary class="line">{summary}</summary>
      {isOpen && <div class="stack">{children}</div>}
    </details>
  );
}

const PAGE = 12;

export function Paged<T>({ items, children }: { items: T[]; children: (item: T) => ComponentChildren }) {
  const [shown, setShown] = useState(PAGE);
  return (
    <div class="list">
      {items.slice(0, shown).map(children)}
      {items.length > shown && (
        <button type="button" class="quiet" onClick={() => setShown(shown + 8 * PAGE)}>
          {t("Show more of {count}", { count: count(items.length) })}
        </button>
      )}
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
    const measure = () =>
      setSize({ width: element.current?.offsetWidth ?? 0, height: element.current?.offsetHeight ?? 0 });
    const observer = new ResizeObserver(measure);
    if (element.current) {
      observer.observe(element.current);
    }
    measure();
    return () => observer.disconnect();
  }, []);
  return size;
}
