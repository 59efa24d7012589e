"""Logs an exception from processing one row, so that the other rows can still be processed."""

import logging
import sqlite3
from traceback import format_tb

from sqlalchemy.exc import DBAPIError, OperationalError

log = logging.getLogger(__name__)

# Drivers report these as operational errors, although the statement or its data causes them.
_PERMANENT_SQLITE_CODES = (sqlite3.SQLITE_ERROR,)
_PERMANENT_SQLSTATE_CLASSES = ("54",)  # program limit exceeded


def log_redacted_exception(error: Exception) -> str:
    """Log the type and traceback of `error`, and return the type's name.

    The exception's message is omitted, because it may contain a participant's answer.

    A transient database error is raised again, so that the whole transaction is retried. If the
    transaction continues after this call, the failed work must have run in a savepoint
    (`session.begin_nested()`), because a failed statement aborts a PostgreSQL transaction.
    """
    if is_transient_database_error(error):
        raise error
    name = type(error).__name__
    log.error("%s at\n%s", name, "".join(format_tb(error.__traceback__)))
    return name


def is_transient_database_error(error: BaseException) -> bool:
    """Return whether `error` is a connection, lock, serialization or disk failure."""
    if isinstance(error, DBAPIError) and error.connection_invalidated:
        return True
    if not isinstance(error, OperationalError):
        return False
    sqlite_code = getattr(error.orig, "sqlite_errorcode", None)
    sqlstate = getattr(error.orig, "sqlstate", None) or ""
    return not (
        sqlite_code in _PERMANENT_SQLITE_CODES or sqlstate.startswith(_PERMANENT_SQLSTATE_CLASSES)
    )
