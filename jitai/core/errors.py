"""Errors that a user can act on. The CLI and the API show their message without a traceback."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any


class InputError(Exception):
    """An input is invalid. The message names the cause."""


class NotFoundError(InputError):
    """A named study, participant or link doesn't exist."""


class ConflictError(InputError):
    """The request conflicts with the current state, such as after a concurrent update."""


def require_known_name(kind: str, name: str, known_names: Collection[str]) -> None:
    """Raise NotFoundError unless `name` is among the protocol's names of this `kind`."""
    if name not in known_names:
        choices = ", ".join(known_names) or "none"
        raise NotFoundError(f"The protocol has no {kind} '{name}'. It has: {choices}.")


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> list[str]:
    """Format Pydantic errors as one line each, omitting the input values, which may be private."""
    return [
        (f"{'.'.join(map(str, error['loc']))}: " if error["loc"] else "")
        + error["msg"].removeprefix("Value error, ")
        for error in errors
    ]
