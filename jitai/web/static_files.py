"""Static files, served without the request thread pool, which blocked writers can exhaust."""

from importlib.resources import files
from mimetypes import guess_file_type
from pathlib import Path

from fastapi import Response
from fastapi.staticfiles import StaticFiles
from starlette.types import Scope


class PreloadedStaticFiles(StaticFiles):
    """Keeps the participant pages' files in memory, since the crisis page needs them to render."""

    def __init__(self) -> None:
        super().__init__(packages=[("jitai.web", "static")])
        entries = (files("jitai.web") / "static").iterdir()
        self._contents = {entry.name: entry.read_bytes() for entry in entries if entry.is_file()}

    async def get_response(self, path: str, scope: Scope) -> Response:
        """Serve `path` from memory if it is preloaded, and otherwise from disk."""
        if scope["method"] == "GET" and path in self._contents:
            return Response(self._contents[path], media_type=guess_file_type(Path(path))[0])
        return await super().get_response(path, scope)
