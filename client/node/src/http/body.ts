// A request's body, as it is fingerprinted.
import type { IncomingMessage } from 'node:http';
import { promisify } from 'node:util';
import { gunzip, inflate } from 'node:zlib';
import { Refusal } from './problems';

/** The arguments of fingerprint_request. */
export type Content = [body: Buffer, type: string | null];

const INFLATERS = new Map([
  ['gzip', promisify(gunzip)],
  ['x-gzip', promisify(gunzip)],
  ['deflate', promisify(inflate)],
]);

export function enforceLimit(length: number, limit: number): void {
  if (length > limit) throw new Refusal('body_too_large');
}

/**
 * Reads a body that nobody has read yet, and leaves it to be read again.
 * Returns nothing if the caller hung up.
 *
 * Reading in the usual way would end the stream for good.  So we take the
 * chunks as they are pushed into it, and push them ourselves at the end.
 */
export function peek(request: IncomingMessage, limit: number): Promise<Buffer | undefined> {
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let length = request.readableLength;

    if (request.destroyed) {
      resolve(undefined);
      return;
    }
    enforceLimit(length, limit);
    if (request.complete && length >= Number(request.headers['content-length'] ?? 0)) {
      const body = length > 0 ? (request.read(length) as Buffer) : Buffer.alloc(0);
      if (length > 0) request.unshift(body);
      resolve(body);
      return;
    }

    const push = request.push.bind(request);
    const onClose = () => {
      resolve(undefined);
    };
    const stop = () => {
      request.off('close', onClose).push = push;
    };
    // An empty chunk tells the stream that it may ask its source for more.
    const askForMore = () => {
      push('');
      request.read(0);
    };
    request.on('close', onClose).push = (data: Buffer | string | null) => {
      if (data === null) {
        stop();
        const body = Buffer.concat(chunks);
        if (body.length > 0) push(body);
        resolve(body);
        return push(null);
      }
      const chunk = typeof data === 'string' ? Buffer.from(data) : data;
      chunks.push(chunk);
      length += chunk.length;
      if (length > limit) {
        stop();
        reject(new Refusal('body_too_large'));
      }
      process.nextTick(askForMore);
      return true;
    };
    if (length > 0) chunks.unshift(request.read(length) as Buffer);
    askForMore();
  });
}

/** A retry may compress anew, so what counts is the body once inflated. */
export async function decode({ headers }: IncomingMessage, body: Buffer, limit: number): Promise<Content> {
  const type = headers['content-type'] ?? null;
  const coding = headers['content-encoding']?.toLowerCase();
  if (!coding || coding === 'identity') return [body, type];

  const inflater = INFLATERS.get(coding);
  try {
    if (inflater) return [await inflater(body, { maxOutputLength: Math.max(limit, 1) }), type];
  } catch (error) {
    if (error instanceof RangeError) throw new Refusal('body_too_large');
  }
  return [body, null];
}
