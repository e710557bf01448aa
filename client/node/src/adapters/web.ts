// The Request and Response of the Fetch standard, on which Hono and Next.js are built.
import { InvalidArgumentError } from '../errors';
import { type Content, enforceLimit, inflate } from '../http/codings';
import type { Reply } from '../http/reply';

type Reader = ReadableStreamDefaultReader<Uint8Array>;

const WITHOUT_BODY = [204, 205, 304];

/** What is left to send of each partial reply. */
const rests = new WeakMap<Reply, Reader>();

/** Reads to the end, or until there are more than `limit` bytes. */
async function readUpTo(reader: Reader | undefined, limit: number): Promise<Buffer> {
  const chunks = [];
  for (let length = 0; reader && length <= limit;) {
    const { done, value } = await reader.read();
    if (done) break;
    const chunk = Buffer.from(value);
    chunks.push(chunk);
    length += chunk.length;
  }
  return Buffer.concat(chunks);
}

/** Reads a copy of the body.  Gives nothing if the caller hung up before it had sent all. */
export async function contentOf(request: Request, limit: number): Promise<Content | undefined> {
  const { headers } = request;
  if (request.bodyUsed) throw new InvalidArgumentError("the request's body has been read: put idempotent() before whatever reads it");

  const body = await readUpTo(request.clone().body?.getReader(), limit).catch(() => undefined);
  // A server may end the body of a caller that has gone as if it were whole.
  if (!body || request.signal.aborted) return undefined;
  enforceLimit(body.length, limit);
  if (body.length < Number(headers.get('content-length'))) return undefined;
  return inflate([body, headers.get('content-type')], headers.get('content-encoding') ?? undefined, limit);
}

/** `outer` has the headers that were set before the handler ran. */
export async function toReply(response: Response, limit: number, outer: Headers = new Headers()): Promise<Reply> {
  const headers: Reply['headers'] = {};
  for (const name of new Set([...outer.keys(), ...response.headers.keys()])) {
    const value = response.headers.get(name);
    if (value !== outer.get(name)) headers[name] = name === 'set-cookie' ? response.headers.getSetCookie() : value ?? undefined;
  }
  const reader = response.body?.getReader();
  const body = await readUpTo(reader, limit);
  const reply = { status: response.status, headers, body, partial: body.length > limit };
  if (reader && reply.partial) rests.set(reply, reader);
  return reply;
}

/** Ends the stream of a reply that will not be sent. */
export function discard(reply: Reply | undefined): void {
  if (reply) rests.get(reply)?.cancel().catch(() => undefined);
}

function resume(first: Buffer, rest: Reader): ReadableStream<Uint8Array> {
  return new ReadableStream({
    start: (controller) => { controller.enqueue(first); },
    pull: async (controller) => {
      const { done, value } = await rest.read();
      if (done) controller.close();
      else controller.enqueue(value);
    },
    cancel: (reason) => rest.cancel(reason),
  });
}

/** Without a reply the caller has gone, and only a log will see the status. */
export function toResponse(reply: Reply | undefined, outer?: Headers): Response {
  if (!reply) return new Response(null, { status: 400 });
  const { status, body } = reply;
  const rest = rests.get(reply);
  const headers = new Headers(outer);
  const framing: Reply['headers'] = rest ? {} : { 'content-length': undefined, 'transfer-encoding': undefined };

  for (const [name, value] of Object.entries({ ...reply.headers, ...framing })) {
    headers.delete(name);
    for (const each of [value ?? []].flat()) headers.append(name, String(each));
  }
  return new Response(WITHOUT_BODY.includes(status) ? null : rest ? resume(body, rest) : body, { status, headers });
}
