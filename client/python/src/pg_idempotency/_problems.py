"""The RFC 9457 problems that http_begin cannot give.

They are those of a failure on our side, and those in the Answer of a plain call.
"""

import json

_TITLES = {
    409: "Conflict",
    410: "Gone",
    413: "Content Too Large",
    422: "Unprocessable Content",
    500: "Internal Server Error",
    503: "Service Unavailable",
}

_AGAIN = "Send it again with the same Idempotency-Key."

PROBLEMS = {
    "in_progress": (
        409,
        "A request with this Idempotency-Key is still running. Send it again later.",
    ),
    "in_doubt": (
        409,
        "A request with this Idempotency-Key was interrupted, and its outcome is not known yet. "
        "Do not send it with a new key.",
    ),
    "erased": (410, "This Idempotency-Key was used, and its response has been erased."),
    "body_too_large": (413, "The request's body is larger than this operation accepts."),
    "mismatch": (422, "This Idempotency-Key was used for a different request."),
    "response_too_large": (500, "The response is too large to store, so the request was undone."),
    "internal_error": (
        500,
        "The request could not be processed. "
        "It is safe to send it again with the same Idempotency-Key.",
    ),
    "try_again": (503, f"The request could not be finished. {_AGAIN}"),
    "outcome_unknown": (503, f"The request may have taken effect. {_AGAIN}"),
}


def problem(code: str, url: str | None = None) -> tuple[int, bytes]:
    """Its status and its body."""
    status, detail = PROBLEMS[code]
    members = {
        "type": url or "about:blank",
        "title": _TITLES[status],
        "status": status,
        "code": code,
        "detail": detail,
    }
    return status, json.dumps(members, separators=(",", ":")).encode()
