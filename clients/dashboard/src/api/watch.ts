/** The stream of events, kept whole across lost connections by its cursor. */

import { useEffect, useRef } from "preact/hooks";
import { Code, type Event } from "ripieno";

import { inSight, sleep } from "./pace.js";
import { api, noticed, noticeSilence, offline } from "./session.js";

/** The server sends something at least every 2 s. */
const SILENCE_MS = 8000;
const RETRY_MS = 1000;
/** The longest that a backlog keeps the page from drawing. */
const SLICE_MS = 25;

export interface Watcher {
  /** Also called with no events, when a stream opens. */
  take: (events: Event[]) => void;
  /** The cursor is of another store, so the events start over. */
  reset?: () => void;
}

/**
 * A browser has six connections to a server without TLS, for all its tabs. So a page has one stream, and only while
 * it is in sight.
 */
export async function watch(filter: { taskId?: string; types?: string[] }, watcher: Watcher, signal: AbortSignal) {
  let cursor = "";
  while (await inSight(signal)) {
    const drop = new AbortController();
    const giveUp = () => {
      drop.abort();
      noticeSilence();
    };
    let watchdog = setTimeout(giveUp, SILENCE_MS);
    let [isFirst, sliceStart] = [true, performance.now()];
    try {
      const options = { signal: AbortSignal.any([signal, drop.signal]) };
      for await (const response of api.events.watchEvents({ ...filter, cursor, heartbeats: true }, options)) {
        if (signal.aborted || document.hidden) {
          break;
        }
        offline.set(false);
        cursor = response.cursor;
        if (isFirst || response.events.length > 0) {
          watcher.take(response.events);
        }
        isFirst = false;
        clearTimeout(watchdog);
        watchdog = setTimeout(giveUp, SILENCE_MS);
        if (performance.now() - sliceStart > SLICE_MS) {
          await sleep(0);
          sliceStart = performance.now();
        }
      }
    } catch (reason) {
      const { code } = noticed(reason);
      if (code === Code.InvalidArgument && isFirst && cursor) {
        cursor = "";
        watcher.reset?.();
      } else if (!signal.aborted && ![Code.NotFound, Code.PermissionDenied, Code.InvalidArgument].includes(code)) {
        offline.set(true);
      }
    } finally {
      clearTimeout(watchdog);
      drop.abort();
    }
    // The stream of a task ends with the task, which somebody may yet resume.
    await sleep(RETRY_MS, signal);
  }
}

/** Calls `changed` when the stream opens, and with the events of these types or families, in any task. */
export function useNews(types: string[], changed: (events: Event[]) => void): void {
  const latest = useRef(changed);
  latest.current = changed;
  useEffect(() => {
    const stop = new AbortController();
    void watch({ types }, { take: (events) => latest.current(events) }, stop.signal);
    return () => stop.abort();
  }, []);
}
