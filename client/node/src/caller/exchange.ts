// One attempt: the request as it can be sent again, and what its response says about the key.

export interface Prepared {
  request: Request;
  init: RequestInit;
  /** Covers the method, the URL and the body. Headers may change, as when a login is renewed. */
  hash: string;
}

export type Verdict =
  | 'ran'
  | 'replayed_refusal' // No request with this key can take effect any more.
  | 'refusal' // This attempt did nothing. An earlier one may have.
  | 'unsure_refusal' // In mode external, a handler that had started leaves its key in doubt with these.
  | 'unauthorized' // The same, and there is no point in asking again.
  | 'busy' // The same, and the server asks for a retry.
  | 'unknown'
  | 'in_doubt'
  | 'mismatch';

// FNV-1a. It only has to catch accidents, since the server compares requests too,
// and crypto.subtle is missing on pages without HTTPS.
function hashOf(text: string): string {
  let hash = 0x811c9dc5;
  for (let i = 0; i < text.length; i++) hash = Math.imul(hash ^ text.charCodeAt(i), 0x01000193);
  return (hash >>> 0).toString(16);
}

/** Reads the body once, so that every attempt sends the same bytes. */
export async function prepare(request: Request, init: RequestInit): Promise<Prepared> {
  const bytes = await request.arrayBuffer();
  const body = request.bodyUsed ? new Blob([bytes]) : null;
  const { headers, method, referrer, referrerPolicy, url } = request;

  // The same FormData gets another boundary each time.
  const boundary = /^multipart\/.*boundary="?([^";]+)/i.exec(headers.get('Content-Type') ?? '')?.[1] ?? '';
  const text = new TextDecoder('latin1').decode(bytes);
  const hash = hashOf(`${method} ${url.replace(/#.*/, '')} ${boundary ? text.replaceAll(boundary, '') : text}`);
  return { request, init: { referrer, referrerPolicy, ...init, headers, body }, hash };
}

function problemCode(response: Response, body: string): unknown {
  if (!response.headers.get('Content-Type')?.startsWith('application/problem+json')) return undefined;
  try {
    return (JSON.parse(body) as { code?: unknown }).code;
  } catch {
    return undefined;
  }
}

function judge(response: Response, body: string): Verdict {
  const { status } = response;
  const code = problemCode(response, body);

  if (status < 400 || (status === 410 && code === 'erased')) return 'ran';
  if (response.headers.get('Idempotent-Replayed') === 'true') return 'replayed_refusal';
  if ((status === 409 && code === 'in_doubt') || (status === 422 && code === 'mismatch')) return code;
  if (status >= 500 || status === 408 || (status === 409 && code === 'in_progress')) return 'unknown';
  if (status === 425 || status === 429) return 'busy';
  if (status === 401 || status === 403) return 'unauthorized';
  // After a redirect, the refusal may be that of the page to which a success led.
  return status === 409 || response.redirected ? 'unsure_refusal' : 'refusal';
}

/** Waits for the whole body, because a response that breaks off is as good as lost. */
export async function exchange(
  { request, init }: Prepared, send: typeof fetch, signal: AbortSignal,
): Promise<{ response: Response; verdict: Verdict }> {
  const original = await send(request, { ...init, signal });
  const response = original.clone();
  return { response, verdict: judge(original, await original.text()) };
}
