const LONGEST_TIMER_MS = 2 ** 31 - 1;
const FIRST_BACKOFF_MS = 250;
const LONGEST_BACKOFF_MS = 5000;

/** Runs `work` with a signal that aborts when `outer` does, or after `ms`. It never aborts afterwards. */
export async function within<T>(ms: number, outer: AbortSignal, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const controller = new AbortController();
  const follow = () => { controller.abort(outer.reason); };
  const expire = () => { controller.abort(new DOMException('The time is up.', 'TimeoutError')); };
  const timer = setTimeout(expire, Math.min(ms, LONGEST_TIMER_MS));

  if (outer.aborted) follow();
  outer.addEventListener('abort', follow);
  try {
    return await work(controller.signal);
  } finally {
    clearTimeout(timer);
    outer.removeEventListener('abort', follow);
  }
}

/** Waits for `ms`, unless `signal` aborts or `event` happens first. */
export function pause(ms: number, signal: AbortSignal, event?: Promise<unknown>): Promise<void> {
  return within(ms, signal, (over) => new Promise((resolve) => {
    const wake = () => { resolve(); };
    if (over.aborted) wake();
    over.addEventListener('abort', wake);
    event?.then(wake, wake);
  }));
}

/** How long to wait after `failures` attempts. The jitter comes on top of Retry-After, so that callers spread out. */
export function backoffMs(failures: number, response: Response | undefined): number {
  const header = response?.headers.get('Retry-After') ?? '';
  const asked = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  const backoff = Math.min(FIRST_BACKOFF_MS * 2 ** (failures - 1), LONGEST_BACKOFF_MS);
  return (asked > 0 ? asked : 0) + backoff * (0.5 + Math.random() / 2);
}
