"""Parsing a database URL. No error quotes it, because a mistyped URL exposes its password."""

import re
from pathlib import Path

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from jitai.core.errors import InputError

URL_FORMAT = (
    "write it as postgresql://USER:PASSWORD@HOST:PORT/NAME or sqlite:///PATH."
    " In a password, write @ as %40 and % as %25"
)
# Query parameters whose value may contain `@`.
_FREE_TEXT_PARAMETER = re.compile(
    r"[?&](user|password|passfile|host|options|application_name|ssl\w+)=[^&]*"
)
_PASSWORD_PARAMETER = re.compile(r"password\s*=", re.IGNORECASE)
# A mistyped scheme makes a server's URL a file path. The first colon may follow a drive letter.
_SERVER_URL = re.compile(r"(?<!^[a-z]):.*@|^postgres(ql)?(\+\w+)?(:|//)", re.IGNORECASE)


def parse_database_url(url: str) -> URL:
    """Parse `url`. Raise InputError if it is malformed or a password may be misplaced."""
    try:
        parsed_url = make_url(url)
    except ArgumentError, ValueError:
        raise create_url_error(URL_FORMAT) from None
    if parsed_url.get_backend_name() not in ("sqlite", "postgresql"):
        raise create_url_error("it must start with sqlite or postgresql")
    is_sqlite = parsed_url.get_backend_name() == "sqlite"
    if (
        _is_mistyped_sqlite_url(url, parsed_url)
        if is_sqlite
        else _is_mistyped_server_url(url, parsed_url)
    ):
        raise create_url_error(URL_FORMAT)
    return parsed_url


def create_url_error(reason: str) -> InputError:
    """Return the error for an invalid database URL. `reason` must not quote the URL."""
    return InputError(f"The database URL can't be used: {reason}.")


def get_unverified_username(url: URL) -> str | None:
    """Return the username if `url` has no password: after a mistyped `:`, it contains one."""
    return url.username if url.password is None and "password" not in url.query else None


def _is_mistyped_sqlite_url(url: str, parsed_url: URL) -> bool:
    if parsed_url.username or parsed_url.host or parsed_url.port:
        return True
    path = url.partition(":///")[2]
    resembles_server_url = _SERVER_URL.search(path) or _PASSWORD_PARAMETER.search(path)
    return bool(resembles_server_url) and not Path(path).exists()


def _is_mistyped_server_url(url: str, parsed_url: URL) -> bool:
    """Parsing ends the password at its first `@`, and puts the remainder in other components."""
    remainder = url.partition("://")[2]
    credentials_match = re.match(r"[^:/]*(:[^@]*)?@", remainder)
    location = remainder[credentials_match.end() :] if credentials_match else remainder
    names = f"{parsed_url.host} {parsed_url.database}"
    return "@" in _FREE_TEXT_PARAMETER.sub("", location) or bool(_PASSWORD_PARAMETER.search(names))
