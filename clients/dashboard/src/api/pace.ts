/** The waits between calls. */

/** Ends after `ms`, or as soon as one of the signals fires. */
export function sleep(ms: number, ...signals: AbortSignal[]): Promise<void> {
  const any = AbortSignal.any(signals);
  return new Promise((resolve) => {
    const timer = Number.isFinite(ms) ? setTimeout(resolve, ms) : undefined;
    const wake = () => {
      clearTimeout(timer);
      resolve();
    };
    any.addEventListener("abort", wake);
    if (any.aborted) {
      wake();
    }
  });
}

/** Whether the caller may go on, once the tab is in sight. */
export async function inSight(signal: AbortSignal): Promise<boolean> {
  while (document.hidden && !signal.aborted) {
    await sleep(250, signal);
  }
  return !signal.aborted;
}
