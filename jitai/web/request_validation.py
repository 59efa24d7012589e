"""Rejects staff requests that contain values which the database cannot store."""

import math
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from fastapi import Depends, Request

from jitai.core.errors import InputError
from jitai.protocol.answers import MAX_MAGNITUDE, UNSTORABLE_CHARACTERS

FORM_CONTENT_TYPES = ("application/x-www-form-urlencoded", "multipart/form-data")


async def _read_request_fields(request: Request) -> list[tuple[str, object]]:
    """Return the query parameters, followed by the fields of the form or JSON body."""
    fields: list[tuple[str, object]] = [*request.query_params.multi_items()]
    content_type = request.headers.get("Content-Type", "").lower()
    if content_type.startswith(FORM_CONTENT_TYPES):
        fields += (await request.form()).multi_items()
    elif "json" in content_type:
        with suppress(ValueError, RecursionError):  # A JSON route rejects such a body itself.
            body = await request.json()
            fields += body.items() if isinstance(body, dict) else [("", body)]
    return fields


RequestFields = Annotated[list[tuple[str, object]], Depends(_read_request_fields)]


async def validate_request_values(request: Request, fields: RequestFields) -> None:
    """Raise InputError for an unstorable string, a non-finite float or an oversized integer.

    Participant routes must not use this: one invalid answer would hide the others from the safety
    rules.
    """
    for value in _iter_scalars([request.path_params, fields]):
        if isinstance(value, str) and UNSTORABLE_CHARACTERS.search(value):
            raise InputError("A text holds a NUL or half a character, which can't be stored.")
        if isinstance(value, float) and not math.isfinite(value):
            raise InputError("A number is infinite or NaN, which can't be stored.")
        if isinstance(value, int) and abs(value) > MAX_MAGNITUDE:
            raise InputError("A whole number is so large that it can't be stored.")


def _iter_scalars(stack: list[object]) -> Iterator[object]:
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            stack.extend(value.items())
        elif isinstance(value, list | tuple):
            stack.extend(value)
        else:
            yield value
