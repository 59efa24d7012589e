"""Parsing of IANA time zone names from user input."""

import re
from difflib import get_close_matches
from functools import cache
from zoneinfo import available_timezones

# As in GMT+1, UTC 2, +01:00, CET-1, 5:30 or "(UTC+01:00) Brussels". U+2212 is the minus sign.
_UTC_OFFSET_PATTERN = re.compile(r"(^|gmt|utc|[-+\u2212\u2013])_*\d")


@cache
def _load_zone_names() -> dict[str, str]:
    # Names such as EST ignore daylight saving time, and `localtime` is the host's zone.
    return {name.lower(): name for name in available_timezones() if "/" in name or name == "UTC"}


def list_city_zones() -> list[str]:
    """Return the names of the geographic time zones, for a selection list."""
    regions = ("Africa", "America", "Asia", "Atlantic", "Australia", "Europe", "Indian", "Pacific")
    return [name for name in _load_zone_names().values() if name.startswith(regions)]


def parse_zone_name(text: str) -> str:
    """Return the IANA name that matches `text`, ignoring case and accepting spaces for `_`.

    Raises:
        ValueError: `text` is a UTC offset or an unknown zone. The message suggests a correction.
    """
    key = text.strip().lower().replace(" ", "_")
    if key in _load_zone_names():
        return _load_zone_names()[key]
    if _UTC_OFFSET_PATTERN.search(key):
        raise ValueError(
            f"'{text}' is a UTC offset, which ignores daylight saving time. "
            "Give the time zone of a city, such as Europe/Brussels or America/New_York."
        )
    # Etc/ zones are never suggested: Etc/GMT+1 is UTC-1, and none has daylight saving time.
    names = [name for name in _load_zone_names() if not name.startswith("etc/")]
    suggestions = [name for name in names if name.endswith(f"/{key}")]
    suggestions = suggestions or get_close_matches(key, names, n=1, cutoff=0.8)
    hint = (
        f"Did you mean {_load_zone_names()[suggestions[0]]}?"
        if suggestions
        else "Write it like Europe/Brussels."
    )
    raise ValueError(f"'{text}' is not a time zone. {hint}")
