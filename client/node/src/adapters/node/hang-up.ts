// Keeps a caller's hang-up from the application until its key is settled.  Otherwise
// Node would drop the request's body, and a framework would stop the response half way.
import type { IncomingMessage, ServerResponse } from 'node:http';
import type { Http2ServerRequest } from 'node:http2';
import { Socket } from 'node:net';

/** Lets the application learn of a hang-up. */
type Release = () => void;

/** Nobody reads the socket, and so nobody sees its end. */
function holdSocket(socket: Socket): Release {
  const pause = () => socket.pause();
  // Node's server resumes it whenever the body is read.  One of those may be under way, and would undo a plain pause.
  socket.on('resume', pause).pause().resume();
  return () => void socket.off('resume', pause).resume();
}

/** Has a member give a stand-in for its value, in which `flag` is false. */
function mask<T extends object>(object: T, member: keyof T, flag: string): Release {
  Object.defineProperty(object, member, { value: Object.create(object[member] as object, { [flag]: { value: false } }), configurable: true });
  return () => void Reflect.deleteProperty(object, member);
}

/** Other requests need the socket, so the stream's events wait instead.  Fastify also asks the stream itself. */
function holdStream(request: Http2ServerRequest, response: { stream: object }): Release {
  const { stream } = request;
  const emit = stream.emit.bind(stream);
  const releases: Release[] = [];
  stream.emit = (event: string | symbol, ...args: unknown[]) => {
    if (event !== 'aborted' && event !== 'close') return emit(event, ...args);
    if (releases.length === 0) releases.push(mask(response, 'stream', 'closed'), mask(request, 'socket', 'destroyed'));
    releases.push(() => emit(event));
    return true;
  };
  return () => {
    stream.emit = emit;
    for (const release of releases) release();
  };
}

/** Is called once the body has been read.  Gives nothing if the caller has gone already: HTTP/2 then ends a body as if it were whole. */
export function holdHangUp(request: IncomingMessage, response: ServerResponse): Release | undefined {
  if (request.httpVersionMajor === 2 && 'stream' in response) {
    const http2 = request as unknown as Http2ServerRequest;
    return http2.aborted ? undefined : holdStream(http2, response as { stream: object });
  }
  const { socket } = request;
  if (!(socket instanceof Socket) || request.httpVersionMajor !== 1) return () => undefined;
  return socket.readableEnded || socket.destroyed ? undefined : holdSocket(socket);
}
