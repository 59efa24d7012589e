"""Request body size limit and rate limits.

An IP address is never blocked, because a whole clinic may share one. Each link, API token or login
has a separate rate limit, which no other client can exhaust. Once an address exceeds the limit on
rejected requests, only requests that would be rejected anyway get a 429. Counters are in memory and
per process.
"""

import logging
import time
from collections import Counter
from collections.abc import Callable
from math import ceil

from fastapi import Request
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jitai.web.error_handlers import render_error_response

log = logging.getLogger(__name__)

MAX_BODY_BYTES = 5_000_000
BODY_TOO_LARGE_MESSAGE = (
    f"A request, with any file in it, can be at most {MAX_BODY_BYTES / 1e6:g} MB."
)
WINDOW_SECONDS = 60
# Limits per window. A link's POSTs are counted separately, so that reloads cannot block a response.
MAX_LINK_REQUESTS, MAX_STAFF_REQUESTS, MAX_REJECTED_REQUESTS = 600, 12_000, 300
LINK_PATH_SEGMENTS, STAFF_PATH_SEGMENTS = {"p", "me", "s", "invitation"}, {"api", "console"}
REJECTION_STATUSES = {401, 403, 404}


class RequestLimitMiddleware:
    """Rejects oversized request bodies with 413, and excess requests per window with 429."""

    def __init__(self, app: ASGIApp, clock: Callable[[], float] = time.monotonic) -> None:
        self._app = RequestBodyLimitMiddleware(app, max_body_size=MAX_BODY_BYTES)
        self._clock, self._window_end = clock, 0.0
        self._counts: Counter[int] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        if (rate_limit := _get_rate_limit(scope)) and self._exceeds_limit(*rate_limit):
            return await self._send_rate_limit_response(scope, receive, send)
        is_replaced = False

        async def send_or_replace(message: Message) -> None:
            nonlocal is_replaced
            status = message.get("status")
            if status == 413:
                is_replaced = True
                await render_error_response(Request(scope), 413, BODY_TOO_LARGE_MESSAGE)(
                    scope, receive, send
                )
            elif status in REJECTION_STATUSES and self._exceeds_rejection_limit(scope):
                is_replaced = True
                await self._send_rate_limit_response(scope, receive, send)
            elif not is_replaced:
                await send(message)

        return await self._app(scope, receive, send_or_replace)

    def _exceeds_rejection_limit(self, scope: Scope) -> bool:
        request = Request(scope)
        is_staff = hasattr(request.state, "identity")
        return not is_staff and self._exceeds_limit(
            request.client and request.client.host, MAX_REJECTED_REQUESTS
        )

    def _exceeds_limit(self, key: object, limit: int) -> bool:
        """Count one request for `key`, and return whether the window's count exceeds `limit`."""
        if (now := self._clock()) >= self._window_end:
            self._window_end, self._counts = now + WINDOW_SECONDS, Counter()
        # Counters are keyed by hash, so that long keys use no extra memory.
        count = self._counts[hash(key)] = self._counts[hash(key)] + 1
        if count == limit + 1:
            log.warning(
                "A client exceeded the rate limit of %d requests a minute",
                limit,
                extra={"action": "limit_rate"},
            )
        return count > limit

    async def _send_rate_limit_response(self, scope: Scope, receive: Receive, send: Send) -> None:
        retry_seconds = max(1, ceil(self._window_end - self._clock()))
        response = render_error_response(
            Request(scope), 429, f"Too many requests. Try again in {retry_seconds} seconds."
        )
        response.headers["Retry-After"] = str(retry_seconds)
        await response(scope, receive, send)


def _get_rate_limit(scope: Scope) -> tuple[object, int] | None:
    """Return the request's counter key and limit. Crisis pages and webhooks have no limit."""
    _, segment, token, *_ = f"{scope['path']}//".split("/", 3)
    if segment in LINK_PATH_SEGMENTS:
        return (token, scope["method"] == "POST"), MAX_LINK_REQUESTS
    if segment in STAFF_PATH_SEGMENTS:
        credentials = tuple(
            value for name, value in scope["headers"] if name in (b"authorization", b"cookie")
        )
        return (credentials, MAX_STAFF_REQUESTS) if credentials else None
    return None
