// Several statements as one of pg's queries: one write, one Sync and one round
// trip, whether or not the client pipelines, and through any pooler.
import type { ClientBase, Connection, Submittable } from 'pg';
import type { Call, Row } from './link';

type Callback = (error: Error | null, rows?: Row[]) => void;

/** The names that are prepared on a connection, or nothing where none may be. */
type Prepared = Set<string> | undefined;

export type BatchClass = new (calls: readonly Call[], prepared: Prepared, callback: Callback) => Submittable;

function defineBatch(Query: new (text: string) => object): BatchClass {
  return class Batch extends Query {
    private readonly received: Row[] = [];

    // pg wraps "callback" to enforce its query_timeout.
    constructor(private readonly calls: readonly Call[], private readonly prepared: Prepared, public callback: Callback) {
      super('');
    }

    submit(connection: Connection): void {
      connection.stream.cork();
      for (const [statement, values] of this.calls) {
        const name = (this.prepared && statement.name) ?? '';
        if (!this.prepared?.has(name)) {
          // A batch that failed half way may have left it behind.
          if (name) connection.close({ type: 'S', name }, true);
          connection.parse({ name, text: statement.text, types: [] }, true);
        }
        connection.bind({ statement: name, values }, true);
        connection.execute(null, true);
      }
      connection.sync();
      connection.stream.uncork();
    }

    handleDataRow(message: { fields: Row }): void {
      this.received.push(message.fields);
    }

    handleCommandComplete(): void {
      // The session reads the tags.
    }

    handleError(error: Error): void {
      this.callback(error);
    }

    handleReadyForQuery(): void {
      for (const [{ name }] of this.calls) {
        if (name) this.prepared?.add(name);
      }
      this.callback(null, this.received);
    }
  };
}

const classes = new WeakMap<object, BatchClass>();

/** A pipelining client takes only subclasses of the Query of its own copy of pg. */
export function batchClass(client: ClientBase): BatchClass {
  const { Query } = client.constructor as unknown as { Query: new (text: string) => object };
  let Batch = classes.get(Query);
  if (!Batch) classes.set(Query, (Batch = defineBatch(Query)));
  return Batch;
}
