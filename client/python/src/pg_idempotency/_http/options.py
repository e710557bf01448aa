"""The options that every middleware has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from .._arguments import as_seconds, check_function, check_positive
from .._errors import InvalidArgumentError
from .._values import Hook


@dataclass(kw_only=True, eq=False)
class Options:
    #: Where the handler's effects are: all in the call's transaction, or anywhere else.
    mode: Literal["transaction", "external"]
    #: Gives the authenticated caller of a request, as text, an integer or a UUID.
    scope: Callable[[Any], Any]
    #: Whether a request with no key gets 400.  Otherwise it passes unprotected.
    required: bool = True
    #: By default the method.
    operation: str | None = None
    #: JSON Pointers to the members of a body that may differ in a retry.
    ignore: Sequence[str] = ()
    body_limit: int = 1024 * 1024
    timeout: timedelta = timedelta(seconds=30)
    ttl: timedelta | None = None
    lease: timedelta | None = None
    wait: timedelta | None = None
    #: Gives the person whose data the response holds, for idempotency.erase.
    subject: Callable[[Any], Any] | None = None
    #: The service's own page on keys, which problems link to.
    documentation_url: str | None = None
    on_outcome: Hook | None = None

    def __post_init__(self) -> None:
        if self.mode not in ("transaction", "external"):
            raise InvalidArgumentError('mode must be "transaction" or "external"')
        check_function("scope", self.scope)
        if self.subject is not None:
            check_function("subject", self.subject)
        check_positive("body_limit", self.body_limit)
        as_seconds("timeout", self.timeout)
        for name in ("ttl", "lease", "wait"):
            if not isinstance(getattr(self, name), timedelta | None):
                raise InvalidArgumentError(f"{name} must be a timedelta")
        if isinstance(self.ignore, str):
            raise InvalidArgumentError('ignore must be a list of JSON Pointers, as in ["/sent_at"]')
        url = self.documentation_url
        if url and not all("!" <= c <= "~" and c not in "<>" for c in url):
            raise InvalidArgumentError("documentation_url must be a URL, percent-encoded")

    def protects(self, method: str | None, header: str | None) -> bool:
        return method in ("POST", "PATCH") and (self.required or header is not None)
