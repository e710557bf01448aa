"""Serves one request under its key.  An adapter only translates the request and the reply."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import psycopg

from .._arguments import as_id, as_stored
from .._claims import acquire, claim_in_transaction, finishing, request
from .._concurrency import Action, TimedOut, call, drive, within
from .._errors import (
    ConnectionLostError,
    IdempotencyError,
    OutcomeUnknownError,
    TooLargeError,
    TransactionEndedError,
    TransactionStateError,
    is_transient,
)
from .._external import acquire_lease, claim_for_lease
from .._sources import Source
from .._transaction import Transaction, Values, transact
from .._values import Answer, Response, logger, report
from .messages import (
    TOO_LARGE,
    Refusal,
    Reply,
    check_headers,
    parse_key,
    to_replay,
    to_response,
)
from .options import Options

_OF_REQUEST = """idempotency.fingerprint_request(
    {request:bytea}, {content_type:text}, {target:text}, {ignore:text[]})"""
_CLAIM = claim_in_transaction(_OF_REQUEST)
_CLAIM_FOR_LEASE = claim_for_lease(_OF_REQUEST)

# Refusals of a request that was never taken up, and those that may pass with time.
_NOT_TAKEN = frozenset([400, 401, 403, 404, 405, 413, 415, 425, 429])
_UNSETTLED = frozenset([408, 409])


@dataclass(eq=False)
class Idempotency:
    """What a protected handler is given."""

    scope: str
    key: str
    #: In mode "transaction": the connection, or the Session, whose writes commit with the key.
    tx: Any = None
    #: In mode "external": an Attempt or an AsyncAttempt.
    attempt: Any = None
    _kept = False
    _released = False

    @property
    def derived_key(self) -> str | None:
        """In mode "external": the key to send downstream."""
        return self.attempt.derived_key if self.attempt else None

    def keep(self) -> None:
        """Makes any 4xx final: it is stored, with the handler's writes."""
        self._kept = True

    def release(self) -> None:
        """Says that nothing has happened, for certain: the key is freed, whatever follows."""
        self._released = True
        if self.attempt:
            self.attempt.release()

    def _is_final(self, status: int, not_taken: frozenset[int] = frozenset()) -> bool:
        if self._released or status >= 500:
            return False
        return self._kept or not (status in _UNSETTLED or status in not_taken)


Handler = Callable[[Idempotency], Reply | Awaitable[Reply]]


class Exchange:
    """One request.  Its methods raise Refusal for a problem, and pass on the handler's errors."""

    def __init__(self, options: Options, source: Source, pool_timeout: float | None = None) -> None:
        self.options = options
        self.source = source
        self.pool_timeout = pool_timeout
        self.values: Values = {}
        self.handlers_error: Exception | None = None
        self.started = False

    async def identify(self, native: object, method: str, header: str | None) -> None:
        """Takes the key and the scope from the framework's request."""
        options, is_async = self.options, self.source.is_async
        key = parse_key(header)
        scope = as_id("the request's scope", await call(is_async, options.scope, native))
        subject = options.subject and await call(is_async, options.subject, native)
        operation = method if options.operation is None else options.operation
        self.values = request(scope, key, operation, options.ttl, options.wait, subject)
        self.values.update(lease=options.lease, takeover=False, ignore=options.ignore)
        self.given = Idempotency(scope, key)

    async def serve(
        self, target: str, body: bytes, content_type: str | None, handler: Handler
    ) -> Reply:
        self.values.update(target=target, request=body, content_type=content_type)
        self.handler = handler
        external = self.options.mode == "external"
        try:
            if external:
                outcome = await self._under_lease()
            else:
                outcome = await transact(
                    self.source, self._in_transaction, self.pool_timeout, repeatable=False
                )
        except Refusal:
            raise
        except Exception as error:
            code = self._problem_for(error, external)
            if code is None:
                raise
            logger.error("a request is answered with the problem %s", code, exc_info=error)
            raise Refusal(code) from error

        name = outcome.outcome if isinstance(outcome, Answer) else "acquired"
        given = self.given
        report(self.options.on_outcome, given.scope, given.key, self.values["operation"], name)
        return to_replay(outcome) if isinstance(outcome, Answer) else outcome

    def _problem_for(self, error: Exception, external: bool) -> str | None:
        """None leaves the error to the framework."""
        if error is self.handlers_error:
            if external:
                return None
            if not (is_transient(error) or isinstance(error, TransactionEndedError)):
                return None
        elif external and self.started:
            return "outcome_unknown"
        elif external and isinstance(error, TransactionStateError):
            return None
        if isinstance(error, OutcomeUnknownError):
            return "outcome_unknown"
        if isinstance(error, ConnectionLostError) or is_transient(error):
            return "try_again"
        return "internal_error" if isinstance(error, IdempotencyError | psycopg.Error) else None

    async def _in_transaction(self, transaction: Transaction) -> Reply | Answer:
        given, values = self.given, self.values
        if answer := await acquire(transaction, [_CLAIM, transaction.marker("SAVEPOINT")], values):
            return answer

        def keeps_writes(reply: Reply) -> bool:
            return given._is_final(reply.status) and (reply.status < 400 or given._kept)

        def work(tx: Any) -> Any:
            given.tx = tx
            return self._handle(transaction.interrupt, transaction.close)

        reply: Reply = await transaction.lend(work, keeps_writes)
        if given._is_final(reply.status, _NOT_TAKEN):
            writes = transaction.marker("RELEASE" if keeps_writes(reply) else "ROLLBACK TO")
            finish = finishing(values, as_stored(to_response(reply)))
            try:
                await transaction.commit([writes, finish], values)
            except TooLargeError as error:
                logger.error("a response is too large to store: %s", error)
                raise Refusal("response_too_large") from error
        return reply

    async def _under_lease(self) -> Reply | Answer:
        lease = await acquire_lease(self.source, _CLAIM_FOR_LEASE, self.values, self.pool_timeout)
        if isinstance(lease, Answer):
            return lease

        self.given.attempt = lease.attempt
        reply: Reply = await lease.during(lambda _: self._handle(lease.stop))
        if not lease.released and self.given._is_final(reply.status):
            response = to_response(reply)
            try:
                await lease.finish(as_stored(response))
            except TooLargeError as error:
                logger.warning("a response is sent, but is too large to store: %s", error)
                await lease.finish(
                    as_stored(Response(reply.status, None, TOO_LARGE, response.failed))
                )
        return reply

    def _handle(self, interrupt: Action, afterwards: Action | None = None) -> Any:
        """The handler as work.  At its timeout comes `interrupt`, whether it stops or not."""
        self.started = True
        is_async, seconds = self.source.is_async, self.options.timeout.total_seconds()

        async def timed() -> Reply:
            try:
                return await within(is_async, seconds, self._call_handler, interrupt)
            except TimedOut:
                if afterwards:
                    await afterwards()
                raise

        return timed() if is_async else drive(timed())

    async def _call_handler(self) -> Reply:
        try:
            reply: Reply = await call(self.source.is_async, self.handler, self.given)
            check_headers(reply)
        except Exception as error:
            self.handlers_error = error
            raise
        return reply
