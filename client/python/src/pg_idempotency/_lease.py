"""A committed claim, kept alive while its work runs outside the database."""

import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from datetime import datetime, timedelta
from typing import Any

from ._arguments import as_json
from ._concurrency import Slots, drive, later, sleep
from ._context import Context, entered, holds_connection
from ._errors import (
    ALREADY_RECORDED,
    ConnectionLostError,
    LeaseLostError,
    OutcomeUnknownError,
    TransactionStateError,
    sqlstate_of,
)
from ._reserve import LOCK_TIMEOUT, shared_by
from ._sources import Source
from ._statements import Query, Row, Statement, Values
from ._transaction import Transaction, borrow, transact
from ._values import logger

_OWNER = "{scope:text}, {key:text}, {token:uuid}"
_EXTEND = Statement("1", f"idempotency.extend({_OWNER}, {{lease:interval}})")
_CHECKPOINT = Statement("1", f"idempotency.checkpoint({_OWNER}, {{checkpoint:jsonb}})")
_DERIVE_KEY = Statement(
    "k::text", "idempotency.derive_key({scope:text}, {key:text}, {step:text}) k"
)
RELEASE = Statement("1", f"idempotency.release({_OWNER})")

_RENEWALS_PER_LEASE = 3
_RENEWAL_RETRY = 1.0
# The pauses between tries to record an outcome: about as long as a restart takes.
_SETTLE_PAUSES = (0, 0.1, 0.2, 0.4, 0.8, 1.6)


def new_token() -> str:
    """With a token of our own, a claim whose reply was lost can be sent again."""
    return str(uuid.uuid4())


async def claim_alone(
    source: Source,
    query: Query,
    pool_timeout: timedelta | None,
    again: Query | None,
    watch: Callable[[Transaction], None] = lambda _: None,
) -> list[Row]:
    """Sends a claim that must commit by itself, and `again` if its reply is lost.

    `watch` is told of the first one's transaction.
    """
    reserve = shared_by(source).reserve

    async def body(transaction: Transaction, *first: str) -> list[Row]:
        if transaction.joined:
            raise TransactionStateError(
                "work outside the database cannot be part of a transaction, "
                "as its claim must commit first"
            )
        watch(transaction)
        return await transaction.whole(*first, query)

    try:
        if holds_connection(source.pool):
            return await reserve.run(lambda it: body(it, LOCK_TIMEOUT))
        return await transact(source, body, pool_timeout)
    except OutcomeUnknownError as first:
        if again:
            with suppress(ConnectionLostError):
                return await reserve.send(again)
        raise first from first.__cause__


class Lease:
    """`values` has the scope, key, token, operation, subject and the lease's length."""

    released = lost = stopped = closed = started = False

    def __init__(
        self, context: Context, values: Values, pool_timeout: timedelta | None = None
    ) -> None:
        self.context = context
        self.source = context.source
        self.values = values
        self.pool_timeout = pool_timeout
        self.shared = shared_by(self.source)
        self.interval: float = values["lease"].total_seconds() / _RENEWALS_PER_LEASE
        self.renewing = Slots(self.source.is_async)
        self.beginning = Slots(self.source.is_async)
        self.cleanup = AsyncExitStack()
        #: Gives begin() the transaction that a framework has opened around the work.
        self.adopt: Callable[[], Any] = lambda: None
        self._schedule(self.interval)

    def attempt(self, number: int, checkpoint: Any, derived_key: str, **more: Any) -> Any:
        kind = AsyncAttempt if self.source.is_async else Attempt
        return kind(self, number, checkpoint, derived_key, **more)

    async def stop(self) -> None:
        """Ends the renewals, and waits for one that is under way."""
        self.stopped = True
        async with self.renewing:
            self.cancel()

    async def begin(self) -> Any:
        """Opens the transaction in which the response will be stored."""
        self.started = self.context.begun = True
        async with self.beginning, AsyncExitStack() as taken:
            if not self.context.transaction:
                transaction = await self._open(taken)
                self.cleanup = taken.pop_all()
                if self.closed:  # by a timeout, while this thread was waiting
                    await self.cleanup.aclose()
                    raise TransactionStateError("this attempt has ended")
                transaction.start_work(self.context)
        return self.context.tx

    async def _open(self, taken: AsyncExitStack) -> Transaction:
        if self.stopped:
            raise TransactionStateError("this attempt has ended")
        adopted = self.adopt()
        connection = adopted or await self.context.take_over()
        if not connection and holds_connection(self.source.pool):
            spare = await taken.enter_async_context(self.shared.reserve.spare())
            connection = await borrow(spare)
        transaction = Transaction(connection or await borrow(self.source, self.pool_timeout))
        taken.push_async_callback(transaction.close)
        transaction.hold()
        if transaction.joined:
            raise TransactionStateError("begin() opens a transaction, so it cannot be in one")
        transaction.dirty = bool(adopted) or await self.context.took_writes(transaction)
        # A renewal would wait for this transaction, or make it fail.  From here on the
        # row lock that extend takes protects the key.
        await self.stop()
        await transaction.begin(_EXTEND.bind(self.values))
        return transaction

    async def close(self) -> None:
        """Rolls back what begin() has left uncommitted.  The lease is left to run out."""
        self.stopped = self.closed = True
        self.cancel()
        if not self.context.transaction:
            self.context.over = True
        await self.cleanup.aclose()

    async def send(self, query: Query) -> list[Row]:
        """Sends a statement of the owner's, and never queues for the pool."""
        transaction = self.context.transaction
        if transaction and not transaction.closed:
            transaction.note(None)
            return await transaction.send([query])
        with entered(None):
            if self.source.has_idle():
                with suppress(ConnectionLostError, TransactionStateError):
                    return await transact(self.source, lambda it: it.whole(query))
            return await self.shared.reserve.send(query)

    async def settle(self, query: Query) -> list[Row]:
        """Records the outcome by itself.  The token is good on any connection, so it insists."""
        if self.context.transaction:
            await self.close()
        for pause in (*_SETTLE_PAUSES, None):
            try:
                return await self.send(query)
            except (ConnectionLostError, OutcomeUnknownError) as error:
                # After the server's warning, a second try would find recorded what no standby has.
                if pause is None or error.sqlstate:
                    raise OutcomeUnknownError(
                        "the work has run, but its outcome may not be recorded"
                    ) from error
                await sleep(self.source.is_async, pause)
            except Exception as error:
                if sqlstate_of(error) != ALREADY_RECORDED:
                    raise
                break
        return []

    def _schedule(self, seconds: float) -> None:
        self.cancel = later(self.source.is_async, seconds, self._renew)

    async def _renew(self) -> None:
        async with self.renewing:
            if self.stopped:
                return
            query = _EXTEND.bind(self.values)
            try:
                await self.shared.renewals.send(query)
            except LeaseLostError:
                self.lost = not self.stopped
            except Exception as error:
                logger.warning("a lease could not be renewed: %s", error)
                self._schedule(min(self.interval, _RENEWAL_RETRY))
            else:
                self._schedule(self.interval)


class BaseAttempt:
    """What work outside the database is given."""

    def __init__(
        self,
        lease: Lease,
        number: int,
        checkpoint: Any,
        derived_key: str,
        created_at: datetime | None = None,
        erased: bool = False,
    ) -> None:
        self._lease = lease
        self._derived_key = derived_key
        self.scope: str = lease.values["scope"]
        self.key: str = lease.values["key"]
        self.operation: str = lease.values["operation"]
        self.subject: str | None = lease.values["subject"]
        #: The number of this attempt, from 1.
        self.attempt = number
        #: What an earlier attempt saved.
        self.checkpoint = checkpoint
        self.created_at = created_at
        self.erased = erased

    @property
    def derived_key(self) -> str:
        """The key to send downstream.  It is the same on every attempt."""
        self._lease.started = True
        return self._derived_key

    @property
    def lost(self) -> bool:
        """Whether a renewal has found the key taken over."""
        return self._lease.lost

    def release(self) -> None:
        """Says that nothing has happened, for certain.

        When the work returns or raises, the key is freed and nothing is stored.
        """
        self._lease.released = True

    async def _derive_key(self, step: str) -> str:
        self._lease.started = True
        [[key]] = await self._lease.send(_DERIVE_KEY.bind({**self._lease.values, "step": step}))
        return str(key)

    async def _save_checkpoint(self, checkpoint: object) -> None:
        if self._lease.context.transaction:
            raise TransactionStateError("a checkpoint commits by itself, so save it before begin()")
        values = {**self._lease.values, "checkpoint": as_json("checkpoint", checkpoint)}
        await self._lease.send(_CHECKPOINT.bind(values))


class Attempt(BaseAttempt):
    def begin(self) -> Any:
        """Opens the transaction in which the response will be stored, and returns its `tx`."""
        return drive(self._lease.begin())

    def derive_key(self, step: str) -> str:
        """Another derived key, for each further downstream call."""
        return drive(self._derive_key(step))

    def save_checkpoint(self, checkpoint: object) -> None:
        """Saves progress for the next attempt, or for a reconciler."""
        drive(self._save_checkpoint(checkpoint))


class AsyncAttempt(BaseAttempt):
    async def begin(self) -> Any:
        """Opens the transaction in which the response will be stored, and returns its `tx`."""
        return await self._lease.begin()

    async def derive_key(self, step: str) -> str:
        """Another derived key, for each further downstream call."""
        return await self._derive_key(step)

    async def save_checkpoint(self, checkpoint: object) -> None:
        """Saves progress for the next attempt, or for a reconciler."""
        await self._save_checkpoint(checkpoint)
