"""What the calls take and return."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Literal
from uuid import UUID

logger = logging.getLogger("pg_idempotency")

Id = str | int | UUID
Outcome = Literal["acquired", "replay", "in_progress", "in_doubt", "mismatch", "erased"]


@dataclass(slots=True)
class Response:
    """What the work returns, to be stored and replayed.

    `body` is bytes or text, and `result` any value that JSON can hold.  `failed` stores
    it as a final refusal.  To answer the caller of a middleware, give `json`, or `body`
    and `headers`, in place of `result`.
    """

    status: int | None = None
    body: bytes | str | None = None
    result: Any = None
    failed: bool = False
    json: Any = None
    headers: Mapping[str, str | list[str]] | None = None


Work = Callable[[Any], Response | Awaitable[Response | None] | None]


@dataclass(slots=True)
class Answer:
    """What became of a request.

    The outcome is `acquired` if the work ran in this call, and `replay` if it had run
    before.  Any other has the HTTP status that suits it, and an RFC 9457 problem as body.
    """

    outcome: Outcome
    status: int
    body: bytes
    result: Any = None
    failed: bool = False
    retry_after: timedelta | None = None


@dataclass(frozen=True, slots=True)
class OutcomeEvent:
    """What an `on_outcome` hook is told."""

    scope: str
    key: str
    operation: str
    outcome: Outcome


Hook = Callable[[OutcomeEvent], object]


def report(hook: Hook | None, scope: str, key: str, operation: str, outcome: Outcome) -> None:
    """Calls a hook.  What has been committed stands, whatever the hook does."""
    if hook:
        try:
            hook(OutcomeEvent(scope, key, operation, outcome))
        except Exception:
            logger.exception("the on_outcome hook failed")


@dataclass(frozen=True, slots=True)
class KeyRecord:
    """A key's record, as inspect and list_keys find it."""

    scope: str
    key: str
    operation: str
    state: Literal["processing", "completed", "failed", "released"]
    in_doubt: bool
    erased: bool
    attempt: int
    subject: str | None
    status: int | None
    result: Any
    body: bytes | None
    checkpoint: Any
    created_at: datetime
    lease_until: datetime | None
    expires_at: datetime | None


@dataclass(frozen=True, slots=True)
class Reconciled:
    """What reconcile did with a key.  An unsettled one is in doubt again after its lease."""

    scope: str
    key: str
    state: Literal["completed", "failed", "released", "unsettled"]


@dataclass(frozen=True, slots=True)
class Installation:
    """What install found or made.  `purges` says whether the server's own worker purges."""

    edition: Literal["extension", "portable"]
    version: str
    action: Literal["installed", "updated", "none"]
    purges: bool
