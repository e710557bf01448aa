"""A committed claim, kept alive while its work runs outside the database."""

from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import Any
from uuid import UUID

import psycopg

from ._arguments import as_json
from ._claims import finishing
from ._concurrency import call, drive, later, sleep
from ._errors import (
    ALREADY_RECORDED,
    ConnectionLostError,
    IdempotencyError,
    LeaseLostError,
    OutcomeUnknownError,
    TransactionStateError,
)
from ._sources import Source
from ._transaction import Transaction, Values, transact
from ._values import Response, logger
from ._wire import Row, Statement

_OWNER = "{scope:text}, {key:text}, {token:uuid}"
_EXTEND = Statement(f"SELECT idempotency.extend({_OWNER}, {{lease:interval}})")
_CHECKPOINT = Statement(f"SELECT idempotency.checkpoint({_OWNER}, {{checkpoint:jsonb}})")
_RELEASE = Statement(f"SELECT idempotency.release({_OWNER})")
_DERIVE_KEY = Statement("SELECT idempotency.derive_key({scope:text}, {key:text}, {step:text})")

_RENEWALS_PER_LEASE = 3
_RENEWAL_RETRY = 1.0
# The pauses between tries to record an outcome: about as long as a restart takes.
_SETTLE_PAUSES = (0, 0.1, 0.2, 0.4, 0.8, 1.6)


def lease_columns(scope: str, key: str) -> str:
    """What a Lease is made from.  Only extend tells how long a policy makes a lease."""
    return f"""token, attempt, checkpoint, created_at, idempotency.derive_key({scope}, {key}),
        CASE WHEN token IS NOT NULL THEN coalesce({{lease:interval}},
             idempotency.extend({scope}, {key}, token) - pg_catalog.clock_timestamp()) END"""


async def alone(
    source: Source,
    statement: Statement,
    values: Values,
    pool_timeout: float | None = None,
    spare: bool = False,
) -> list[Row]:
    """Runs a statement that must commit by itself."""

    async def body(transaction: Transaction) -> list[Row]:
        if transaction.joined:
            raise TransactionStateError(
                "work outside the database cannot be part of a transaction, "
                "as its claim must commit first"
            )
        return await transaction.whole(statement, values)

    return await transact(source, body, pool_timeout, spare=spare)


class Lease:
    def __init__(self, source: Source, values: Values, row: Row, erased: bool = False) -> None:
        token, number, checkpoint, created_at, derived_key, length = row
        self.source = source
        self.values: Values = {**values, "token": token}
        self.interval = length.total_seconds() / _RENEWALS_PER_LEASE
        self.released = self.lost = self.stopped = False
        kind = AsyncAttempt if source.is_async else Attempt
        self.attempt = kind(self, number, checkpoint, created_at, derived_key, erased)

    async def during(self, work: Callable[[Any], Any]) -> Any:
        """Renews the lease while the work runs.  If that raises, the lease runs out."""
        self._schedule(self.interval)
        try:
            result = await call(self.source.is_async, work, self.attempt)
        except Exception:
            await self.stop()
            if self.released:
                try:
                    await self._settle(_RELEASE)
                except (IdempotencyError, psycopg.Error):
                    logger.exception("a key could not be released, and will be in doubt")
            raise
        finally:
            await self.stop()
        if self.released:
            await self._settle(_RELEASE)
        return result

    async def stop(self) -> None:
        self.stopped = True
        self.timer.cancel()

    async def finish(self, stored: Response) -> None:
        await self._settle(finishing(self.values, stored))

    async def send(self, statement: Statement, **more: Any) -> list[Row]:
        """Uses the caller's connection if it is idle, and never queues for a pool's."""
        values = {**self.values, **more}
        if not self.source.is_pool:
            try:
                return await alone(self.source, statement, values)
            except (TransactionStateError, ConnectionLostError):
                pass
        return await alone(self.source, statement, values, spare=True)

    def _schedule(self, seconds: float) -> None:
        self.timer = later(self.source.is_async, seconds, self._renew)
        if self.stopped:
            self.timer.cancel()

    async def _renew(self) -> None:
        if self.stopped:
            return
        try:
            await alone(self.source, _EXTEND, self.values, spare=True)
        except LeaseLostError:
            self.lost = not self.stopped
        except Exception as error:
            logger.warning("a lease could not be renewed: %s", error)
            self._schedule(min(self.interval, _RENEWAL_RETRY))
        else:
            self._schedule(self.interval)

    async def _settle(self, statement: Statement) -> None:
        """The token is good on any connection, so a lost one is no reason to give up."""
        for pause in (*_SETTLE_PAUSES, None):
            try:
                await self.send(statement)
            except psycopg.Error as error:
                if error.sqlstate != ALREADY_RECORDED:
                    raise
            except (ConnectionLostError, OutcomeUnknownError) as error:
                # After the server's warning, a second try would find recorded what no standby has.
                if pause is None or error.sqlstate:
                    raise OutcomeUnknownError(
                        "the work has run, but its outcome may not be recorded"
                    ) from error
                await sleep(self.source.is_async, pause)
                continue
            return


class BaseAttempt:
    """What work outside the database is given."""

    def __init__(
        self,
        lease: Lease,
        number: int,
        checkpoint: Any,
        created_at: datetime,
        derived_key: bytes,
        erased: bool,
    ) -> None:
        self._lease = lease
        self.scope: str = lease.values["scope"]
        self.key: str = lease.values["key"]
        self.operation: str = lease.values["operation"]
        self.subject: str | None = lease.values["subject"]
        #: The key to send downstream.  It is the same on every attempt.
        self.derived_key = str(UUID(bytes=derived_key))
        #: The number of this attempt, from 1.
        self.attempt = number
        #: What an earlier attempt saved.
        self.checkpoint = checkpoint
        self.created_at = created_at
        self.erased = erased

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
        [[key]] = await self._lease.send(_DERIVE_KEY, step=step)
        return str(UUID(bytes=key))

    def _save_checkpoint(self, checkpoint: object) -> Coroutine[Any, Any, object]:
        return self._lease.send(_CHECKPOINT, checkpoint=as_json("checkpoint", checkpoint))


class Attempt(BaseAttempt):
    def derive_key(self, step: str) -> str:
        """Another derived key, for each further downstream call."""
        return drive(self._derive_key(step))

    def save_checkpoint(self, checkpoint: object) -> None:
        """Saves progress for the next attempt, or for a reconciler."""
        drive(self._save_checkpoint(checkpoint))


class AsyncAttempt(BaseAttempt):
    async def derive_key(self, step: str) -> str:
        """Another derived key, for each further downstream call."""
        return await self._derive_key(step)

    async def save_checkpoint(self, checkpoint: object) -> None:
        """Saves progress for the next attempt, or for a reconciler."""
        await self._save_checkpoint(checkpoint)
