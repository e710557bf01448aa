// Several statements as one Submittable of pg's: one write, one Sync and one
// round trip, whether or not the client pipelines, and through any pooler.
import type { Client, Connection, Submittable } from 'pg';
import { type Call, type Row, select } from './statement';

/** Its row is sent at once, so that a later statement of the batch can be stopped while it runs. */
export const IDENTIFY = select(['pg_catalog.pg_backend_pid()', "EXTRACT(epoch FROM pg_catalog.now())"]);

/** What a batch needs of the connection that it is sent on. */
export interface Session {
  /** The names that are prepared, or nothing where none may be. */
  readonly prepared: Set<string> | undefined;
  identified(row: Row): void;
}

type Callback = (error: unknown, rows?: Row[]) => void;

type BatchClass = new (calls: readonly Call[], session: Session, callback: Callback) => Submittable;

function defineBatch(Query: new (text: string) => object): BatchClass {
  return class Batch extends Query {
    /** Tracers leave the text of a query alone if it has a name, and pg takes an empty name for none. */
    readonly name = '';

    private readonly prepared: Set<string> | undefined;
    private readonly received: Row[] = [];
    private completed = 0;

    // pg wraps "callback" to enforce its query_timeout.
    constructor(private readonly calls: readonly Call[], private readonly session: Session, public callback: Callback) {
      super((calls.findLast(([{ asText }]) => asText) ?? calls[0])?.[0].text ?? '');
      this.prepared = session.prepared;
    }

    submit(connection: Connection): void {
      // Neon's socket cannot be corked.
      const stream: Partial<Connection['stream']> = connection.stream;
      stream.cork?.();
      for (const [statement, values] of this.calls) {
        const name = (this.prepared && statement.name) ?? '';
        if (!this.prepared?.has(name)) {
          // A batch that failed half way may have left it behind.
          if (name) connection.close({ type: 'S', name }, true);
          connection.parse({ name, text: statement.text, types: [] }, true);
        }
        connection.bind({ statement: name, values }, true);
        connection.execute(null, true);
        if (statement === IDENTIFY) connection.flush();
      }
      connection.sync();
      stream.uncork?.();
    }

    handleDataRow({ fields }: { fields: Row }): void {
      if (this.calls[this.completed]?.[0] === IDENTIFY) this.session.identified(fields);
      else this.received.push(fields);
    }

    handleCommandComplete(): void {
      const name = this.calls[this.completed++]?.[0].name;
      if (name) this.prepared?.add(name);
    }

    handleError(error: unknown): void {
      this.callback(this.calls[this.completed]?.[0].translate?.(error) ?? error);
    }

    handleReadyForQuery(): void {
      this.callback(null, this.received);
    }
  };
}

const classes = new WeakMap<object, BatchClass>();

/** A pipelining client takes only subclasses of the Query of its own copy of pg. */
export function batchClass(client: Client): BatchClass {
  const { Query } = client.constructor as unknown as { Query: new (text: string) => object };
  let Batch = classes.get(Query);
  if (!Batch) classes.set(Query, (Batch = defineBatch(Query)));
  return Batch;
}
