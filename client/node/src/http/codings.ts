// Content codings, of a request that is fingerprinted and of a response that is replayed.
import { promisify } from 'node:util';
import * as zlib from 'node:zlib';
import { Refusal } from './problems';
import type { Reply } from './reply';

/** The body and its type, as they are fingerprinted. */
export type Content = [body: Buffer, type: string | null];

type Decoder = (body: Buffer, options: { maxOutputLength?: number }) => Promise<Buffer>;

/** These are part of the stored format of a fingerprint. */
const INFLATERS = new Map<string, Decoder>([['gzip', promisify(zlib.gunzip)], ['x-gzip', promisify(zlib.gunzip)], ['deflate', promisify(zlib.inflate)]]);
const DECODERS = new Map<string, Decoder>([...INFLATERS, ['br', promisify(zlib.brotliDecompress)]]);

// Node has it from 22.15 on.
const { zstdDecompress } = zlib as { zstdDecompress?: typeof zlib.gunzip };
if (zstdDecompress) DECODERS.set('zstd', promisify(zstdDecompress));

export function enforceLimit(length: number, limit: number): void {
  if (length > limit) throw new Refusal('body_too_large');
}

/** A retry may compress anew, so what counts is the body once inflated. */
export async function inflate([body, type]: Content, coding: string | undefined, limit: number): Promise<Content> {
  if (!coding || coding.toLowerCase() === 'identity') return [body, type];
  const inflater = INFLATERS.get(coding.toLowerCase());
  try {
    if (inflater) return [await inflater(body, { maxOutputLength: Math.max(limit, 1) }), type];
  } catch (error) {
    if (error instanceof RangeError) throw new Refusal('body_too_large');
  }
  return [body, null];
}

function accepts(acceptEncoding: string, coding: string): boolean {
  const weights = new Map(acceptEncoding.toLowerCase().split(',').map((entry) => {
    const [name, weight = 'q=1'] = entry.split(';').map((part) => part.trim());
    return [name, Number(weight.slice(2))];
  }));
  return (weights.get(coding) ?? weights.get('*') ?? 0) > 0;
}

/** Undoes the codings of a stored response, from the last, until the retry accepts what is left. */
export async function acceptable(reply: Reply, acceptEncoding = ''): Promise<Reply> {
  const codings = String(reply.headers['content-encoding']).toLowerCase().split(',').map((coding) => coding.trim());
  let { body } = reply;
  while (!codings.every((coding) => accepts(acceptEncoding, coding))) {
    const decoded = await DECODERS.get(String(codings.pop()))?.(body, {}).catch(() => undefined);
    if (!decoded) return reply;
    body = decoded;
  }
  return { ...reply, body, headers: { ...reply.headers, 'content-encoding': codings.join(', ') || undefined } };
}
