// Several statements as one Submittable of pg's: one write, one Sync and one
// round trip, whether or not the client pipelines, and through any pooler.
import { type Connection, Query } from 'pg';
import { type Call, type Row, select } from './statement';

/** Its row is sent at once, so that a later statement of the batch can be stopped while it runs. */
export const IDENTIFY = select(['pg_catalog.pg_backend_pid()', 'EXTRACT(epoch FROM pg_catalog.now())']);

/** Who is told what a batch learns of its connection. */
export interface Session {
  submitted(wire: Connection): void;
  identified(row: Row): void;
}

/** A client that pipelines takes only subclasses of Query. */
export class Batch extends Query {
  /** Tracers leave the text of a query alone if it has a name, and pg takes an empty name for none. */
  readonly name = '';

  private readonly received: Row[] = [];
  private completed = 0;

  constructor(
    private readonly calls: readonly Call[],
    private readonly session: Session,
    /** The names that are prepared, or nothing if none may be. */
    private readonly prepared: Set<string> | undefined,
    /** pg wraps this to enforce its query_timeout. */
    public callback: (error: unknown, rows?: Row[]) => void,
  ) {
    super((calls.findLast(([{ asText }]) => asText) ?? calls[0])?.[0].text ?? '');
  }

  override submit = (wire: Connection): void => {
    this.session.submitted(wire);
    // Neon's socket cannot be corked.
    const stream: Partial<Connection['stream']> = wire.stream;
    stream.cork?.();
    for (const [statement, values] of this.calls) {
      const name = (this.prepared && statement.name) ?? '';
      if (!this.prepared?.has(name)) {
        // A batch that failed half way may have left it behind, or another client of a pooler.
        if (name) wire.close({ type: 'S', name }, true);
        wire.parse({ name, text: statement.text, types: [] }, true);
      }
      wire.bind({ statement: name, values }, true);
      wire.execute(null, true);
      if (statement === IDENTIFY) wire.flush();
    }
    wire.sync();
    stream.uncork?.();
  };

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
}
