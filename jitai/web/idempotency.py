"""Makes every form idempotent: a duplicate submission gets the response to the first one.

`render_page` adds a random key to each form that it renders. Two submissions are duplicates if
their key, URL and fields are equal.
"""

import json
import logging
import re
from hashlib import sha256

import anyio
from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from sqlalchemy.exc import OperationalError
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jitai.context.application import ApplicationContext
from jitai.study.access.idempotency import (
    claim_submission,
    load_response,
    release_submission,
    store_response,
)
from jitai.web.access import LOGIN_COOKIE
from jitai.web.error_handlers import (
    JSON_PATH_PREFIXES,
    render_database_error,
    render_error_response,
)
from jitai.web.request_validation import FORM_CONTENT_TYPES
from jitai.web.templating import IDEMPOTENCY_FIELD

log = logging.getLogger(__name__)

DUPLICATE_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS = 50.0, 0.05
IN_PROGRESS_MESSAGE = (
    "This form was already sent, and its result is not known yet."
    " Go back and reload the page to see whether it took effect."
)
_URLENCODED_KEY = re.compile(rf"(?:^|&){IDEMPOTENCY_FIELD}=[^&]*".encode())


class IdempotencyMiddleware:
    """Executes each form submission at most once, and replays its response to duplicates."""

    def __init__(self, app: ASGIApp, context: ApplicationContext) -> None:
        self._app, self._context = app, context

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not _is_form_submission(request := Request(scope, receive)):
            return await self._app(scope, receive, send)
        try:
            body = await request.body()
        except ClientDisconnect:
            return None
        if IDEMPOTENCY_FIELD.encode() not in body:
            return await self._app(scope, _replay_body(body, receive), send)
        try:
            response = await self._execute_once(request, body)
        except OperationalError as error:
            response = await render_database_error(request, error)
        return await response(scope, receive, send)

    async def _execute_once(self, request: Request, body: bytes) -> Response:
        digest = _compute_request_digest(self._context, request, body)
        deadline = anyio.current_time() + DUPLICATE_TIMEOUT_SECONDS
        while not await run_in_threadpool(claim_submission, self._context, digest):
            if stored_response := await run_in_threadpool(load_response, self._context, digest):
                return _deserialize_response(stored_response)
            if anyio.current_time() >= deadline:
                return await run_in_threadpool(
                    render_error_response, request, 409, IN_PROGRESS_MESSAGE
                )
            await anyio.sleep(POLL_INTERVAL_SECONDS)
        response = None
        try:
            response = await _buffer_response(self._app, request, _strip_key(request, body))
            return response
        finally:
            await run_in_threadpool(self._record_result, digest, response)

    def _record_result(self, digest: str, response: Response | None) -> None:
        """Store `response` or, after an error, release the claim so that a retry is executed."""
        try:
            if response is None or response.status_code >= 400:
                release_submission(self._context, digest)
            else:
                store_response(self._context, digest, _serialize_response(response))
        except OperationalError as error:
            # The claim remains until its TTL, so a duplicate is still not executed.
            fields = {"action": "record_form_result"}
            log.error("A form's result can't be stored: %s", error.orig, extra=fields)


def _is_form_submission(request: Request) -> bool:
    is_form = request.headers.get("Content-Type", "").startswith(FORM_CONTENT_TYPES)
    return (
        request.method == "POST" and is_form and not request.url.path.startswith(JSON_PATH_PREFIXES)
    )


def _get_multipart_boundary(request: Request) -> bytes:
    return request.headers["Content-Type"].partition("boundary=")[2].strip('"').encode()


def _compute_request_digest(context: ApplicationContext, request: Request, body: bytes) -> str:
    """Compute the digest that identifies duplicates of a submission.

    Under `/console/` it covers the login cookie, so a response is replayed only to the login that
    received it. Other paths ignore the cookie, because signing in sets it between two duplicates.
    """
    login = request.cookies.get(LOGIN_COOKIE) if request.url.path.startswith("/console/") else None
    secret = context.cipher.sign_claim("form submission")
    prefix = json.dumps([secret, request.url.path, request.url.query, login]).encode()
    # The browser generates a new boundary for each submission.
    return sha256(prefix + body.replace(_get_multipart_boundary(request), b"")).hexdigest()


def _strip_key(request: Request, body: bytes) -> bytes:
    """Remove the idempotency key, which a questionnaire would reject as an unknown item.

    A multipart `body` is unchanged, because upload routes ignore extra fields.
    """
    return body if _get_multipart_boundary(request) else _URLENCODED_KEY.sub(b"", body)


def _replay_body(body: bytes, receive: Receive) -> Receive:
    pending: list[Message] = [{"type": "http.request", "body": body}]

    async def receive_message() -> Message:
        return pending.pop() if pending else await receive()

    return receive_message


async def _buffer_response(app: ASGIApp, request: Request, body: bytes) -> Response:
    messages: list[Message] = []

    async def append_message(message: Message) -> None:
        messages.append(message)

    await app(request.scope, _replay_body(body, request.receive), append_message)
    start, *chunks = messages
    response = Response(b"".join(chunk.get("body", b"") for chunk in chunks), start["status"])
    response.raw_headers = list(start["headers"])
    return response


def _serialize_response(response: Response) -> str:
    body = bytes(response.body).decode("latin-1")
    return json.dumps([response.status_code, response.headers.items(), body])


def _deserialize_response(serialized: str) -> Response:
    status, headers, body = json.loads(serialized)
    response = Response(body.encode("latin-1"), status)
    response.raw_headers = [(name.encode(), value.encode("latin-1")) for name, value in headers]
    return response
