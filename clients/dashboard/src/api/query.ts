/** Unary calls as hooks. */

import { type Inputs, useEffect, useMemo, useRef, useState } from "preact/hooks";
import { Code, type ConnectError } from "ripieno";

import { t } from "../text/i18n.js";
import { inSight, sleep } from "./pace.js";
import { isPassing, noticed, offline, silence } from "./session.js";

const RETRY_MS = 1000;
/** However often it is refreshed, a query rests this long between calls. */
const REST_MS = 200;
const TIMEOUT_MS = 60_000;

export interface Query<T> {
  data?: T;
  error?: ConnectError;
  refresh: () => void;
}

export interface CallOptions {
  signal?: AbortSignal;
  timeoutMs: number;
}

type Load<T> = (options: Required<CallOptions>) => Promise<T>;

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
        const outcome = await load({ signal: AbortSignal.any([signal, silence()]), timeoutMs: TIMEOUT_MS }).then(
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

/** The value, or the last one that was not undefined. It keeps a query's data in sight while its inputs change. */
export function useLatest<T>(value: T | undefined): T | undefined {
  const latest = useRef(value);
  return (latest.current = value ?? latest.current);
}

export interface Action {
  busy: boolean;
  error: string;
  code?: Code;
  start: (work: (options: CallOptions) => unknown) => void;
}

/** A call that somebody asks for. It is sent once, and never repeated for them. */
export function useAction(): Action {
  const [state, setState] = useState<Omit<Action, "start">>({ busy: false, error: "" });
  // Two clicks can come before the next render.
  const isRunning = useRef(false);
  const start: Action["start"] = (work) => {
    if (isRunning.current) {
      return;
    }
    isRunning.current = true;
    setState({ busy: true, error: "" });
    Promise.resolve()
      .then(() => work({ timeoutMs: TIMEOUT_MS }))
      .then(
        () => setState({ busy: false, error: "" }),
        (reason: unknown) => {
          const { cause, code, rawMessage } = noticed(reason);
          const isLost = cause instanceof TypeError || code === Code.DeadlineExceeded || code === Code.Unavailable;
          const error = isLost
            ? t("The server did not answer. It is safe to try again: this will not be done twice.")
            : rawMessage;
          setState({ busy: false, error, code });
        },
      )
      .finally(() => (isRunning.current = false));
  };
  return { ...state, start };
}
