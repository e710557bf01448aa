"""One request under its key.  The rules are the server's: http_begin and http_finish."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from typing import Any

from .._arguments import as_id
from .._concurrency import Slots, drive, later
from .._context import Context, contexts, entered
from .._errors import (
    ConnectionLostError,
    IdempotencyError,
    LeaseLostError,
    OutcomeUnknownError,
    TooLargeError,
    TransactionEndedError,
    TransactionStateError,
    is_transient,
    sqlstate_of,
)
from .._lease import Lease, claim_alone, new_token
from .._once import load
from .._records import purge_soon
from .._sources import Source
from .._statements import Query, Row, Statement
from .._transaction import Transaction, borrow
from .._values import logger, report
from .messages import Refusal, Reply, Request, answer_to_reply, headers_as_json, sendable
from .options import Options

_OUTCOMES = ("acquired", "replay", "in_progress", "in_doubt", "mismatch", "erased")
_COLUMNS = """outcome, key, token::text, status, headers::text, body,
    CASE WHEN token IS NOT NULL THEN idempotency.max_result_size() END"""
_HTTP_BEGIN = """idempotency.http_begin({scope:text}, {key_header:text}, {method:text},
    {target:text}, {content_type:text}, {request:bytea}, {operation:text}, {ignore:text[]},
    {ttl:interval}, {lease:interval}, {wait:interval}, {takeover:bool}, {subject:text},
    {token:uuid}, {documentation_url:text})"""
_BEGIN = Statement(
    _COLUMNS + ", CASE WHEN token IS NOT NULL THEN pg_catalog.pg_current_xact_id()::text END",
    _HTTP_BEGIN,
    "idempotency.http_answer",
)
_BEGIN_EXTERNAL = Statement(
    _COLUMNS
    + """, attempt, checkpoint::text, derived_key::text,
        CASE WHEN token IS NOT NULL THEN coalesce({lease:interval},
             idempotency.http_lease({method:text}, {target:text}, {operation:text})) END""",
    _HTTP_BEGIN,
)
_HTTP_FINISH = """idempotency.http_finish({scope:text}, {key:text}, {token:uuid}, {mode:text},
    {status:int}, {headers:jsonb}, {body:bytea}, {override:text}, {started:bool})"""
_FINISH = Statement("*", _HTTP_FINISH)
# In any transaction but the claim's it has a wrong token, and so fails before the COMMIT.
_STORE = Statement(
    "",
    _HTTP_FINISH.replace(
        "{token:uuid}",
        """CASE pg_catalog.pg_current_xact_id()::text WHEN {xid:text} THEN {token:uuid}
           ELSE pg_catalog.gen_random_uuid() END""",
    ),
)


class Idempotency:
    """What a protected handler is given."""

    def __init__(self, scope: str, key: str, mode: str, context: Context, said: set[str]) -> None:
        self.scope = scope
        self.key = key
        self.mode = mode
        #: In mode "external": an Attempt or an AsyncAttempt.
        self.attempt: Any = None
        self._context = context
        self._said = said

    @property
    def tx(self) -> Any:
        """The connection, or the Session, whose writes commit with the key."""
        return self._context.tx

    @property
    def derived_key(self) -> str | None:
        """In mode "external": the key to send downstream."""
        return self.attempt.derived_key if self.attempt else None

    def begin(self) -> Any:
        """In mode "external": the attempt's begin(), which opens the response's transaction."""
        if not self.attempt:
            raise TransactionStateError('begin() is for mode "external": here `tx` is open already')
        return self.attempt.begin()

    def keep(self) -> None:
        """Makes any 4xx final: it is stored, with the handler's writes."""
        self._said.add("keep")

    def release(self) -> None:
        """Says that nothing has happened, for certain: the key is freed, whatever follows."""
        self._said.add("release")

    def withhold(self) -> None:
        """Sends the response once, and does not store it, as it holds a secret."""
        self._said.add("withhold")


def current_idempotency() -> Idempotency | None:
    """What the protected handler is given, from anywhere in its context."""
    found = (context.idempotency for context in contexts(past_outside=True))
    return next(filter(None, found), None)


class Exchange:
    """An adapter calls begin(), the handler, and finish() or fail(); and last of all close().

    These raise Refusal for a problem.  expire() may come at any time, from any thread or task.
    """

    given: Idempotency | None = None
    lease: Lease | None = None
    #: The size past which a response cannot be stored.
    limit = 0
    started = expired = finishing = False

    def __init__(
        self, options: Options, source: Source, pool_timeout: timedelta | None = None
    ) -> None:
        self.options = options
        self.source = source
        self.pool_timeout = pool_timeout
        self.external = options.mode == "external"
        self.context = Context(source)
        self.said: set[str] = set()
        self.values: dict[str, Any] = {}
        self.claiming: Transaction | None = None
        self.deciding = Slots(source.is_async)

    @property
    def undone(self) -> bool:
        """Whether the handler's writes were rolled back, so that nothing may follow from them."""
        return bool(self.context.transaction and not self.context.transaction.committed)

    async def begin(self, request: Request, scope: object, subject: object) -> Reply | None:
        """Returns the answer, or None if the handler is to run."""
        options = self.options
        self.values = {
            "scope": as_id("the request's scope", scope),
            "subject": None if subject is None else as_id("subject", subject),
            "key_header": sendable(request.key_header),
            "method": request.method,
            "target": request.target,
            "content_type": request.content_type,
            "request": request.body,
            "token": new_token() if self.external else None,
        }
        names = "operation", "ignore", "ttl", "lease", "wait", "takeover", "documentation_url"
        self.values |= {name: getattr(options, name) for name in names}
        try:
            row = await (self._claim_lease() if self.external else self._claim())
        except Exception as error:
            raise self._problem(error) from error
        purge_soon(self.source, options.purge)

        outcome, key, token, status, headers, body, self.limit = row[:7]
        self.values |= {"key": key, "operation": options.operation or request.method}
        if token is None:
            self._report(outcome)
            return answer_to_reply(status, headers, bytes(body), request.accept_encoding)

        self.values["token"] = token
        given = Idempotency(self.values["scope"], key, options.mode, self.context, self.said)
        if self.external:
            number, checkpoint, derived_key, self.values["lease"] = row[7:]
            self.lease = Lease(self.context, self.values, self.pool_timeout)
            given.attempt = self.lease.attempt(number, load(checkpoint), derived_key)
        if self.expired:
            raise self._problem(TimeoutError())
        if not self.external and self.claiming:
            self.claiming.start_work(self.context)
        self.given = self.context.idempotency = given
        self.started = True
        return None

    async def _claim(self) -> Row:
        query = _BEGIN.bind(self.values)
        taken = await self.context.take_over()
        transaction = self.claiming = Transaction(
            taken or await borrow(self.source, self.pool_timeout)
        )
        transaction.hold()
        self._watch(transaction)
        transaction.dirty = await self.context.took_writes(transaction)
        [row] = await transaction.begin(query)
        self.values["xid"] = row[7]
        # Unlike a rollback, a commit leaves psycopg its prepared statements.
        if row[2] is None and not transaction.dirty:
            await transaction.commit(writes=False)
        if row[2] is None:
            await transaction.close()
        return row

    async def _claim_lease(self) -> Row:
        query = _BEGIN_EXTERNAL.bind(self.values)
        # It may follow the timeout, to learn whether there is a key to free, so it does not wait.
        again = _BEGIN_EXTERNAL.bind(self.values | {"wait": None}) if self.options.wait else query
        [row] = await claim_alone(self.source, query, self.pool_timeout, again, self._watch)
        return row

    def _watch(self, transaction: Transaction) -> None:
        self.claiming = transaction
        if self.expired:
            raise TimeoutError

    async def expire(self) -> None:
        """At the timeout: frees the key, or lets the lease go, unless the handler has finished."""
        async with self.deciding:
            if self.finishing:
                return
            self.expired = True
            if self.lease:
                await self.lease.stop()
            if transaction := self.context.transaction or self.claiming:
                await transaction.interrupt()

    async def _decide(self) -> None:
        async with self.deciding:
            self.finishing = True
        if self.expired:
            raise self.timed_out()

    def timed_out(self) -> Exception:
        return self._problem(TimeoutError())

    async def finish(self, reply: Reply) -> Reply:
        """Stores the handler's reply, or frees the key."""
        try:
            headers = headers_as_json(reply)
        except ValueError as error:
            raise await self.fail(error) from None
        await self._decide()
        try:
            await self._finish(reply, headers)
        except Exception as error:
            raise self._problem(error) from error
        self._report("acquired")
        return reply

    async def _finish(self, reply: Reply, headers: str) -> None:
        said, transaction = self._said(), self.context.transaction
        if reply.partial:
            if not (self.external or "withhold" in said):
                raise TooLargeError("the response is larger than idempotency.max_result_size")
            said.add("withhold")
        final = reply.status < 500 and "release" not in said
        keep = final and (reply.status < 400 or "keep" in said)
        # A response below 400 is always stored, so COMMIT can go with it.
        surely = keep and reply.status < 400
        checks = surely and not self.external
        body = None if "withhold" in said else reply.body
        query = self._finishing(reply.status, headers, body, _STORE if checks else _FINISH)

        if transaction and (keep or not self.external):
            await transaction.end_work(keep)
            # Writes that are older than the claim can be undone only together with it.
            if keep or (final and not transaction.dirty):
                rows = await transaction.finish(query, keep=keep, commit=surely, checks=checks)
                if surely:
                    return
                if rows == [("stored",)]:
                    await transaction.commit(keep=keep)
                    return
        if self.lease:
            await self.lease.settle(query)

    def _said(self) -> set[str]:
        if self.lease and self.lease.released:
            self.said.add("release")
        return self.said

    def _finishing(
        self, status: int, headers: str, body: bytes | None, statement: Statement = _FINISH
    ) -> Query:
        said = self._said()
        override = "release" if "release" in said else "+".join(sorted(said)) or None
        started = bool(self.lease and self.lease.started)
        answer = {"status": status, "headers": headers, "body": body, "started": started}
        return statement.bind(
            self.values | answer | {"mode": self.options.mode, "override": override}
        )

    async def fail(self, error: Exception) -> Exception:
        """The handler has raised.  Returns what to raise in turn: the same, or a Refusal."""
        await self._decide()
        if self.lease:
            try:
                await self.lease.settle(self._finishing(500, "{}", None))
            except LeaseLostError:
                pass  # the key is another attempt's, so there is nothing to record
            except Exception:
                logger.exception("the failure of a handler could not be recorded")
            return error
        try:
            if transaction := self.context.transaction:
                await transaction.end_work(keep=False)
        except IdempotencyError as lost:
            return self._problem(lost)
        if is_transient(error) or isinstance(error, TransactionEndedError):
            return self._problem(error)
        return error

    async def close(self) -> None:
        async with self.deciding:
            self.finishing = True
        try:
            if self.claiming:
                await self.claiming.close()
            if self.lease and not self.started:
                self.said.add("release")
                with suppress(IdempotencyError):
                    await self.lease.settle(self._finishing(503, "{}", None))
        finally:
            if self.lease:
                await self.lease.close()
            self.context.over = not self.undone

    def _problem(self, error: Exception) -> Exception:
        """The Refusal for an error of ours or of the server's.  Any other is the framework's."""
        misused = isinstance(error, TransactionStateError) and not self.started
        code = "internal_error"
        if self.external and self.started:
            code = "outcome_unknown"
        elif self.expired or isinstance(error, ConnectionLostError) or is_transient(error):
            code = "try_again"
        elif isinstance(error, OutcomeUnknownError):
            code = "outcome_unknown"
        elif isinstance(error, TooLargeError) and self.started:
            code = "response_too_large"
        elif misused or not (isinstance(error, IdempotencyError) or sqlstate_of(error)):
            return error
        if self.expired:
            timeout = self.options.timeout.total_seconds()
            logger.error("a request outlived its timeout of %g s, and gets %s", timeout, code)
        else:
            logger.error("a request is answered with the problem %s", code, exc_info=error)
        return Refusal(code)

    def _report(self, outcome: Any) -> None:
        if outcome in _OUTCOMES:
            scope, key, operation = (self.values[name] for name in ("scope", "key", "operation"))
            report(self.options.on_outcome, scope, key, operation, outcome)

    def buffer(self, pieces: Iterable[bytes]) -> tuple[bytes, Iterator[bytes] | None]:
        """A blocking response's body.  Or its beginning and an iterator of it all, if too large."""
        pieces, body = iter(pieces), bytearray()
        for piece in pieces:
            if len(body) + len(piece) > self.limit:
                return b"", chain([bytes(body), piece], pieces)
            body += piece
        return bytes(body), None

    def serve(
        self, request: Request, scope: object, subject: object, handler: Callable[[], Reply]
    ) -> Reply:
        """All of it, for a blocking framework.  Python cannot stop a thread at the timeout."""
        cancel = later(False, self.options.timeout.total_seconds(), self.expire)
        try:
            with entered(self.context):
                if answer := drive(self.begin(request, scope, subject)):
                    return answer
                try:
                    reply = handler()
                except Exception as error:
                    if (other := drive(self.fail(error))) is error:
                        raise
                    raise other from error
                return drive(self.finish(reply))
        finally:
            cancel()
            drive(self.close())
