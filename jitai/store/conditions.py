"""SQL conditions that SQLAlchemy's defaults do not scale to."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, bindparam
from sqlmodel import col


def match_any(column: Any, values: Iterable[int] | Iterable[str]) -> ColumnElement[bool]:
    """Return `column IN (values)` for a list that grows with the study.

    `in_(list)` binds one parameter per value. PostgreSQL allows 65,535 per statement and SQLite
    32,766 by default, so SQLAlchemy renders `values` as escaped literals instead.
    """
    return col(column).in_(bindparam(None, list(values), expanding=True, literal_execute=True))
