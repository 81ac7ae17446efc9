// Loads what a view shows, and keeps a live view up to date.

import { useEffect, useState } from "preact/hooks";

const POLL_MS = 2000;
// A slow server is asked less often, so that a page never takes most of its time.
const REST_PER_LOAD = 4;

export interface Loaded<T> {
  /** The last good answer. It outlasts an error and a change of `variant`. */
  value?: T;
  error?: Error;
  /** `value` answers an earlier `variant`. */
  stale: boolean;
}

interface Options {
  /** Tells requests for one thing apart, such as by their zoom. */
  variant?: unknown;
  live?: boolean;
}

export function useData<T>(
  subject: string,
  load: () => Promise<T>,
  { variant, live }: Options = {},
): Loaded<T> {
  const request = JSON.stringify([subject, variant]);
  const [state, setState] = useState<{
    subject?: string;
    request?: string;
    value?: T;
    error?: Error;
  }>({});
  useEffect(() => {
    let wanted = true;
    let timer = 0;
    const again = (ms: number) => {
      timer = window.setTimeout(() => (document.hidden ? again(POLL_MS) : ask()), ms);
    };
    async function ask() {
      const start = performance.now();
      let failed = false;
      try {
        const value = await load();
        if (wanted) setState({ subject, request, value });
      } catch (thrown) {
        const error = thrown instanceof Error ? thrown : new Error(String(thrown));
        failed = error instanceof PassingError;
        if (wanted) {
          setState((old) => ({
            subject,
            request,
            error,
            value: old.request === request ? old.value : undefined,
          }));
        }
      }
      if (wanted && (live || failed))
        again(Math.max(POLL_MS, REST_PER_LOAD * (performance.now() - start)));
    }
    void ask();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [request, live]);
  if (state.subject !== subject) return { stale: false };
  return { value: state.value, error: state.error, stale: state.request !== request };
}

/** A failure that may mend itself, so the request is repeated. */
export class PassingError extends Error {}
