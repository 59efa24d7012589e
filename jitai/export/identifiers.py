"""Converts column and sheet names to identifiers that SPSS, Stata and Excel accept."""

import re
from hashlib import sha256

MAX_SPSS_NAME_LENGTH = 64
MAX_STATA_NAME_LENGTH = 31  # Stata allows 32, but pyreadstat does not.
MAX_SHEET_NAME_LENGTH = 31
RESERVED_WORDS = re.compile(
    r"all|and|by|eq|ge|gt|le|lt|ne|not|or|to|with"  # SPSS
    r"|byte|double|float|if|in|int|long|str\d+|strl|using"  # Stata
)


def make_valid_identifier(name: str, max_length: int) -> str:
    """Return `name` if it is valid, or else a sanitised form of at most `max_length` characters.

    A sanitised name ends in a digest of the original, which prevents collisions.
    """
    sanitised_name = re.sub(r"[^a-z0-9_]+", "_", name)
    if sanitised_name == name and len(name) <= max_length and not RESERVED_WORDS.fullmatch(name):
        return name
    return f"{sanitised_name[: max_length - 7]}_{sha256(name.encode()).hexdigest()[:6]}"
