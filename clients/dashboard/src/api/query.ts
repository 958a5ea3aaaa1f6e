/** Unary calls as hooks. */

import { type Inputs, useEffect, useMemo, useState } from "preact/hooks";
import type { ConnectError } from "ripieno";

import { inSight, sleep } from "./pace.js";
import { isPassing, noticed, offline } from "./session.js";

const RETRY_MS = 1000;
/** However often it is refreshed, a query rests this long between calls. */
const REST_MS = 200;
const TIMEOUT_MS = 60_000;

export interface Query<T> {
  data?: T;
  error?: ConnectError;
  refresh: () => void;
}

type Load<T> = (options: { signal: AbortSignal; timeoutMs: number }) => Promise<T>;

/** Loads when `inputs` change, on `refresh` and every `everyMs`. While the server is away, it keeps what it had. */
export function useQuery<T>(load: Load<T>, inputs: Inputs, everyMs = Infinity): Query<T> {
  const run = useMemo(() => ({ stale: new AbortController() }), inputs);
  const [result, setResult] = useState<{ run: object; data?: T; error?: ConnectError }>();

  useEffect(() => {
    const stop = new AbortController();
    const { signal } = stop;
    void (async () => {
      while (await inSight(signal)) {
        run.stale = new AbortController();
        const outcome = await load({ signal, timeoutMs: TIMEOUT_MS }).then(
          (data) => ({ data, error: undefined }),
          (reason: unknown) => ({ error: noticed(reason) }),
        );
        if (signal.aborted) {
          return;
        }
        const isAway = outcome.error !== undefined && isPassing(outcome.error);
        offline.set(isAway);
        if (!isAway) {
          setResult({ run, ...outcome });
        }
        await sleep(REST_MS, signal);
        await sleep(isAway ? RETRY_MS : everyMs, signal, run.stale.signal);
      }
    })();
    return () => stop.abort();
  }, [run]);

  const { data, error } = result?.run === run ? result : {};
  return { data, error, refresh: () => run.stale.abort() };
}

export interface Action {
  busy: boolean;
  error: string;
  start: (work: () => Promise<unknown>) => void;
}

/** A call that somebody asks for. It is sent once, and never repeated for them. */
export function useAction(): Action {
  const [state, setState] = useState({ busy: false, error: "" });
  const start = (work: () => Promise<unknown>) => {
    if (state.busy) {
      return;
    }
    setState({ busy: true, error: "" });
    Promise.resolve()
      .then(work)
      .then(
        () => setState({ busy: false, error: "" }),
        (reason: unknown) => {
          const { cause, rawMessage } = noticed(reason);
          setState({ busy: false, error: cause instanceof TypeError ? "the server did not answer" : rawMessage });
        },
      );
  };
  return { ...state, start };
}
