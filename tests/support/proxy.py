"""A reverse proxy in front of the app, for browser tests of slow and faulty connections."""

import anyio
from fastapi import Response


class FaultInjectingProxy:
    """An ASGI wrapper that answers POST requests with `response`, if set, instead of the app's.

    Those requests reach the app only if `forwards` is true. `delay_seconds` delays every POST
    response.
    """

    def __init__(self, app):
        self.app, self.post_paths = app, []
        self.response: Response | None = None
        self.forwards, self.delay_seconds = False, 0

    async def __call__(self, scope, receive, send):
        if scope.get("method") != "POST":
            return await self.app(scope, receive, send)
        response, messages = self.response, []

        async def append_message(message):
            messages.append(message)

        if response is None or self.forwards:
            await self.app(scope, receive, append_message)
        self.post_paths.append(scope["path"])
        await anyio.sleep(self.delay_seconds)
        if response:
            return await response(scope, receive, send)
        for message in messages:
            await send(message)
        return None

    def count_posts(self, suffix):
        return sum(path.endswith(suffix) for path in self.post_paths)
