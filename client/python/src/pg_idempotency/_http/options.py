"""The options that every middleware has."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Literal

from .._arguments import as_seconds, check_function, check_positive
from .._errors import InvalidArgumentError
from .._values import Hook
from .messages import HEADER_NAME


@dataclass(kw_only=True, eq=False)
class Options:
    #: Where the handler's effects are: all in the call's transaction, or anywhere else.
    mode: Literal["transaction", "external"]
    #: Gives the authenticated caller of a request, as text, an integer or a UUID.
    scope: Callable[[Any], Any]
    #: Whether a request with no key gets 400.  Otherwise it passes unprotected.
    required: bool = True
    header: str = "Idempotency-Key"
    #: By default the method.
    operation: str | None = None
    #: JSON Pointers to the members of a body that may differ in a retry.
    ignore: Sequence[str] = ()
    body_limit: int = 1024 * 1024
    timeout: timedelta = timedelta(seconds=30)
    ttl: timedelta | None = None
    lease: timedelta | None = None
    wait: timedelta | None = None
    #: In mode "external": the downstream service honours the derived key, so a retry may run.
    takeover: bool = False
    #: Gives the person whose data the response holds, for idempotency.erase.
    subject: Callable[[Any], Any] | None = None
    #: The service's own page on keys, which problems link to.
    documentation_url: str | None = None
    on_outcome: Hook | None = None
    #: Whether to delete expired keys, where the server does not.
    purge: bool = True

    def __post_init__(self) -> None:
        if self.mode not in ("transaction", "external"):
            raise InvalidArgumentError('mode must be "transaction" or "external"')
        if self.takeover and self.mode != "external":
            raise InvalidArgumentError('takeover is for mode "external"')
        if not (isinstance(self.header, str) and HEADER_NAME.fullmatch(self.header)):
            raise InvalidArgumentError('header must be the name of one, as "X-Request-Key"')
        check_function("scope", self.scope)
        if self.subject is not None:
            check_function("subject", self.subject)
        check_positive("body_limit", self.body_limit)
        as_seconds("timeout", self.timeout)
        for name in ("ttl", "lease", "wait"):
            if not isinstance(getattr(self, name), timedelta | None):
                raise InvalidArgumentError(f"{name} must be a timedelta")
        if isinstance(self.ignore, str) or not all(str(it).startswith("/") for it in self.ignore):
            raise InvalidArgumentError('ignore must be a list of JSON Pointers, as in ["/sent_at"]')
        url = self.documentation_url
        if url and not all("!" <= c <= "~" and c not in "<>" for c in url):
            raise InvalidArgumentError("documentation_url must be a URL, percent-encoded")

    def protects(self, method: str | None, header: str | None) -> bool:
        if header is None:
            return self.required and method in ("POST", "PATCH")
        return method in ("POST", "PATCH", "PUT", "DELETE")


@dataclass(kw_only=True, eq=False)
class PoolOptions(Options):
    """Those of an integration that is given a pool or an engine."""

    pool_timeout: timedelta = timedelta(seconds=5)

    def __post_init__(self) -> None:
        super().__post_init__()
        as_seconds("pool_timeout", self.pool_timeout)
