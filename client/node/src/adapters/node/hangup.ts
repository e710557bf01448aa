// Keeps the news that a caller has hung up from Node's server, the framework
// and the handler, until the answer is stored.  Any of them would drop the
// request's body or stop the response half way, and the retry would replay that.
import type { Socket } from 'node:net';

interface Held {
  /** More than one where a caller pipelines its requests. */
  requests: number;
  events: [string, ...unknown[]][];
}

const ENDINGS = new Set(['end', 'error', 'close']);
const CONNECTED = { readable: true, writable: true, destroyed: false };

const sockets = new WeakMap<Socket, Held>();

/** It is done once for each socket, and has no effect between protected requests. */
function intercept(socket: Socket): Held {
  const held: Held = { requests: 0, events: [] };
  const emit = socket.emit.bind(socket);
  const inherited = Object.getPrototypeOf(socket) as object;

  socket.emit = (event: string, ...args: unknown[]) => (held.requests > 0 && ENDINGS.has(event) ? held.events.push([event, ...args]) > 0 : emit(event, ...args));
  for (const [name, value] of Object.entries(CONNECTED)) {
    Object.defineProperty(socket, name, {
      configurable: true,
      get: () => (held.requests > 0 ? value : (Reflect.get(inherited, name, socket) as unknown)),
      set: (to: unknown) => void Reflect.set(inherited, name, to, socket),
    });
  }
  sockets.set(socket, held);
  return held;
}

/** Returns the function that lets the news through. */
export function holdHangUp(socket: Socket): () => void {
  const held = sockets.get(socket) ?? intercept(socket);
  held.requests++;
  return () => {
    if (--held.requests > 0) return;
    for (const event of held.events.splice(0)) socket.emit(...event);
  };
}
