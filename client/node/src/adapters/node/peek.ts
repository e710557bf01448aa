import type { IncomingMessage } from 'node:http';
import type { Readable } from 'node:stream';
import { enforceLimit } from '../../http/codings';
import { Refusal } from '../../http/problems';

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
    // In HTTP/2 it is not complete until it has been read.
    const arrived = request.complete || (request as { stream?: Readable }).stream?.readableEnded;
    if (arrived && length >= Number(request.headers['content-length'] ?? 0)) {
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
    const take = (data: Buffer | string | null) => {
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
    request.on('close', onClose).push = take;
    if (length > 0) chunks.unshift(request.read(length) as Buffer);
    askForMore();
  });
}
